//! Bans and overrides as users see them.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::record::{Content, NEVER, Record};
use super::slot::Slot;
use crate::quota::FOREVER;
use crate::{Key, Quota};

/// Other quotas for one key. [`Registry::set_overrides`](super::Registry::set_overrides) stores an
/// override.
///
/// ```
/// use std::time::Duration;
/// use weirgate::Override;
///
/// let week = Duration::from_hours(7 * 24);
/// let trial = Override::new("api", "acme", ["100/1s".parse()?]).with_ttl(week);
/// assert_eq!(trial.limiter(), Some("api"));
/// # Ok::<(), weirgate::Error>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct Override {
    pub(super) record: Arc<Record>,
    pub(super) ttl: Option<Duration>,
}

impl Override {
    /// These quotas for `key`, in the limiters of this name.
    pub fn new(
        limiter: &str,
        key: impl Into<Key>,
        quotas: impl IntoIterator<Item = Quota>,
    ) -> Self {
        Self::with_content(limiter, &key.into(), Content::Quotas(quotas.into_iter().collect()))
    }

    /// A tier for `key`, in the limiters of this name, or with `None` in all.
    ///
    /// A limiter knows no tiers. It is for you to [find](super::Registry::find_override) the override,
    /// and to give the charge that tier's [plan](crate::Charge::plan), as the `weirgate` command does.
    #[doc(hidden)]
    pub fn for_tier(limiter: Option<&str>, key: impl Into<Key>, tier: &str) -> Self {
        Self::with_content(limiter.unwrap_or_default(), &key.into(), Content::Tier(tier.into()))
    }

    fn with_content(limiter: &str, key: &Key, content: Content) -> Self {
        Self { record: Record::new(limiter, key, content).into(), ttl: None }
    }

    pub(super) fn of(slot: Slot, now: u64) -> Self {
        let ttl = (slot.span.ends != NEVER).then(|| time_left(&slot, now));
        Self { record: slot.record, ttl }
    }

    /// Makes the override expire `ttl` after it is stored. With `None`, the default, it never
    /// expires.
    pub fn with_ttl(self, ttl: impl Into<Option<Duration>>) -> Self {
        Self { ttl: ttl.into(), ..self }
    }

    /// The name of the limiters that the override applies to, or `None` for all.
    pub fn limiter(&self) -> Option<&str> {
        Some(&*self.record.subject.name).filter(|name| !name.is_empty())
    }

    /// The key, [as its digest](Key::from_digest). The key itself is not kept.
    pub fn key(&self) -> Key {
        self.record.subject.key()
    }

    /// The key as its `Display` showed it: an address, or else a short digest.
    pub fn client(&self) -> String {
        self.record.shown_client()
    }

    /// The tier that the override gives, unless it gives quotas.
    #[doc(hidden)]
    pub fn tier(&self) -> Option<&str> {
        if let Content::Tier(tier) = &self.record.content { Some(tier) } else { None }
    }

    /// The quotas that the override gives. There are none if the `weirgate` command has stored a
    /// tier.
    pub fn quotas(&self) -> &[Quota] {
        if let Content::Quotas(quotas) = &self.record.content { quotas } else { &[] }
    }

    /// The time that was left when the override was read. `None` if it never expires.
    pub fn ttl(&self) -> Option<Duration> {
        self.ttl
    }
}

/// A key's ban from the limiters of one name.
///
/// ```
/// use std::time::Duration;
/// use weirgate::{Limiter, Quota};
///
/// let limiter = Limiter::new("api", Quota::per_minute(100));
/// limiter.ban("mallory", Duration::from_hours(1)).wait()?;
///
/// let ban = limiter.registry().find_ban("api", &"mallory".into()).unwrap();
/// assert_eq!((ban.limiter(), ban.offences()), ("api", 0));
/// assert!(ban.ttl() > Duration::from_mins(59));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Ban {
    record: Arc<Record>,
    ttl: Duration,
}

impl Ban {
    pub(super) fn of(slot: Slot, now: u64) -> Self {
        Self { ttl: time_left(&slot, now), record: slot.record }
    }

    /// The name of the limiters that the key is banned from.
    pub fn limiter(&self) -> &str {
        &self.record.subject.name
    }

    /// The banned key, [as its digest](Key::from_digest). The key itself is not kept.
    pub fn key(&self) -> Key {
        self.record.subject.key()
    }

    /// The key as its `Display` showed it: an address, or else a short digest.
    pub fn client(&self) -> String {
        self.record.shown_client()
    }

    /// How many offences are on record, this one included. It is 0 for a manual ban.
    pub fn offences(&self) -> u32 {
        self.record.offences()
    }

    /// Whether a [shadow](crate::Limiter::with_shadow) limiter made the ban, so that it refuses
    /// nothing.
    pub fn is_shadow(&self) -> bool {
        self.record.is_shadow_ban()
    }

    pub(crate) fn binds(&self, limiter_is_shadow: bool) -> bool {
        self.record.binds(limiter_is_shadow)
    }

    /// The time that was left when the ban was read. For a [permanent](Self::is_permanent) one, it is 60 years.
    pub fn ttl(&self) -> Duration {
        self.ttl
    }

    /// Whether the ban lasts until it is lifted.
    pub fn is_permanent(&self) -> bool {
        self.ttl == Duration::from_micros(FOREVER)
    }
}

fn time_left(slot: &Slot, now: u64) -> Duration {
    Duration::from_micros(slot.span.ends.saturating_sub(now).min(FOREVER))
}

/// A shared store has lost data, as after a restart without persistence. Counters cannot be restored. The
/// overrides and bans that running processes knew have been written back.
///
/// ```
/// # let limiter = weirgate::Limiter::new("api", weirgate::Quota::per_minute(100));
/// let registry = limiter.registry();
/// if let Some(loss) = registry.loss() {
///     eprintln!("the store lost data; {} bans were restored", loss.restored_bans);
///     registry.dismiss_loss().wait()?;
/// }
/// assert_eq!(registry.loss(), None);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Loss {
    /// When the loss was noticed.
    pub time: SystemTime,
    /// How many overrides have been written back.
    pub restored_overrides: u64,
    /// How many bans have been written back.
    pub restored_bans: u64,
    /// How many overrides and bans have not been written back yet. They still apply in this
    /// process.
    pub unrestored: u64,
}

/// Up to 1,000 items of a list.
///
/// ```
/// # let limiter = weirgate::Limiter::new("api", weirgate::Quota::per_minute(100));
/// for key in 0..1500 {
///     limiter.ban(key, std::time::Duration::from_hours(1)).wait()?;
/// }
///
/// let first = limiter.registry().bans(None, None).wait()?;
/// let second = limiter.registry().bans(None, first.next.as_deref()).wait()?;
/// assert_eq!((first.items.len(), second.items.len(), second.next), (1000, 500, None));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Page<T> {
    /// In the order of their keys' digests.
    pub items: Vec<T>,
    /// What to give as `after` for the next page. `None` on the last.
    pub next: Option<String>,
}

impl fmt::Debug for Override {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Override")
            .field("limiter", &self.limiter())
            .field("client", &self.client())
            .field("gives", &self.record.content)
            .field("ttl", &self.ttl)
            .finish()
    }
}

impl fmt::Debug for Ban {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Ban")
            .field("limiter", &self.limiter())
            .field("client", &self.client())
            .field("offences", &self.offences())
            .field("ttl", &self.ttl)
            .finish()
    }
}
