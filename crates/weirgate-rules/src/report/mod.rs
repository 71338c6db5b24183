//! Reports from the usage record, for the admin API and for `weirgate usage`.

mod output;
mod overview;
mod query;

use std::cmp::Reverse;
use std::ops::RangeInclusive;
use std::sync::Arc;

use http::StatusCode;
use weirgate::{Day, Key, Quota, Registry, Usage};

pub use self::overview::Overview;
use self::query::Period;
pub use self::query::Query;
use crate::engine::{Engine, Live};
use crate::rules::{LimitingRule, Match, Part, Tiers};
use crate::text::suggestion;
use crate::web::problem::Problem;

pub struct Report {
    pub query: Query,
    /// The heaviest first.
    rows: Vec<Row>,
    /// How many lines of the record it was summed from.
    lines_read: usize,
}

struct Row {
    rule: Arc<str>,
    /// Its day and its model count only if the report is by those.
    usage: Usage,
    has_dollars: bool,
    /// The client's quota for the month, if the report is of that month, and its plan is known.
    limit: Option<Quota>,
}

impl Report {
    pub async fn make(query: Query, engine: &Engine, live: &Live) -> Result<Self, Problem> {
        let registry = engine.store.lasting_registry();
        registry.sync().await?;
        let (record, mut rows, mut lines_read) = (registry.usage(), Vec::new(), 0);
        for name in rule_names(&query, record.limiters().await?, live)? {
            let summer = Summer::new(&name, &query, &registry, live);
            let widest = |all: (Day, Day), it: &RangeInclusive<Day>| {
                (all.0.min(*it.start()), all.1.max(*it.end()))
            };
            let (first, last) = summer.periods.iter().fold((Day::MAX, Day::MIN), widest);
            // After a new billing day, the current month may have begun earlier.
            let is_longer = query.period == Period::Current && registry.has_accounts();
            let days = first.plus(if is_longer { -31 } else { 0 })..=last;
            let mut add = |usage: Vec<Usage>| {
                lines_read += usage.len();
                summer.add(usage, &mut rows);
            };
            match query.client {
                Some(key) => add(record.read_key(&name, key, days).await?),
                None => record.scan(&name, days, add).await?,
            }
        }
        if let Some(name) = query.account.as_ref().filter(|_| rows.is_empty())
            && registry.billing_days(&Key::from_account(name)).is_empty()
        {
            let detail = format!("account: none is named {name:?}");
            return Err(Problem::new(StatusCode::NOT_FOUND, "unknown_account", detail));
        }
        rows.sort_unstable_by(|one, other| one.rank().cmp(&other.rank()));
        Ok(Self { query, rows, lines_read })
    }

    pub fn len(&self) -> usize {
        self.rows.len()
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }
}

impl Row {
    fn rank(&self) -> impl Ord + use<'_> {
        let Usage { id, day, model, requests, units, nanodollars, .. } = &self.usage;
        (Reverse((nanodollars, units, requests)), id, &self.rule, day, model)
    }
}

/// A rule that is gone from the file still has its usage.
fn rule_names(query: &Query, recorded: Vec<String>, live: &Live) -> Result<Vec<String>, Problem> {
    let Some(name) = &query.rule else { return Ok(recorded) };
    let rule = live.rules.named(name);
    let name = rule.map_or(&**name, |rule| rule.limiter.name());
    match rule {
        Some(rule) if query.account.is_some() && rule.limit.key.len() > 1 => {
            Err(Problem::bad_request(format!(
                "account: {name:?} counts by several parts; leave this out, and look for the name in client"
            )))
        }
        _ if recorded.iter().any(|it| it == name) => Ok(vec![name.into()]),
        Some(rule) if rule.limit.records_usage => Ok(Vec::new()),
        Some(_) => Err(Problem::bad_request(format!(
            "rule: {name:?} records no usage; give it record_usage = true"
        ))),
        None => {
            let known = live.rules.recording().map(|rule| rule.limiter.name());
            let hint = suggestion(name, known.chain(recorded.iter().map(String::as_str)));
            Err(Problem::new(
                StatusCode::NOT_FOUND,
                "unknown_rule",
                format!("rule: none is named {name:?}{hint}"),
            ))
        }
    }
}

/// Sums one rule's usage into rows.
struct Summer<'a> {
    name: Arc<str>,
    rule: Option<&'a Arc<LimitingRule>>,
    query: &'a Query,
    registry: &'a Registry,
    today: Day,
    /// The days of the report for each billing day, from 1.
    periods: [RangeInclusive<Day>; 31],
}

