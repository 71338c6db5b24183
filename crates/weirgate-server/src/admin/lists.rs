//! What the lists of bans and of overrides share.

use std::time::Duration;

use http::StatusCode;
use jiff::Timestamp;
use serde_json::{Value, json};
use weirgate::store::{Page, StoreError};
use weirgate_rules::config::Time;
use weirgate_rules::engine::Live;
use weirgate_rules::web::problem::Problem;

use super::client;

#[derive(Default)]
pub struct Query {
    pub rule: Option<String>,
    pub after: Option<String>,
}

impl Query {
    pub fn read(query: Option<&str>, live: &Live) -> Result<Self, Problem> {
        let mut read = Self::default();
        for (name, value) in form_urlencoded::parse(query.unwrap_or_default().as_bytes()) {
            let value = Some(value.into_owned()).filter(|value| !value.is_empty());
            match &*name {
                "rule" => read.rule = value.map(|name| stored_name(&name, live).into()),
                "after" => read.after = value,
                _ => {
                    return Err(Problem::bad_request(format!(
                        "unknown parameter {name:?}; use rule and after"
                    )));
                }
            }
        }
        Ok(read)
    }

    pub fn forbid_rule(&self) -> Result<(), Problem> {
        self.rule
            .as_ref()
            .map_or(Ok(()), |_| Err(Problem::bad_request("rule: this list is not by rule")))
    }

    /// A removed rule may still have items. A name with neither a rule nor items is likely misspelled, and
    /// gets 404.
    pub fn to_json<T>(
        &self,
        page: Page<T>,
        live: &Live,
        item: impl Fn(&T) -> Value,
    ) -> Result<Value, Problem> {
        if let (Some(name), None, [], None) = (&self.rule, &self.after, &page.items[..], &page.next)
        {
            client::rule(name, live)?;
        }
        Ok(json!({"items": page.items.iter().map(item).collect::<Vec<_>>(), "next": page.next}))
    }
}

/// The rule's own spelling of `name`, or `name` itself if there is no such rule.
pub fn stored_name<'a>(name: &'a str, live: &'a Live) -> &'a str {
    live.rules.named(name).map_or(name, |rule| rule.limiter.name())
}

pub fn read_ttl(text: &str) -> Result<Duration, Problem> {
    text.trim()
        .parse()
        .map(|Time(ttl)| ttl)
        .map_err(|why| Problem::bad_request(format!("ttl: {why}")))
}

/// The time at which `ttl` ends, to the nearest second.
pub fn expires_at(ttl: Duration) -> Option<String> {
    let end = Timestamp::now().checked_add(ttl).ok()?.round(jiff::Unit::Second).ok()?;
    Some(end.to_string())
}

/// The response to a change that was not stored.
pub fn not_stored(error: StoreError) -> Problem {
    if error.is_full() {
        Problem::new(StatusCode::INSUFFICIENT_STORAGE, "store_full", error)
    } else if error.is_outage() {
        let detail = format!("{error}; if the call got there, the change may have been stored");
        tracing::warn!("{detail}");
        Problem::unavailable(detail)
    } else {
        error.into()
    }
}
