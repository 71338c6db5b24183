//! A record's format in Redis and in a state file.
//!
//! Version 1 is a hash field, `DIGEST:NAME`, and a value of tab-separated parts: the version, when
//! the record ends, when it is forgotten, the client as it may be shown, and the content.

use std::sync::Once;

use super::cache::RecordKind;
use super::record::{Content, NEVER, Record, Span, Subject};
use crate::{Algorithm, Quota};

const VERSION: &str = "1";

impl Record {
    /// The stored value from the client on. Redis's script puts the version and the times before
    /// it.
    pub fn text(&self) -> String {
        let content = match &self.content {
            Content::Tier(tier) => format!("tier\t{}", &**tier),
            Content::Quotas(quotas) => {
                format!("limit\t{}", Vec::from_iter(quotas.iter().map(quota_text)).join("\t"))
            }
            Content::Ban { offences, is_shadow: false } => format!("ban\t{offences}"),
            Content::Ban { offences, is_shadow: true } => format!("shadow\t{offences}"),
        };
        format!("{}\t{content}", self.client)
    }

    /// `None` if the value is damaged, or from a later release.
    pub fn from_value(subject: Subject, value: &str) -> Option<(Self, Span)> {
        let parts: [&str; 6] = Vec::from_iter(value.splitn(6, '\t')).try_into().ok()?;
        let [VERSION, ends, forgotten, client, kind, rest] = parts else { return None };
        let time = |text: &str| text.parse().ok().map(|time| if time == 0 { NEVER } else { time });
        let content = match kind {
            "tier" => Content::Tier(rest.into()),
            "limit" => Content::Quotas(rest.split('\t').map(read_quota).collect::<Option<_>>()?),
            "ban" => Content::Ban { offences: rest.parse().ok()?, is_shadow: false },
            "shadow" => Content::Ban { offences: rest.parse().ok()?, is_shadow: true },
            _ => return None,
        };
        let span = Span { ends: time(ends)?, forgotten: time(forgotten)? };
        Some((Self { subject, client: client.into(), hint: None, content }, span))
    }

    #[cfg(feature = "state-file")]
    pub fn value(&self, span: Span) -> String {
        let time = |time: u64| if time == NEVER { 0 } else { time };
        format!("{VERSION}\t{}\t{}\t{}", time(span.ends), time(span.forgotten), self.text())
    }
}

fn quota_text(quota: &Quota) -> String {
    let short = quota.with_algorithm(Algorithm::SlidingWindow);
    format!("{short};{};{}", quota.algorithm().unwrap_or(Algorithm::SlidingWindow), quota.burst())
}

fn read_quota(text: &str) -> Option<Quota> {
    let [quota, algorithm, burst] = Vec::from_iter(text.split(';')).try_into().ok()?;
    let quota = quota.parse::<Quota>().ok()?.with_algorithm(algorithm.parse().ok()?);
    if quota.is_bucket() { quota.with_burst(burst.parse().ok()?).ok() } else { Some(quota) }
}

/// Logs once for each process.
pub(crate) fn warn_of_unreadable(topic: RecordKind) {
    static LOGGED: Once = Once::new();
    LOGGED.call_once(|| {
        tracing::warn!(
            "some stored {} cannot be read, and do not apply here; they may come from a later \
             release, or need the feature `calendar`",
            topic.name()
        );
    });
}
