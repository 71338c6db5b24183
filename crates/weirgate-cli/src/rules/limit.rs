//! How a rule counts: its key, its quotas and its tiers.

use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

use ahash::AHashMap;
use sha2::{Digest, Sha256};
use weirgate::http::{Head, Rejection};
use weirgate::{Algorithm, Bans, Key, Limiter, OnStoreFailure, Quota};

use super::conditions::Conditions;
use super::key::Part;
use super::request::Request;
use super::usage::UsagePath;
use crate::text::duration;

/// In a rule, a tier or an override.
pub const MOST_QUOTAS: usize = 16;

/// A tier's name and quotas.
pub type Plan = (String, Vec<Quota>);

#[derive(Clone)]
pub struct Limit {
    /// Never empty.
    pub quotas: Vec<Quota>,
    /// Never empty.
    pub key: Vec<Part>,
    pub cost: u64,
    /// If empty, every status counts.
    pub count_on: Vec<Statuses>,
    pub on_store_failure: Option<OnStoreFailure>,
    pub shadow: bool,
    pub tiers: Tiers,
    /// That of its rates, and of those in an override.
    pub algorithm: Algorithm,
    pub lease: Duration,
    /// The length of the ban for each offence. If empty, there are only those that are set by hand.
    pub bans: Vec<Duration>,
    pub ban_memory: Duration,
    pub usage_path: Option<UsagePath>,
}

impl Limit {
    pub fn is_custom(&self) -> bool {
        self.key == [Part::Custom]
    }

    pub fn counts(&self, status: u16) -> bool {
        self.count_on.is_empty()
            || self.count_on.iter().any(|statuses| statuses.0.contains(&status))
    }

    /// Its own, and those of its tiers.
    pub fn all_quotas(&self) -> impl Iterator<Item = &Quota> {
        self.quotas.iter().chain(self.tiers.plans.iter().flat_map(|(_, quotas)| quotas))
    }

    /// Whether a request costs more than `quota` has. A limit of 0 is meant so.
    pub fn never_passes(&self, quota: &Quota) -> bool {
        !quota.is_in_flight() && (1..self.cost).contains(&quota.burst())
    }

    /// For its limiter, once that has its store.
    pub fn ban_policy(&self) -> Bans {
        let bans = Bans::new(self.bans.iter().copied()).memory(self.ban_memory);
        if self.count_on.is_empty() { bans } else { bans.for_kept_charges() }
    }

    /// A new limiter with these quotas, in a store of its own.
    pub fn limiter(&self, name: &str) -> Limiter {
        let limiter =
            Limiter::new(name, self.quotas[0]).with_shadow(self.shadow).with_lease(self.lease);
        self.quotas[1..].iter().copied().fold(limiter, Limiter::with_quota)
    }

    /// Whether the limiter of `other` can serve this limit, once it has been given these quotas.
    pub fn counts_like(&self, other: &Self) -> bool {
        let bans_alike = self.bans == other.bans
            && self.ban_memory == other.ban_memory
            && self.count_on.is_empty() == other.count_on.is_empty();
        self.key == other.key
            && self.cost == other.cost
            && self.shadow == other.shadow
            && self.lease == other.lease
            && bans_alike
    }

    /// The request's key, and its tier.
    pub(super) fn identify(
        &self,
        request: &Request<'_, impl Head>,
        conditions: &Conditions,
    ) -> Result<(Key, Option<&Plan>), Rejection> {
        let to_key = |value: Option<&[u8]>| value.map_or(request.client.key, Key::from);
        let first = self.key[0].value(request, conditions)?;
        let mut key = to_key(first.as_deref());
        for part in &self.key[1..] {
            key = key.join(to_key(part.value(request, conditions)?.as_deref()));
        }
        if self.tiers.plans.is_empty() {
            return Ok((key, None));
        }
        let header = self.tiers.header.as_ref().filter(|_| request.client.via_proxy);
        let named = header
            .map(|name| request.header(name))
            .transpose()?
            .flatten()
            .and_then(|name| self.tiers.named(name));
        let listed = || match self.key[0] {
            Part::Ip => self.tiers.of(request.client.address?.to_string().as_bytes()),
            _ => self.tiers.of(first.as_deref()?),
        };
        Ok((key, named.or_else(listed)))
    }

