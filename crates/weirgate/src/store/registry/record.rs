//! A record of the registry, as it is kept.

use std::sync::Arc;

use crate::key::KeyDigest;
use crate::name::Name;
use crate::{Day, Key, Quota};

/// The end time of a record that never expires.
pub(crate) const NEVER: u64 = u64::MAX;
/// The size of a [`hint`].
pub(super) const HINT_BITS: u32 = 20;

/// What a record is about: a key, in the limiter of this name, or in all limiters if the name is
/// empty.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Subject {
    pub digest: u128,
    pub name: Name,
}

#[derive(Clone, Debug)]
pub(crate) struct Record {
    pub subject: Subject,
    /// The key as it is shown, or empty where that is only a digest.
    pub client: Box<str>,
    /// `None` if only the key's digest is known. The hint is not stored.
    pub hint: Option<u32>,
    pub content: Content,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Content {
    Tier(Name),
    Quotas(Arc<[Quota]>),
    /// A manual ban has no offences.
    Ban {
        offences: u32,
        is_shadow: bool,
    },
    Account(Arc<Terms>),
    /// One of the keys of the account with this digest. Once it has brought its use along, `own` has the digest
    /// under which it was counted by itself.
    Member {
        account: u128,
        own: Option<u128>,
    },
    Credit(Credit),
    Note(Arc<str>),
}

/// It raises only quotas of the period that it was bought for, or a purchase would renew under another plan.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Credit {
    pub amount: u64,
    pub is_money: bool,
    pub period: u64,
}

/// What an account is, in one allocation, so that a request finds it with few cache misses.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Terms {
    pub name: Box<str>,
    pub tier: Option<Box<str>>,
    pub billing_day: Option<u8>,
    /// Each billing day so far, with the date from which it held. The first date is that of the creation.
    pub history: Vec<(Day, Option<u8>)>,
    pub keys: Vec<KeyDigest>,
}

/// When a record stops applying, and when it is forgotten, in microseconds of Unix time.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Span {
    pub ends: u64,
    pub forgotten: u64,
}

impl Span {
    pub const FOREVER: Self = Self { ends: NEVER, forgotten: NEVER };

    /// Turns times that count from `now` into Unix times.
    pub fn after(self, now: u64) -> Self {
        Self { ends: self.ends.saturating_add(now), forgotten: self.forgotten.saturating_add(now) }
    }

    /// Turns Unix times into times that count from `now`.
    pub fn since(self, now: u64) -> Self {
        let left = |time: u64| if time == NEVER { NEVER } else { time.saturating_sub(now) };
        Self { ends: left(self.ends), forgotten: left(self.forgotten) }
    }
}

/// A few bits of a key that are far quicker to work out than its digest.
#[inline(always)]
pub(super) fn hint(key: &Key) -> u32 {
    const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
    let folded = key.words().iter().fold(0_u64, |sum, word| sum.rotate_left(23) ^ word);
    ((folded ^ folded >> 32).wrapping_mul(GOLDEN_RATIO) >> (64 - HINT_BITS)) as u32
}

impl Subject {
    pub fn new(name: &str, key: &Key) -> Self {
        Self { digest: u128::from_be_bytes(key.digest()), name: name.into() }
    }

    pub fn field(&self) -> String {
        format!("{:032x}:{}", self.digest, &*self.name)
    }

    pub fn from_field(field: &str) -> Option<Self> {
        let (digits, name) = field.split_once(':')?;
        let digest = u128::from_be_bytes(hex::FromHex::from_hex(digits).ok()?);
        Some(Self { digest, name: name.into() })
    }

    pub fn key(&self) -> Key {
        Key::from_digest(self.digest.to_be_bytes())
    }
}

impl Record {
    pub fn new(name: &str, key: &Key, content: Content) -> Self {
        let subject = Subject::new(name, key);
        let hint = (!key.is_only_digest()).then(|| hint(key));
        Self { subject, client: key.readable().unwrap_or_default().into(), hint, content }
    }

    /// A record whose key is known only by its digest.
    pub fn of_subject(subject: Subject, client: &str, content: Content) -> Self {
        let account = || Key::from_account_digest(subject.digest.to_be_bytes());
        let hint = match &content {
            Content::Account(terms) if terms.billing_day.is_some() => Some(hint(&account())),
            // No check needs these, and without a hint every check would have to look.
            Content::Account(_) | Content::Member { .. } | Content::Note(_) => Some(0),
            _ => None,
        };
        Self { subject, client: client.into(), hint, content }
    }

    pub fn offences(&self) -> u32 {
        if let Content::Ban { offences, .. } = self.content { offences } else { 0 }
    }

    pub fn is_shadow_ban(&self) -> bool {
        matches!(self.content, Content::Ban { is_shadow: true, .. })
    }

    /// Whether this ban applies to a limiter. A shadow's ban does not apply once the limiter is
    /// enforced.
    pub fn binds(&self, limiter_is_shadow: bool) -> bool {
        limiter_is_shadow || !self.is_shadow_ban()
    }

    pub fn shown_client(&self) -> String {
        if self.client.is_empty() {
            self.subject.key().to_string()
        } else {
            self.client.to_string()
        }
    }
}

/// A pause is kept as a ban under its limiter's name with this suffix.
pub(super) const PAUSE_SUFFIX: &str = "#pause";

pub(super) fn is_pause(name: &str) -> bool {
    name.ends_with(PAUSE_SUFFIX)
}
