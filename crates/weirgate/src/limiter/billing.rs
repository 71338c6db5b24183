//! What a limiter and its charges offer for billing: prices, the usage record and credits.

use super::charge::Charge;
use super::handle::Limiter;
use super::shape::{Single, Waiting};
use crate::money::MAX_NANOS;
use crate::quota::MAX_UNITS;
use crate::store::usage::clean;
use crate::store::{Credit, Day, NamedQuota, StoreError};
use crate::{Dollars, Pending, Quota};

const MAX_ID_BYTES: usize = 200;

impl Limiter {
    /// Keeps each key's requests, units and money by day, in the store's [`UsageRecord`](crate::UsageRecord).
    /// Days are those of the zone of the longest calendar quota, or else of UTC.
    ///
    /// The limiter's [billable](Quota::is_billable) quotas then count all of a key's use, also while a plan or
    /// an override takes their place. So a key that comes back to them has not started afresh.
    #[must_use]
    pub fn with_usage_record(self) -> Self {
        self.with_usage_record_for([])
    }

    /// Like [`with_usage_record`](Self::with_usage_record), and the billable ones of `plans` count all use too.
    #[doc(hidden)]
    #[must_use]
    pub fn with_usage_record_for(self, plans: impl IntoIterator<Item = Quota>) -> Self {
        self.change(|settings| settings.records = Some(plans.into_iter().collect()))
    }

    /// The date under which usage is recorded now. `None` if the limiter records none.
    #[doc(hidden)]
    pub fn today(&self) -> Option<Day> {
        Some(self.0.settings.recorder.as_ref()?.today())
    }
}

impl<'a, W: Waiting> Charge<'a, Single<'a>, W> {
    /// Sets what the charge takes of a quota of money, such as `$500/month`. Other quotas take its
    /// [`cost`](Self::cost). A quota of money refuses a charge that has no price.
    ///
    /// ```
    /// let team = weirgate::Limiter::new("team", "$1/calendar day".parse()?);
    /// let price = "$0.40".parse()?;
    ///
    /// let passed = [(); 3].map(|()| team.charge("search").price(price).check().wait().is_allowed());
    /// assert_eq!(passed, [true, true, false]);
    /// # Ok::<(), weirgate::Error>(())
    /// ```
    pub fn price(mut self, price: Dollars) -> Self {
        self.details().price = Some(price.nanos());
        self
    }

    /// Names the model, or any other product, under which the usage record lists the charge. It is cut to 200
    /// bytes.
    pub fn model(mut self, model: &str) -> Self {
        self.details().model = clean(model);
        self
    }

    /// Names the client in the usage record, which otherwise shows a key as a digest. It is cut to 200 bytes.
    /// An account or an address needs no label.
    pub fn label(mut self, label: &str) -> Self {
        self.details().label = clean(label);
        self
    }

    /// The quotas that apply to the charge, with its key's override, billing day and credits.
    pub fn quotas(&self) -> Vec<Quota> {
        let part = self.part();
        let derived = part.limiter.plan_of(&part.key, &part.plan, true);
        let quotas = part.limiter.quotas.under(derived.as_ref().unwrap_or(&part.plan));
        quotas.iter().map(NamedQuota::quota).filter(|quota| !quota.is_unlimited()).collect()
    }

    /// Raises the key's longest quota by the charge's cost, until that quota's window ends. With a
    /// [`price`](Self::price), it raises the longest quota of money by that. Under another plan, the credit
    /// holds only for a quota of the same period.
    ///
    /// `id` names the purchase. The result is false if the key has had a credit with that id, and then nothing
    /// changes, so the call is safe to repeat.
    ///
    /// ```
    /// let prepaid = weirgate::Limiter::new("api", "0 total".parse()?);
    ///
    /// assert!(prepaid.charge("acme").cost(5000).credit("inv_81").wait()?);
    /// assert!(!prepaid.charge("acme").cost(5000).credit("inv_81").wait()?);
    /// assert_eq!(prepaid.check("acme").wait().remaining(), 4999);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn credit(self, id: &str) -> Pending<Result<bool, StoreError>>
    where
        W: Send + 'static,
    {
        let (charge, id) = (self.into_owned(), id.to_owned());
        Pending::started(async move {
            let part = charge.part();
            let is_money = part.price().is_some();
            let (amount, max) = part.price().map_or((part.cost(), MAX_UNITS), |it| (it, MAX_NANOS));
            let registry = part.limiter.registry();
            if !(1..=MAX_ID_BYTES).contains(&id.len()) || id.contains(char::is_control) {
                return Err(StoreError::invalid(
                    "id must be 1 to 200 bytes, with no control character",
                ));
            }
            if !(1..=max).contains(&amount) {
                return Err(StoreError::invalid(
                    "amount must be above 0, and at most 1_000_000_000_000 or $1000000",
                ));
            }
            registry.sync().await?;
            let is_alike = |it: &Quota| it.takes_credits() && it.is_money() == is_money;
            let longest = charge.quotas().into_iter().filter(is_alike).max_by_key(|it| it.period);
            let quota = longest.ok_or_else(|| {
                let measure = if is_money { "dollars" } else { "units" };
                StoreError::invalid(format!(
                    "amount is in {measure}, and this client has no such quota to raise"
                ))
            })?;
            let now = part.limiter.store.clock().unix_micros();
            let ttl = quota.window_at(now).map_or(quota.period, |window| window.end - now);
            let ttl = Some(ttl).filter(|_| !quota.is_total());
            let credit = Credit { amount, is_money, period: quota.period };
            registry.add_credit(part.limiter.quotas.name(), &part.key, &id, credit, ttl).await
        })
    }
}
