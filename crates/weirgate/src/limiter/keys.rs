//! A limiter's methods for the ban, the override and the pause of one key.

use std::time::Duration;

use super::handle::Limiter;
use crate::store::{Override, Registry, StoreError};
use crate::{Key, Pending, Quota};

impl Limiter {
    /// The bans and overrides in this limiter's store, for listing them and for changes in bulk.
    pub fn registry(&self) -> Registry {
        self.0.settings.registry().clone()
    }

    /// Gives `key` other quotas for `ttl`, or with `None` until they are removed. They replace all
    /// of the limiter's own, and any [plan](crate::Charge::plan). They apply in every process that
    /// shares the store, within a second.
    ///
    /// The key keeps its use of each quota whose algorithm, period and time zone stay the same.
    ///
    /// ```
    /// use std::time::Duration;
    /// use weirgate::{Limiter, Quota};
    ///
    /// let limiter = Limiter::new("api", "1000/month".parse()?);
    /// _ = limiter.check("acme").wait();
    ///
    /// let pro: Quota = "50000/month".parse()?;
    /// limiter.set_override("acme", pro, Duration::from_hours(7 * 24)).wait()?;
    /// assert_eq!(limiter.peek("acme").wait().limit(), 50_000);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn set_override(
        &self,
        key: impl Into<Key>,
        quotas: impl IntoIterator<Item = Quota>,
        ttl: impl Into<Option<Duration>>,
    ) -> Pending<Result<(), StoreError>> {
        let key = key.into();
        let carry = self.carrying(key);
        let stored =
            self.registry().set_overrides([Override::new(self.name(), key, quotas).with_ttl(ttl)]);
        stored
            .then(|stored| if stored.is_ok() { carry() } else { Pending::ready(stored) })
            .unstoppable()
    }

    /// Ends the override of `key`. The result says whether there was one.
    pub fn remove_override(&self, key: impl Into<Key>) -> Pending<Result<bool, StoreError>> {
        self.registry().remove_override(Some(self.name()), key)
    }

    /// Bans `key` for `ttl`, in every process that shares the store.
    ///
    /// ```
    /// use std::time::Duration;
    /// use weirgate::Limiter;
    ///
    /// let limiter = Limiter::new("api", "100/1m".parse()?);
    ///
    /// limiter.ban("mallory", Duration::from_hours(1)).wait()?;
    /// assert!(!limiter.check("mallory").wait().is_allowed());
    /// assert!(limiter.remove_ban("mallory").wait()?);
    /// assert!(limiter.check("mallory").wait().is_allowed());
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn ban(
        &self,
        key: impl Into<Key>,
        ttl: impl Into<Option<Duration>>,
    ) -> Pending<Result<(), StoreError>> {
        self.registry().ban(self.name(), key, ttl)
    }

    /// Pauses `key` for `time`, as after a 429 from the API that the key stands for. The key's
    /// checks are refused with the time that is left, so [paced](crate::Charge::pace) checks wait.
    ///
    /// ```
    /// use std::time::Duration;
    /// use weirgate::{Limiter, Quota};
    ///
    /// let their_api = Limiter::new("their-api", Quota::per_second(10));
    ///
    /// their_api.pause((), Duration::from_secs(30)).wait()?;
    /// assert!(their_api.check(()).wait().retry_after() > Some(Duration::from_secs(29)));
    /// # Ok::<(), weirgate::store::StoreError>(())
    /// ```
    ///
    /// The pause applies in this process at once, even if the store fails. Other processes that
    /// share the store learn of it within a second. This call never shortens an existing pause.
    pub fn pause(&self, key: impl Into<Key>, time: Duration) -> Pending<Result<(), StoreError>> {
        self.registry().pause(self.name(), &key.into(), time)
    }

    /// Ends the pause of `key`, and says whether there was one. A check that is already waiting in another
    /// process sleeps on until the pause would have ended.
    ///
    /// ```
    /// # use std::time::Duration;
    /// let their_api = weirgate::Limiter::new("their-api", "10/1s".parse()?);
    /// their_api.pause((), Duration::from_hours(1)).wait()?;
    ///
    /// assert!(their_api.resume(()).wait()?);
    /// assert!(their_api.check(()).wait().is_allowed());
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn resume(&self, key: impl Into<Key>) -> Pending<Result<bool, StoreError>> {
        let key = key.into();
        let queues = self.0.settings.queues.clone();
        let resumed = self.registry().resume(self.name(), &key).map(move |result| {
            queues.wake(&key);
            result
        });
        resumed.unstoppable()
    }
}
