//! What a report is asked for.

use std::ops::RangeInclusive;

use jiff::ToSpan;
use jiff::civil::Date;
use weirgate::{Day, Key};

use crate::web::problem::Problem;

#[derive(Clone, Default, PartialEq, Eq)]
pub struct Query {
    /// `None` for all rules.
    pub rule: Option<String>,
    /// `None` for all clients.
    pub client: Option<Key>,
    pub(super) account: Option<String>,
    pub(super) period: Period,
    pub by_day: bool,
    pub by_model: bool,
    pub is_csv: bool,
}

#[derive(Clone, Default, PartialEq, Eq)]
pub(super) enum Period {
    /// Each client's billing month that runs today.
    #[default]
    Current,
    /// Each client's billing month that starts in the month of this date.
    Month(Date),
    Days(RangeInclusive<Day>),
}

impl Query {
    /// Reads the parameters of `GET /v1/usage`, apart from `after`.
    pub fn read<'a>(pairs: impl IntoIterator<Item = (&'a str, &'a str)>) -> Result<Self, Problem> {
        let (mut query, mut from, mut to) = (Self::default(), None, None);
        let mut seen = Vec::new();
        for (name, value) in pairs {
            let bad =
                |why: &dyn ToString| Problem::bad_request(format!("{name}: {}", why.to_string()));
            if name != "by" && seen.contains(&name) {
                return Err(bad(&"it is given twice"));
            }
            seen.push(name);
            match name {
                "rule" => query.rule = Some(value.into()),
                "account" | "id" if query.client.is_some() => {
                    return Err(bad(&"give either an account or an id"));
                }
                "account" => {
                    (query.client, query.account) =
                        (Some(Key::from_account(value)), Some(value.into()));
                }
                "id" => {
                    let digest =
                        hex::FromHex::from_hex(value).map_err(|_| bad(&"an id is 32 hex digits"));
                    query.client = Some(Key::from_digest(digest?));
                }
                "period" => {
                    let first = Date::strptime("%Y-%m-%d", format!("{value}-01")).ok();
                    let first = first.filter(|first| (1971..2199).contains(&first.year()));
                    query.period = Period::Month(first.ok_or_else(|| {
                        bad(&format!("{value:?} is not a month such as 2026-11"))
                    })?);
                }
                "from" => from = Some(value.parse().map_err(|error| bad(&error))?),
                "to" => to = Some(value.parse().map_err(|error| bad(&error))?),
                "by" => {
                    for word in value.split(',') {
                        match &*word.trim().to_lowercase() {
                            "day" => query.by_day = true,
                            "model" => query.by_model = true,
                            _ => return Err(bad(&format!("{word:?} is not day or model"))),
                        }
                    }
                }
                "format" => match &*value.to_lowercase() {
                    format @ ("csv" | "json") => query.is_csv = format == "csv",
                    _ => return Err(bad(&format!("{value:?} is not json or csv"))),
                },
                _ => {
                    let known = "rule, period, from, to, by, account, id, format and after";
                    return Err(Problem::bad_request(format!(
                        "unknown parameter {name:?}; use {known}"
                    )));
                }
            }
        }
        let days = from.unwrap_or(Day::MIN)..=to.unwrap_or(Day::MAX);
        match (from.or(to), &query.period) {
            (None, _) => Ok(query),
            (Some(_), Period::Month(_)) => {
                Err(Problem::bad_request("period: give either that, or from and to"))
            }
            _ if days.is_empty() => Err(Problem::bad_request("from: it is later than to")),
            _ => Ok(Self { period: Period::Days(days), ..query }),
        }
    }
}

/// The billing days that a client has had, each with the date from which it held. It is never empty.
pub(super) type History = [(Day, u8)];

/// When the client's billing month starts in the month of this date. A month keeps the start that it had when it
/// began, so a later change moves no day from one invoice to another.
fn start_in(month: Date, history: &History) -> Day {
    let first: Day = month.first_of_month().to_string().parse().unwrap_or_default();
    // A day past a month's end means its last.
    let start = |day: u8| first.plus(i32::from(day.min(month.days_in_month() as u8)) - 1);
    let has_begun = |pair: &&[(Day, u8)]| {
        let (start, changed) = (start(pair[0].1), pair[1].0);
        // An account's first month can still move, since no invoice comes before it.
        start <= changed && (history[0].0 < start || start.plus(28) <= changed)
    };
    start(history.windows(2).find(has_begun).map_or(history[history.len() - 1].1, |pair| pair[0].1))
}

impl Period {
    pub fn days(&self, history: &History, today: Day) -> RangeInclusive<Day> {
        let start = |month: Date| start_in(month, history);
        let month = match self {
            Self::Days(days) => return days.clone(),
            Self::Month(month) => *month,
            Self::Current => {
                let date: Date = today.to_string().parse().unwrap_or_default();
                if start(date) <= today { date } else { date.saturating_sub(1.month()) }
            }
        };
        start(month)..=start(month.saturating_add(1.month())).plus(-1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn months(history: &[(&str, u8)]) -> [String; 3] {
        let history = Vec::from_iter(history.iter().map(|it| (it.0.parse().unwrap(), it.1)));
        [1, 2, 3].map(|month| {
            let days = Period::Month(jiff::civil::date(2027, month, 1)).days(&history, Day::MIN);
            format!("{} {}", &days.start().to_string()[5..], &days.end().to_string()[5..])
        })
    }

    #[test]
    fn a_new_billing_day_moves_no_day_out_of_a_month_that_has_ended() {
        assert_eq!(months(&[("2027-01-05", 31)]), ["01-31 02-27", "02-28 03-30", "03-31 04-29"]);
        let changed = |date| months(&[("2027-01-05", 17), (date, 5)]);
        assert_eq!(changed("2027-02-10"), ["01-17 02-04", "02-05 03-04", "03-05 04-04"]);
        assert_eq!(changed("2027-02-20"), ["01-17 02-16", "02-17 03-04", "03-05 04-04"]);
        let twice = months(&[("2027-01-20", 17), ("2027-02-16", 5), ("2027-06-01", 20)]);
        assert_eq!(twice, changed("2027-02-10"));
    }
}
