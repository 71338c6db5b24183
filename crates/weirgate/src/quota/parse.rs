//! Quotas as people type them.

use std::str::FromStr;
use std::time::Duration;

use super::{
    Algorithm, DAY, FOREVER, HOUR, Kind, MILLISECOND, MINUTE, Measure, Quota, SECOND, calendar,
};
use crate::{Dollars, Error};

const MAX_LEN: usize = 150;

impl FromStr for Quota {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        if text.len() > MAX_LEN {
            return Err(Error::new(format!(
                "a quota is at most {MAX_LEN} characters, as in 100/1m"
            )));
        }
        read(text.trim()).map_err(|cause| {
            Error::new(format!("{text:?} is not a quota: {cause} (a quota looks like 100/1m)"))
        })
    }
}

/// Reads `10/1s`, then perhaps `token-bucket`, and then perhaps `burst 50`. Or it reads
/// `10000/month`, then perhaps `soft`, and then perhaps `up to 12000`.
fn read(text: &str) -> Result<Quota, String> {
    let mut words = words(text);
    if let Some(at) = words.iter().position(|word| word.eq_ignore_ascii_case("soft")) {
        return soften(read_plain(&words[..at].join(" "))?, &words[at + 1..]);
    }
    let burst = take_burst(&mut words)?;
    let algorithm = take_algorithm(&mut words);
    let quota = read_plain(&words.join(" "))?;
    let Some(algorithm) = algorithm.or(burst.map(|_| Algorithm::TokenBucket)) else {
        return Ok(quota);
    };
    match burst {
        _ if !quota.is_rate() => {
            Err(format!("{quota} has no burst or algorithm, which are for a rate such as 10/1s"))
        }
        None => Ok(quota.with_algorithm(algorithm)),
        Some(_) if algorithm != Algorithm::TokenBucket => {
            Err(format!("a {algorithm} has no burst; leave one of them out"))
        }
        Some(burst) => quota.with_burst(in_measure_of(quota, burst)?).map_err(text_of),
    }
}

/// `rest` has the words after `soft`.
fn soften(quota: Quota, rest: &[&str]) -> Result<Quota, String> {
    if quota.is_rate() || quota.is_concurrency() {
        return Err("only a calendar quota or a total can be soft, as in 10000/month soft".into());
    }
    match rest {
        [] => Ok(Quota { limit: quota.limit, ..quota.unlimited() }),
        [up, to, cap] if up.eq_ignore_ascii_case("up") && to.eq_ignore_ascii_case("to") => {
            match quota.with_limit(in_measure_of(quota, amount(cap)?)?).map_err(text_of)? {
                capped if capped.limit > quota.limit => Ok(Quota { limit: quota.limit, ..capped }),
                _ => Err("the cap must be above the soft limit".into()),
            }
        }
        _ => Err("soft comes last, or before a cap, as in 10000/month soft up to 12000".into()),
    }
}

fn in_measure_of(quota: Quota, (units, measure): (u64, Measure)) -> Result<u64, String> {
    let mixed = || "it has both dollars and a plain number".to_owned();
    (measure == quota.measure).then_some(units).ok_or_else(mixed)
}

fn text_of(error: Error) -> String {
    error.to_string()
}

fn take_burst(words: &mut Vec<&str>) -> Result<Option<(u64, Measure)>, String> {
    let Some(at) = words.iter().position(|word| word.eq_ignore_ascii_case("burst")) else {
        return Ok(None);
    };
    let burst = words.get(at + 1).and_then(|number| amount(number).ok());
    let burst = burst.ok_or("burst takes a whole number, as in 10/1s burst 50")?;
    words.drain(at..at + 2);
    Ok(Some(burst))
}

/// Removes an algorithm's name, of one word or two, from the end of `words`.
fn take_algorithm(words: &mut Vec<&str>) -> Option<Algorithm> {
    let mut starts = [1, 2].into_iter().filter_map(|length| words.len().checked_sub(length));
    let (start, algorithm) =
        starts.find_map(|at| Some((at, words[at..].join(" ").parse().ok()?)))?;
    words.truncate(start);
    Some(algorithm)
}

fn read_plain(text: &str) -> Result<Quota, String> {
    if let [limit @ .., at, once] = &words(text)[..]
        && at.eq_ignore_ascii_case("at")
        && once.eq_ignore_ascii_case("once")
    {
        return Quota::at_once(count(&limit.join(" "))?).map_err(text_of);
    }
    let limited = |limit: &str, period, kind| {
        let (limit, measure) = amount(limit.trim())?;
        Quota { limit: 0, burst: 0, period, kind, measure }.with_limit(limit).map_err(text_of)
    };
    if let [limit @ .., total] = &words(text)[..]
        && total.eq_ignore_ascii_case("total")
    {
        return limited(&limit.join(" "), FOREVER, Kind::Fixed);
    }
    let (limit, period) =
        split_limit(text).ok_or("it has no period; for a concurrency limit, write 4 at once")?;
    amount(limit.trim())?;
    if let Some(words) = calendar_words(period)? {
        let schedule = calendar::parse(&words)?;
        let period = schedule.usual_length().as_micros() as u64;
        return limited(limit, period, Kind::Calendar(schedule));
    }
    let rate = Quota::new(0, Duration::from_micros(micros(period.trim())?)).map_err(text_of)?;
    limited(limit, rate.period, rate.kind)
}

fn amount(text: &str) -> Result<(u64, Measure), String> {
    if text.starts_with('$') {
        Ok((text.parse::<Dollars>().map_err(text_of)?.nanos(), Measure::MONEY))
    } else {
        Ok((count(text)?, Measure::UNITS))
    }
}

