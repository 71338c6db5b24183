//! A record's format in a shared store, in a state file and in an export.
//!
//! In version 1, a record's field is named `DIGEST:NAME`. For an override that holds in all rules, the name
//! is empty. A pause is stored as a ban whose name ends in `#pause`.
//!
//! A field's value has the parts below, separated by tabs. A value that cannot be read is ignored with a
//! warning, and is left as it is.
//!
//! | Part | Is |
//! |---|---|
//! | version | `1` |
//! | end, and when it is forgotten | microseconds since 1970, or `0` for never |
//! | client | an address, or nothing |
//! | kind, and the rest | `tier` and a name; `limit` and each quota as `TEXT;ALGORITHM;BURST`; or `ban` or `shadow` and the offences |
//!
//! | Name of the field | Digest | Kind, and the rest |
//! |---|---|---|
//! | `#account` | the account's | `account`, its billing days, its keys, and its tier. Lists have spaces. A billing day is `DATE:DAY`, from that date on, with 0 for none. The client is its name |
//! | `#removed` | the account's | `note`, and the billing days of a removed account |
//! | `#key` | the start of a key's SHA-256 | `newkey` and the account's digest. Once it has brought its use along: `key`, that digest and its own |
//! | `#forward` | a key's own | the same `key`, by which late usage finds the account |
//! | `RULE#ID` | the client's | `units` or `money`, a credit's amount, and the period of its quota |
//! | `#counters` | of the rule's name | `note`, and the quotas whose counters have all recorded use |
//! | empty, among the events | the event's id | `note`, and when it is due, its attempts and its body; or nothing, once it is delivered |

use super::record::{Content, Credit, NEVER, Record, Span, Subject, Terms};
use crate::{Algorithm, Day, Quota};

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
            Content::Account(terms) => {
                let Terms { tier, history, keys, .. } = &**terms;
                let keys = Vec::from_iter(keys.iter().map(ToString::to_string)).join(" ");
                let tier = tier.as_deref().unwrap_or_default();
                format!("account\t{}\t{keys}\t{tier}", history_text(history))
            }
            Content::Member { account, own: Some(own) } => {
                format!("key\t{account:032x}\t{own:032x}")
            }
            Content::Member { account, own: None } => format!("newkey\t{account:032x}"),
            Content::Credit(Credit { amount, is_money, period }) => {
                format!("{}\t{amount}\t{period}", if *is_money { "money" } else { "units" })
            }
            Content::Note(text) => format!("note\t{text}"),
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
            "account" => Content::Account(read_terms(client, rest)?.into()),
            "newkey" => Content::Member { account: digest(rest)?, own: None },
            "key" => {
                let (account, own) = rest.split_once('\t')?;
                Content::Member { account: digest(account)?, own: Some(digest(own)?) }
            }
            "units" | "money" => {
                let (amount, period) = rest.split_once('\t')?;
                let (amount, period) = (amount.parse().ok()?, period.parse().ok()?);
                Content::Credit(Credit { amount, is_money: kind == "money", period })
            }
            "note" => Content::Note(rest.into()),
            _ => return None,
        };
        let span = Span { ends: time(ends)?, forgotten: time(forgotten)? };
        Some((Self::of_subject(subject, client, content), span))
    }

    pub fn value(&self, span: Span) -> String {
        let time = |time: u64| if time == NEVER { 0 } else { time };
        format!("{VERSION}\t{}\t{}\t{}", time(span.ends), time(span.forgotten), self.text())
    }
}

fn read_terms(name: &str, text: &str) -> Option<Terms> {
    let [history, keys, tier] = Vec::from_iter(text.splitn(3, '\t')).try_into().ok()?;
    let history = read_history(history)?;
    Some(Terms {
        name: name.into(),
        tier: (!tier.is_empty()).then(|| tier.into()),
        billing_day: history.last()?.1,
        history,
        keys: keys.split_whitespace().map(str::parse).collect::<Result<_, _>>().ok()?,
    })
}

fn digest(text: &str) -> Option<u128> {
    u128::from_str_radix(text, 16).ok()
}

pub(super) fn history_text(history: &[(Day, Option<u8>)]) -> String {
    let entry = |(since, day): &(Day, Option<u8>)| format!("{}:{}", since.0, day.unwrap_or(0));
    Vec::from_iter(history.iter().map(entry)).join(" ")
}

pub(super) fn read_history(text: &str) -> Option<Vec<(Day, Option<u8>)>> {
    let entry = |text: &str| {
        let (since, day) = text.split_once(':')?;
        let day: u8 = day.parse().ok().filter(|day| *day <= 31)?;
        Some((Day(since.parse().ok()?), (day > 0).then_some(day)))
    };
    text.split(' ').map(entry).collect()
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
#[cfg(any(feature = "remote", feature = "shared-file", feature = "state-file"))]
pub(crate) fn warn_of_unreadable(topic: super::RecordKind) {
    static LOGGED: std::sync::Once = std::sync::Once::new();
    LOGGED.call_once(|| {
        tracing::warn!(
            "some stored {} cannot be read, and do not apply here; they may come from a later \
             release, or need the feature `calendar`",
            topic.name()
        );
    });
}