    /// A key of this rule, with no secret in it.
    pub fn show(&self, key: &Key) -> String {
        if self.key == [Part::Global] { "everyone".into() } else { key.to_string() }
    }

    pub fn key_text(&self) -> String {
        self.key.iter().map(Part::to_string).collect::<Vec<_>>().join(" + ")
    }
}

/// Such as `5/1m and 20/1h sliding-window per ip`.
impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_quotas(f, &self.quotas)?;
        match self.key[..] {
            [Part::Global] => f.write_str(" for all together")?,
            [Part::Custom] => f.write_str(" per custom key")?,
            _ => write!(f, " per {}", self.key_text())?,
        }
        if self.cost != 1 {
            write!(f, ", cost {}", self.cost)?;
        }
        for (at, Statuses(range)) in self.count_on.iter().enumerate() {
            f.write_str(if at == 0 { ", counting " } else { " and " })?;
            if range.len() == 1 {
                write!(f, "{}", range.start())
            } else {
                write!(f, "{}xx", range.start() / 100)
            }?;
        }
        for (name, quotas) in &self.tiers.plans {
            write!(f, ", tier {} ", name.escape_debug())?;
            f.write_str(&quotas.iter().map(Quota::to_string).collect::<Vec<_>>().join(" and "))?;
        }
        for (at, &time) in self.bans.iter().enumerate() {
            write!(f, "{}{}", if at == 0 { ", ban " } else { " then " }, duration(time))?;
        }
        if let Some(path) = &self.usage_path {
            write!(f, ", usage at {path}")?;
        }
        f.write_str(if self.shadow { ", shadow" } else { "" })
    }
}

/// The algorithm follows the last quota that has it.
fn write_quotas(f: &mut fmt::Formatter<'_>, quotas: &[Quota]) -> fmt::Result {
    let last_rate = quotas.iter().rposition(is_rate);
    for (at, quota) in quotas.iter().enumerate() {
        f.write_str(if at == 0 { "" } else { " and " })?;
        if Some(at) == last_rate { write!(f, "{quota:#}") } else { write!(f, "{quota}") }?;
    }
    Ok(())
}

/// Whether a rule's algorithm and burst are for it.
pub fn is_rate(quota: &Quota) -> bool {
    !quota.is_calendar() && !quota.is_in_flight()
}

#[derive(Clone, Default)]
pub struct Tiers {
    pub plans: Vec<Plan>,
    /// Places in `plans`.
    pub by_digest: AHashMap<KeyDigest, usize>,
    /// Where a trusted proxy names the tier.
    pub header: Option<String>,
}

impl Tiers {
    pub fn named(&self, name: &[u8]) -> Option<&Plan> {
        self.plans.iter().find(|(known, _)| known.as_bytes().eq_ignore_ascii_case(name))
    }

    /// The tier that lists `value`, which is the first part of a key.
    pub fn of(&self, value: &[u8]) -> Option<&Plan> {
        self.by_digest.get(&KeyDigest(Sha256::digest(value).into())).map(|&at| &self.plans[at])
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct KeyDigest([u8; 32]);

impl FromStr for KeyDigest {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, &'static str> {
        let digest = text
            .to_lowercase()
            .strip_prefix("sha256:")
            .and_then(|digits| hex::FromHex::from_hex(digits).ok());
        digest.map(Self).ok_or(
            "write sha256: and the key's 64 hex digits, from: printf %s \"$KEY\" | sha256sum",
        )
    }
}

/// One status, or a class such as `5xx`.
#[derive(Clone)]
pub struct Statuses(RangeInclusive<u16>);

impl FromStr for Statuses {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let bound = |digits| {
            text.to_lowercase()
                .replace("xx", digits)
                .parse()
                .ok()
                .filter(|n| (100..600).contains(n))
        };
        match bound("00").zip(bound("99")) {
            Some((low, high)) if text.len() == 3 => Ok(Self(low..=high)),
            _ => Err(format!("{text:?} is not a status such as 401, or a class such as 5xx")),
        }
    }
}
