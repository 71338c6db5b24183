//! Carries use from one counter to another, so that no change of a key's terms makes it start afresh.
//!
//! A calendar quota with another zone or start has another counter. That one is raised to what the usage record
//! has for its window, which any number of processes can do at once.

use futures_util::future::try_join_all;

use super::handle::Limiter;
use super::item::{Item, Items};
use super::quotas::Plan;
use super::recorder::Recorder;
use super::transaction::Transaction;
use crate::algorithm::Operation;
use crate::store::usage::{Amounts, Line, Posting, Sum};
use crate::store::{Day, Entry, NamedQuota, StoreError, Usage};
use crate::{Account, Key, Pending, Quota};

impl Limiter {
    /// Gives `account` what `key` has used by itself: on the counters, and in the usage record. Call it once,
    /// when the key has joined the account.
    ///
    /// ```
    /// use weirgate::{KeyDigest, Limiter};
    ///
    /// let api = Limiter::new("api", "100/month".parse()?).with_usage_record();
    /// _ = api.charge("sk-1").cost(8).check().wait();
    ///
    /// let account = api.registry().update_account("acme", |it| it.with_keys([KeyDigest::of("sk-1")])).wait()?;
    /// api.move_usage("sk-1", &account).wait()?;
    /// assert_eq!(api.peek(&account).wait().remaining(), 92);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn move_usage(
        &self,
        key: impl Into<Key>,
        account: &Account,
    ) -> Pending<Result<(), StoreError>> {
        let (this, from, account) = (self.clone(), key.into(), account.clone());
        Pending::started(async move {
            let (to, mut has_use) = (account.key(), false);
            for quota in this.counters_of(from) {
                let used = this.used(from, quota).await?;
                if used > 0 {
                    this.apply(to, quota, Operation::spend(used)).await?;
                    this.apply(from, quota, Operation::Reset).await?;
                    has_use = true;
                }
            }
            let Some(recorder) = &this.0.settings.recorder else { return Ok(()) };
            if has_use {
                recorder.record.await_others().await;
            }
            let usage = recorder.record.read_key(this.name(), from, Day::MIN..=Day::MAX).await?;
            let moves = usage.iter().flat_map(|it| {
                [this.posting(it, &from, None), this.posting(it, &to, Some(&account))]
            });
            recorder.record.post(moves.collect()).await?;
            match account.billing_day() {
                Some(_) if !usage.is_empty() => this.fill(recorder, to, &this.months_of(to)).await,
                _ => Ok(()),
            }
        })
    }

    /// Takes `usage` from `key`, or gives it to `key` if that is the key of `account`.
    fn posting(&self, usage: &Usage, key: &Key, account: Option<&Account>) -> Posting {
        let sum = |sign: i64| {
            let part = |amount: i64| (sign * amount).max(0).unsigned_abs();
            let amounts = Amounts {
                requests: part(usage.requests),
                units: part(usage.units),
                money: part(usage.nanodollars),
            };
            Sum::new(amounts, (sign > 0) != account.is_some(), usage.model.clone())
        };
        let sums = [1, -1].map(sum).into_iter().filter(|sum| sum.amounts != Amounts::default());
        let line = Line { label: account.map(|it| it.name().into()), sums: sums.collect() };
        let (limiter, digest) = (self.name().into(), u128::from_be_bytes(key.digest()));
        Posting { limiter, day: usage.day, digest, is_named: true, line }
    }

    /// Raises the key's counters to the use that the record has for their windows. Call it when an account's
    /// billing day has changed. [`set_override`](Self::set_override) needs no such call.
    pub fn carry_usage(&self, key: impl Into<Key>) -> Pending<Result<(), StoreError>> {
        let key = key.into();
        self.carry_into(key, self.months_of(key))
    }

    /// Call this before a change of the key's terms, and its result afterwards. That fills any new counters.
    #[doc(hidden)]
    pub fn carrying(
        &self,
        key: Key,
    ) -> impl FnOnce() -> Pending<Result<(), StoreError>> + Send + use<> {
        let (this, before) = (self.clone(), self.billable_of(key));
        move || {
            let mut new = this.billable_of(key);
            new.retain(|quota| !before.iter().any(|old| old.shares_counter(quota)));
            this.carry_into(key, new)
        }
    }

    /// Raises the counters that lack usage from a spool, or from a key that had joined an account.
    #[doc(hidden)]
    pub async fn catch_up(&self) -> Result<(), StoreError> {
        let Some(recorder) = &self.0.settings.recorder else { return Ok(()) };
        let keys = recorder.record.take_unfilled(self.name());
        if keys.is_empty() {
            return Ok(());
        }
        let fill = async {
            self.registry().sync().await?;
            recorder.record.await_others().await;
            for key in &keys {
                self.fill(recorder, *key, &self.billable_of(*key)).await?;
            }
            Ok(())
        };
        fill.await.inspect_err(|_| recorder.record.put_back_unfilled(self.name(), &keys))
    }

    fn carry_into(&self, key: Key, quotas: Vec<Quota>) -> Pending<Result<(), StoreError>> {
        let this = self.clone();
        Pending::started(async move {
            let Some(recorder) = this.0.settings.recorder.as_ref().filter(|_| !quotas.is_empty())
            else {
                return Ok(());
            };
            let recent = recorder.today().plus(-1)..=Day::MAX;
            if this.has_use(key).await?
                || !recorder.record.read_key(this.name(), key, recent).await?.is_empty()
            {
                recorder.record.await_others().await;
            }
            this.fill(recorder, key, &quotas).await
        })
    }

    async fn fill(
        &self,
        recorder: &Recorder,
        key: Key,
        quotas: &[Quota],
    ) -> Result<(), StoreError> {
        let usage = recorder.record.read_key(self.name(), key, Day::MIN..=Day::MAX).await?;
        self.raise(recorder, key, quotas, &usage).await
    }

    pub(super) async fn raise(
        &self,
        recorder: &Recorder,
        key: Key,
        quotas: &[Quota],
        usage: &[Usage],
    ) -> Result<(), StoreError> {
        for quota in quotas {
            if let used @ 1.. = recorder.use_of(quota, usage) {
                self.apply(key, *quota, Operation::Raise(used)).await?;
            }
        }
        Ok(())
    }

    /// Whether any of the key's counters has use.
    #[doc(hidden)]
    pub async fn has_use(&self, key: Key) -> Result<bool, StoreError> {
        let all = self.counters_of(key).into_iter().map(|quota| self.used(key, quota));
        Ok(try_join_all(Vec::from_iter(all)).await?.into_iter().any(|used| used > 0))
    }

    /// A quota for each counter that the key may have used, under any plan.
    fn counters_of(&self, key: Key) -> Vec<Quota> {
        let settings = &self.0.settings;
        let others = settings.quotas.other_counters().into_iter().map(|counter| counter.quota);
        let mut all: Vec<Quota> = Vec::new();
        for quota in self.in_force(key).into_iter().chain(self.quotas()).chain(others) {
            let is_counted = !quota.is_concurrency() && quota != Quota::UNLIMITED;
            if is_counted && !all.iter().any(|other| other.shares_counter(&quota)) {
                all.push(quota);
            }
        }
        all
    }

    /// The key's quotas without a plan, with those that only keep a counter up to date.
    fn in_force(&self, key: Key) -> Vec<Quota> {
        let settings = &self.0.settings;
        let plan = settings.plan_of(&key, &Plan::None, true).unwrap_or(Plan::None);
        settings.quotas.under(&plan).iter().map(NamedQuota::quota).collect()
    }

    pub(super) fn billable_of(&self, key: Key) -> Vec<Quota> {
        self.in_force(key).into_iter().filter(Quota::is_billable).collect()
    }

    fn months_of(&self, key: Key) -> Vec<Quota> {
        self.in_force(key).into_iter().filter(|quota| quota.billing_day().is_some()).collect()
    }

    pub(super) fn used(&self, key: Key, quota: Quota) -> Pending<Result<u64, StoreError>> {
        self.apply(key, quota, Operation::Peek(0))
    }

    /// Applies an operation to one counter, and returns its use.
    fn apply(
        &self,
        key: Key,
        quota: Quota,
        operation: Operation,
    ) -> Pending<Result<u64, StoreError>> {
        let entry = Entry::new(self.0.settings.quotas.named(quota).into_owned(), key, operation);
        let mut item = Item::new(self.0.for_this_thread(), entry, None);
        item.enter_window();
        let mut items = Items::default();
        items.push(item);
        Transaction::settle(items).finish(|transaction| {
            let used = transaction.items()[0].status().used();
            transaction.into_result().map(|()| used)
        })
    }
}