impl<'a> Summer<'a> {
    fn new(name: &str, query: &'a Query, registry: &'a Registry, live: &'a Live) -> Self {
        let rule = live.rules.named(name);
        let in_utc = || Day::MIN.plus((jiff::Timestamp::now().as_second() / 86_400) as i32);
        let today = rule.and_then(|rule| rule.limiter.today()).unwrap_or_else(in_utc);
        let periods =
            std::array::from_fn(|at| query.period.days(&[(Day::MIN, at as u8 + 1)], today));
        Self { name: name.into(), rule, query, registry, today, periods }
    }

    /// `usage` has all that its clients have.
    fn add(&self, mut usage: Vec<Usage>, rows: &mut Vec<Row>) {
        let Query { by_day, by_model, .. } = *self.query;
        let group =
            |it: &Usage| (it.id, by_day.then_some(it.day), it.model.clone().filter(|_| by_model));
        usage.sort_by_cached_key(group);
        for all in usage.chunk_by(|one, next| one.id == next.id) {
            let (days, limit) = self.terms(Key::from_digest(all[0].id));
            let label =
                all.iter().find_map(|it| it.label.clone()).or_else(|| self.shared_name(&all[0]));
            for same in all.chunk_by(|one, next| group(one) == group(next)) {
                let mut counted = same.iter().filter(|it| days.contains(&it.day));
                let Some(mut sum) = counted.next().cloned() else { continue };
                for more in counted {
                    sum.requests = sum.requests.saturating_add(more.requests);
                    sum.units = sum.units.saturating_add(more.units);
                    sum.nanodollars = sum.nanodollars.saturating_add(more.nanodollars);
                }
                sum.label.clone_from(&label);
                let is_priced =
                    |it: &Arc<LimitingRule>| it.limit.price.is_some() || it.limit.prices.is_some();
                let has_dollars = sum.nanodollars != 0 || self.rule.is_some_and(is_priced);
                rows.push(Row { rule: self.name.clone(), usage: sum, has_dollars, limit });
            }
        }
    }

    /// The name of a counter that clients share.
    fn shared_name(&self, usage: &Usage) -> Option<Arc<str>> {
        let (limit, key) = (&self.rule?.limit, Key::from_digest(usage.id));
        (limit.key == [Part::Global] || limit.tiers.sharing(&key).is_some())
            .then(|| limit.show(&key).into())
    }

    /// The client's days, and its limit for them.
    fn terms(&self, key: Key) -> (RangeInclusive<Day>, Option<Quota>) {
        let (quotas, is_known) = self.rule.map(|rule| self.plan(rule, key)).unwrap_or_default();
        let months = quotas.iter().filter(|quota| quota.billing_day().is_some());
        let month = months.max_by_key(|quota| quota.is_money()).copied();
        let days = match &self.registry.billing_days(&key)[..] {
            [] | [(_, None)] => self.periods
                [usize::from(month.and_then(|it| it.billing_day()).unwrap_or(1)) - 1]
                .clone(),
            [(_, Some(day))] => self.periods[usize::from(*day) - 1].clone(),
            history => {
                let of_rule =
                    self.rule.and_then(|it| it.limit.all_quotas().find_map(Quota::billing_day));
                let entry =
                    |(since, day): &(Day, Option<u8>)| (*since, day.or(of_rule).unwrap_or(1));
                self.query.period.days(&Vec::from_iter(history.iter().map(entry)), self.today)
            }
        };
        let is_of_month =
            !matches!(self.query.period, Period::Days(_)) && days.contains(&self.today);
        (days, month.filter(|_| is_known && is_of_month))
    }

    /// The key's quotas, and whether they are sure. A request may name a tier that the store knows nothing of.
    fn plan(&self, rule: &Arc<LimitingRule>, key: Key) -> (Vec<Quota>, bool) {
        let Tiers { named_by, by_digest, by_address, .. } = &rule.limit.tiers;
        let mut found = Match::new(rule, key, rule.limit.tiers.sharing(&key)).with_account_of_key();
        if let Some(stored) = self.registry.find_override(&self.name, &key) {
            found.apply_override(stored);
        }
        let is_only_stored = named_by.is_none() && by_digest.is_empty() && by_address.is_empty();
        (
            found.under_plan(key).quotas(),
            is_only_stored || found.tier.is_some() || found.overridden.is_some(),
        )
    }
}
