//! What a request is charged up front, in units and in money.

use weirgate::{Dollars, Quota};

use super::matches::Match;

impl Match<'_> {
    /// The cost to charge up front. An estimate is capped so that it can pass.
    #[inline]
    pub fn cost(&self) -> u64 {
        match &self.model {
            Some(call) => self.cap_to_burst(call.estimate.total, false).min(call.ceiling),
            None if self.rule.limit.cost_source.is_some() => {
                self.cap_to_burst(self.rule.limit.cost, false)
            }
            None => self.rule.limit.cost,
        }
    }

    /// The same in money, if the rule has prices.
    pub fn price(&self) -> Option<Dollars> {
        let limit = &self.rule.limit;
        let nanos = match &self.model {
            Some(call) => {
                limit.prices.as_ref()?;
                self.cap_to_burst(call.price_of(call.estimate.total), true).min(call.price_ceiling)
            }
            None if limit.cost_source.is_some() => self.cap_to_burst(limit.price?.nanos(), true),
            None => return limit.price,
        };
        Some(Dollars::from_nanos(nanos))
    }

    fn cap_to_burst(&self, amount: u64, is_money: bool) -> u64 {
        let limit = &self.rule.limit;
        let burst = |quota: Quota| {
            (!quota.is_concurrency() && quota.is_money() == is_money).then_some(quota.burst())
        };
        // Only the limiter knows of credits.
        let lowest = match &limit.registry {
            Some(registry) if registry.has_accounts() => {
                self.under_plan(self.counter()).quotas().into_iter().filter_map(burst).min()
            }
            _ => self.quotas().filter_map(burst).min(),
        };
        let of_capacity = limit.capacity.and_then(|it| it.quota()).and_then(burst);
        let capped = lowest.into_iter().chain(of_capacity).fold(amount, u64::min);
        capped.max(self.endpoint().runs_model().into())
    }

    /// The least to charge if the response does not report its cost.
    pub fn cost_if_unread(&self) -> u64 {
        let Some(call) = &self.model else { return self.cost() };
        self.cap_to_burst(call.estimate.total, false).max(call.estimate.prompt)
    }

    /// Lowers the guessed part of the estimate to what the key has left.
    pub(super) async fn lower_estimate(&mut self) {
        let Some(call) = &self.model else { return };
        let firm = self.cap_to_burst(call.estimate.firm, false);
        let firm_price = self.cap_to_burst(call.price_of(call.estimate.firm), true);
        if firm >= self.cost() && self.price().is_none_or(|price| firm_price >= price.nanos()) {
            return;
        }
        let decision = self.charge().cost(0).peek().await;
        let ceiling = |firm: u64, is_money: bool| {
            let all = decision.quotas().iter().map(|status| (status.quota(), status.used()));
            let rates =
                all.filter(|(quota, _)| !quota.is_concurrency() && quota.is_money() == is_money);
            let left = rates.map(|(quota, used)| quota.burst().saturating_sub(used)).min();
            // Delayed requests would all pass together if each reserved next to nothing.
            let left = left.filter(|left| *left >= firm || self.rule.limit.max_delay.is_none());
            left.map_or(u64::MAX, |left| left.max(firm))
        };
        let ceilings = (ceiling(firm, false), ceiling(firm_price, true));
        if let Some(call) = &mut self.model {
            (call.ceiling, call.price_ceiling) = ceilings;
        }
    }
}
