//! What a charge adds to its limiter's usage record.
//!
//! A check is recorded when it is admitted, and a permit when it is settled. Neither depends on what became of
//! the counters, so the record also has what was admitted while the store was away.

use std::sync::Arc;

use super::part::{self, Details, Part};
use super::permit::Permit;
use super::quotas::Plan;
use super::recorder::Recorder;
use super::refusal::Refusal;
use super::reservation::{Phase, Settlement};
use super::settings::Settings;
use crate::store::usage::{Amounts, Client, Sum};
use crate::store::{Day, NamedQuota, Watched};
use crate::{Decision, Key, Quota, QuotaStatus, Reason};

/// A quota that refuses a key from this percentage on counts as used up. Uneven costs never fill it exactly.
pub(super) const NEARLY_ALL: u32 = 90;

/// A permit's part in the usage record.
pub(super) struct Tally {
    pub limiter: Arc<Settings>,
    pub key: Key,
    pub plan: Plan,
    pub details: Details,
    /// The day of the admission, which is also that of any correction.
    pub day: Day,
    pub reserved: Amounts,
    pub is_estimate: bool,
    /// Whether the reserved amounts are in the record already, as those of a receipt are.
    pub is_recorded: bool,
    /// Whether the key was near a threshold at its admission.
    pub is_near: bool,
    pub phase: Phase,
}

#[inline]
pub(super) fn is_wanted(parts: &[Part<'_>]) -> bool {
    parts.iter().any(|part| part.limiter.recorder.is_some())
}

#[inline]
pub(super) fn record_check(part: &Part<'_>, decision: &Decision) {
    let Some(recorder) = &part.limiter.recorder else { return };
    if decision.is_allowed() {
        Spender::of(part, recorder).add(recorder.today(), amounts(part), false);
    } else if let Some(status) = decision.quotas().iter().find(|it| {
        it.name == *part.limiter.quotas.name()
            && it.reason() == Reason::LimitReached
            && it.has_used(NEARLY_ALL)
    }) {
        return Spender::of(part, recorder).watch(true, Some(status.quota()));
    }
    if is_near(part, recorder, decision) {
        Spender::of(part, recorder).watch(false, None);
    }
}

/// Records a charge or a refund that belongs to no request of its own.
pub(super) fn record_correction(part: &Part<'_>, is_refund: bool) {
    let Some(recorder) = &part.limiter.recorder else { return };
    let spender = Spender::of(part, recorder);
    spender.add(recorder.today(), Amounts { requests: 0, ..amounts(part) }, is_refund);
    spender.watch(false, None);
}

pub(super) fn attach(parts: &[Part<'_>], acquired: &Result<Permit, Refusal>) {
    let permit = match acquired {
        Ok(permit) => permit,
        Err(refusal) => {
            return parts.iter().for_each(|part| record_check(part, refusal.decision()));
        }
    };
    for (at, part) in parts.iter().enumerate() {
        let Some(recorder) = &part.limiter.recorder else { continue };
        let tally = Tally {
            limiter: part.limiter.to_arc(),
            key: part.key,
            plan: part.plan.clone(),
            details: part.details.as_deref().cloned().unwrap_or_default(),
            day: recorder.today(),
            reserved: amounts(part),
            is_estimate: part::is_estimate(parts, at),
            is_recorded: false,
            is_near: is_near(part, recorder, permit.decision()),
            phase: Phase::Open,
        };
        permit.with_reservations(|held| held.tallies.push(tally));
    }
}

#[inline]
fn amounts(part: &Part<'_>) -> Amounts {
    Amounts { requests: 1, units: part.cost(), money: part.price().unwrap_or(0) }
}

/// Figures that are not the store's may be too low, so they count as near.
#[inline]
fn is_near(part: &Part<'_>, recorder: &Recorder, decision: &Decision) -> bool {
    let Some(percent) = recorder.record.watchlist.percent() else { return false };
    let is_near = |status: &QuotaStatus| {
        status.name == *part.limiter.quotas.name() && status.has_used(percent)
    };
    decision.is_degraded() || decision.quotas().iter().any(is_near)
}

impl Tally {
    /// Returns whether the tally was open.
    pub fn settle(&mut self, settlement: Settlement) -> bool {
        if self.phase != Phase::Open {
            return false;
        }
        let Amounts { requests, units, money } = self.reserved;
        let true_amount = |is_money| settlement.amount(is_money).filter(|_| self.is_estimate);
        let settled = match settlement {
            Settlement::Refund => Amounts::default(),
            _ => Amounts {
                requests,
                units: true_amount(false).unwrap_or(units),
                money: true_amount(true).unwrap_or(money),
            },
        };
        self.phase =
            if settlement == Settlement::Refund { Phase::Refunded } else { Phase::Settled };
        let Some(spender) = self.spender() else { return true };
        let is_changed = settled != self.reserved;
        if self.is_recorded && is_changed {
            spender.add(self.day, self.reserved, true);
        }
        if !self.is_recorded || is_changed {
            spender.add(self.day, settled, false);
        }
        if self.is_near || is_changed {
            spender.watch(is_changed, None);
        }
        true
    }

    /// `used` is the use that the permit has recorded, and not yet charged.
    pub fn finish(mut self, used: Option<u64>) {
        if !self.settle(used.map_or(Settlement::Keep, Settlement::Cost))
            && self.phase == Phase::Settled
            && let Some((units, spender)) = used.filter(|_| self.is_estimate).zip(self.spender())
        {
            spender.add(self.day, Amounts { units, ..Amounts::default() }, false);
            spender.watch(true, None);
        }
    }

    fn spender(&self) -> Option<Spender<'_>> {
        let Self { limiter, key, plan, details, .. } = self;
        Some(Spender {
            limiter,
            recorder: limiter.recorder.as_ref()?,
            key,
            plan,
            details: Some(details),
        })
    }
}

/// The key of a charge, in its limiter's record.
struct Spender<'a> {
    limiter: &'a Settings,
    recorder: &'a Recorder,
    key: &'a Key,
    plan: &'a Plan,
    details: Option<&'a Details>,
}

impl<'a> Spender<'a> {
    #[inline]
    fn of(part: &'a Part<'_>, recorder: &'a Recorder) -> Self {
        let Part { limiter, key, plan, details, .. } = part;
        Self { limiter, recorder, key, plan, details: details.as_deref() }
    }

    #[inline]
    fn add(&self, day: Day, amounts: Amounts, is_refund: bool) {
        if amounts == Amounts::default() {
            return;
        }
        let label = self.details.and_then(|details| details.label.as_ref());
        let is_named = label.is_some() || self.key.is_account() || !matches!(self.plan, Plan::None);
        let model = self.details.and_then(|details| details.model.clone());
        let client = Client { key: self.key, label, is_named };
        self.recorder.add(&client, day, Sum::new(amounts, is_refund, model));
    }

    fn watch(&self, has_estimates: bool, refused_by: Option<Quota>) {
        let (watchlist, quotas) = (&self.recorder.record.watchlist, &self.limiter.quotas);
        let new = || Watched {
            limiter: quotas.name().to_string(),
            key: *self.key,
            label: self.details.and_then(|details| details.label.clone()),
            plan: quotas.under(self.plan).iter().map(NamedQuota::quota).collect(),
            has_estimates,
            refused_by,
        };
        if watchlist.percent().is_some() {
            watchlist.add(quotas.name(), self.key, new, |watched| {
                watched.has_estimates |= has_estimates;
                watched.refused_by = refused_by.or(watched.refused_by);
            });
        }
    }
}