fn words(text: &str) -> Vec<&str> {
    text.split_whitespace().collect()
}

/// Splits at the first `/` or `per`, since the name of a zone may contain either.
fn split_limit(text: &str) -> Option<(&str, &str)> {
    let lower = text.to_ascii_lowercase();
    let found = ["/", "per"].into_iter().filter_map(|sign| Some((lower.find(sign)?, sign.len())));
    found.min().map(|(at, len)| (&text[..at], &text[at + len..]))
}

/// The words from the unit on, if the period is one of the calendar.
fn calendar_words(period: &str) -> Result<Option<Vec<&str>>, String> {
    let is_any = |word: &str, of: &[&str]| of.iter().any(|each| word.eq_ignore_ascii_case(each));
    let one = period.trim_start().strip_prefix('1');
    let words = words(one.unwrap_or(period));
    match &words[..] {
        [first, rest @ ..] if is_any(first, &["calendar"]) => Ok(Some(rest.to_vec())),
        [first, ..] if is_any(first, &["month", "year"]) => Ok(Some(words)),
        _ if words.iter().any(|word| is_any(word, &["from", "in"])) => {
            Err("only a calendar quota has a start or a zone; write 100/calendar day in \
                 Europe/Berlin, or 100/month from 15"
                .into())
        }
        _ => Ok(None),
    }
}

fn count(text: &str) -> Result<u64, String> {
    let (number, noun) = split_number(text);
    let counts_requests =
        matches!(&*noun.to_ascii_lowercase(), "" | "r" | "req" | "reqs" | "request" | "requests");
    if text.is_empty() {
        Err("it has no limit".into())
    } else if text.starts_with('-') {
        Err("the limit is negative".into())
    } else if !counts_requests || !number.starts_with(|c: char| c.is_ascii_digit()) {
        Err(format!("the limit {text:?} is not a whole number"))
    } else if number.contains([',', '.']) {
        Err(format!(
            "{number} is ambiguous, a fraction or thousands; write thousands as 1000 or 1_000, \
             and a fraction with a longer period, such as 3/2s for 1.5 a second"
        ))
    } else {
        // Only digits are left, so the one way to fail is to be too large, which `Quota::new` says.
        Ok(number.replace('_', "").parse().unwrap_or(u64::MAX))
    }
}

/// Reads `minute`, `90s` or `1h 30m`.
fn micros(text: &str) -> Result<u64, String> {
    if text.is_empty() {
        return Err("it has no period".into());
    }
    let mut rest = text;
    let mut total = 0_u64;
    while !rest.is_empty() {
        let (number, tail) = split_number(rest);
        let (unit, tail) =
            tail.split_at(tail.find(|c: char| !c.is_alphabetic()).unwrap_or(tail.len()));
        let number = match (number, unit) {
            ("", _) if !unit.is_empty() && unit == text => "1",
            ("", _) => return Err(format!("the period {text:?} is not a length of time")),
            (_, "") => return Err(format!("{number} has no unit, such as s, m or h")),
            _ => number,
        };
        total = total.saturating_add(scale(number, unit_size(unit)?)?);
        rest = tail.trim_start();
    }
    Ok(total)
}

fn split_number(text: &str) -> (&str, &str) {
    let end = text.find(|c: char| !matches!(c, '0'..='9' | '_' | '.' | ','));
    let (number, rest) = text.split_at(end.unwrap_or(text.len()));
    (number, rest.trim_start())
}

fn unit_size(unit: &str) -> Result<u64, String> {
    let cause = match &*unit.to_lowercase() {
        _ if unit == "M" => "is ambiguous, a minute or a month; write 1m or 30d",
        "us" | "µs" | "microsecond" | "microseconds" => return Ok(1),
        "ms" | "msec" | "millisecond" | "milliseconds" => return Ok(MILLISECOND),
        "s" | "sec" | "secs" | "second" | "seconds" => return Ok(SECOND),
        "m" | "min" | "mins" | "minute" | "minutes" => return Ok(MINUTE),
        "h" | "hr" | "hrs" | "hour" | "hours" => return Ok(HOUR),
        "d" | "day" | "days" => return Ok(DAY),
        "w" | "wk" | "week" | "weeks" => return Ok(7 * DAY),
        "mo" | "mon" | "month" | "months" => {
            "is ambiguous, since months differ in length; write 30d, or month for one of the calendar"
        }
        "y" | "yr" | "year" | "years" => {
            "is ambiguous, since years differ in length; write 365d, or year for one of the calendar"
        }
        _ => "is not a unit of time; use ms, s, m, h, d or w",
    };
    Err(format!("{unit:?} {cause}"))
}

/// `number` times `size`, in integers, since 0.1 has no exact float.
fn scale(number: &str, size: u64) -> Result<u64, String> {
    if number.contains(',') {
        return Err(format!("{number} is ambiguous, a fraction or thousands; write 1.5 or 1500"));
    }
    let digits = number.replace('_', "");
    let (whole, fraction) = digits.split_once('.').unwrap_or((&digits, ""));
    let unreadable = || format!("{number} is not a usable number");
    let value: u64 = format!("{whole}{fraction}").parse().map_err(|_| unreadable())?;
    let divisor = 10_u128.checked_pow(fraction.len() as u32).ok_or_else(unreadable)?;
    let product = u128::from(value) * u128::from(size);
    if !product.is_multiple_of(divisor) {
        return Err("the period is not a whole number of microseconds".into());
    }
    Ok(u64::try_from(product / divisor).unwrap_or(u64::MAX))
}
