//! When a limiter bans a key, and for how long.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::Key;
use crate::store::{Ban, Offence, lifetime};

type Observer = Arc<dyn Fn(&Ban) + Send + Sync>;

/// The bans of a limiter, for [`Limiter::with_bans`](crate::Limiter::with_bans).
///
/// A key that the limiter's own quota refuses is banned for the first of the durations. Each
/// further offence takes the next duration, and the last one repeats. Checks during a ban neither
/// extend it nor cost anything. No key is banned for a cost that can never pass, or by a quota that
/// [cannot earn a ban](crate::Quota::can_earn_ban), such as `100/month`.
///
/// ```
/// use std::time::Duration;
/// use weirgate::{Bans, Limiter, Reason};
///
/// let bans = Bans::new([Duration::from_mins(5), Duration::from_hours(1)]);
/// let limiter = Limiter::new("search", "2/1m".parse()?).with_bans(bans);
///
/// let decisions = [(); 3].map(|()| limiter.check("alice").wait());
/// assert_eq!(decisions[2].reason(), Reason::Banned);
/// assert!(decisions[2].retry_after().is_some_and(|wait| wait > Duration::from_mins(4)));
/// # Ok::<(), weirgate::Error>(())
/// ```
///
/// [Spare](Self::sparing) a key that many clients share.
#[derive(Clone)]
#[must_use]
pub struct Bans {
    /// The length of each ban. These and `memory` are in microseconds.
    lengths: Arc<[u64]>,
    memory: u64,
    is_for_kept: bool,
    spared: Arc<[Key]>,
    observer: Option<Observer>,
}

impl Bans {
    /// Takes the length of the ban for each offence. With an empty list, no key earns a ban.
    pub fn new(times: impl IntoIterator<Item = Duration>) -> Self {
        Self {
            lengths: times.into_iter().map(lifetime).collect(),
            memory: lifetime(Duration::from_hours(24)),
            is_for_kept: false,
            spared: Arc::default(),
            observer: None,
        }
    }

    /// Sets how long after a ban ends its offences are remembered: a day by default.
    pub fn memory(self, memory: Duration) -> Self {
        Self { memory: lifetime(memory), ..self }
    }

    /// Bans a key when the charges that were not [refunded](crate::Permit::refund) have used a quota up, and
    /// never for a refusal. It is for limiters that count only failures, and refund the rest.
    ///
    /// ```
    /// use std::time::Duration;
    /// use weirgate::{Bans, Limiter, Reason};
    ///
    /// let bans = Bans::new([Duration::from_hours(1)]).for_kept_charges();
    /// let logins = Limiter::new("login", "3/15m".parse()?).with_bans(bans);
    ///
    /// for password in ["wrong", "right", "wrong", "wrong"] {
    ///     let permit = logins.acquire("alice").wait()?;
    ///     if password == "right" {
    ///         permit.refund();
    ///     }
    /// }
    /// assert_eq!(logins.peek("alice").wait().reason(), Reason::Banned);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn for_kept_charges(self) -> Self {
        Self { is_for_kept: true, ..self }
    }

    /// Never bans these keys for an offence, as for a counter that a whole team shares. A second
    /// call replaces the list.
    ///
    /// ```
    /// use std::time::Duration;
    /// use weirgate::{Bans, Limiter, Reason};
    ///
    /// let bans = Bans::new([Duration::from_hours(1)]).sparing(["research"]);
    /// let limiter = Limiter::new("search", "1/1m".parse()?).with_bans(bans);
    ///
    /// let decisions = [(); 2].map(|()| limiter.check("research").wait());
    /// assert_eq!(decisions[1].reason(), Reason::LimitReached);
    /// # Ok::<(), weirgate::Error>(())
    /// ```
    pub fn sparing(self, keys: impl IntoIterator<Item = impl Into<Key>>) -> Self {
        Self { spared: keys.into_iter().map(Into::into).collect(), ..self }
    }

    /// Calls `observer` with each ban that a key earns in this process, also in shadow mode.
    ///
    /// ```
    /// use std::{sync::mpsc, time::Duration};
    /// use weirgate::{Bans, Limiter, Quota};
    ///
    /// let (sender, banned) = mpsc::channel();
    /// let bans = Bans::new([Duration::from_hours(1)]).on_ban(move |ban| _ = sender.send(ban.offences()));
    /// let limiter = Limiter::new("search", Quota::per_minute(1)).with_bans(bans);
    ///
    /// (0..2).for_each(|_| _ = limiter.check("alice").wait());
    /// assert_eq!(banned.try_recv(), Ok(1));
    /// ```
    pub fn on_ban(self, observer: impl Fn(&Ban) + Send + Sync + 'static) -> Self {
        Self { observer: Some(Arc::new(observer)), ..self }
    }

    #[inline(always)]
    pub(super) fn are_for_refusals(&self) -> bool {
        !self.lengths.is_empty() && !self.is_for_kept
    }

    pub(super) fn are_for_kept_charges(&self) -> bool {
        !self.lengths.is_empty() && self.is_for_kept
    }

    pub(super) fn spare(&self, key: &Key) -> bool {
        self.spared.contains(key)
    }

    pub(super) fn offence(&self, limiter: &str, key: &Key, is_shadow: bool) -> Offence {
        Offence::new(limiter, key, is_shadow, self.lengths.clone(), self.memory)
    }

    pub(super) fn report(&self, ban: &Ban) {
        tracing::debug!(
            target: "weirgate",
            limiter = ban.limiter(),
            key = ban.client(),
            ttl = ?ban.ttl(),
            "banned"
        );
        if let Some(observer) = &self.observer {
            observer(ban);
        }
    }
}

impl fmt::Debug for Bans {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.lengths.iter().copied().map(Duration::from_micros)).finish()
    }
}
