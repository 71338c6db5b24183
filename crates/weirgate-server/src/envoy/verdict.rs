//! Charging a request's descriptors.
//!
//! 1. Refunds, and descriptors with a `hits_addend` of their own, count whatever the outcome is.
//! 2. The ordinary descriptors are charged all or not at all.
//! 3. Each descriptor in quota mode is charged if it is within its limit. If none is, step 2 is refunded.
//!
//! Once the request is refused, the rest are only read.

use std::time::Duration;

use futures_util::future::join_all;
use smallvec::SmallVec;
use weirgate::charge::Joined;
use weirgate::{Charge, Decision, Permit, QuotaStatus, Reason, Refusal};
use weirgate_rules::descriptors::message::{Descriptor, Request};
use weirgate_rules::descriptors::{Domain, Target, targets};
use weirgate_rules::engine::Live;

use crate::gateway::Gateway;
use crate::metrics::{Metrics, Unmatched};

pub struct Verdict<'a> {
    /// One for each descriptor.
    pub statuses: Vec<DescriptorStatus<'a>>,
    is_shadow_mode: bool,
    metrics: &'a Metrics,
}

pub struct DescriptorStatus<'a> {
    pub target: Target<'a>,
    /// `None` if nothing is known of its counter.
    pub quota_status: Option<QuotaStatus>,
    pub is_over: bool,
    /// The time until the descriptor would pass. `Duration::MAX` if it never will.
    pub wait: Duration,
    pub is_quota: bool,
    step: Step,
    cost: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Step {
    None,
    Refund,
    Spend,
    Together,
    Apart,
}

/// The wait to report when the store has failed or is overloaded.
const SHORT_WAIT: Duration = Duration::from_secs(1);

/// Indices into a request's descriptors.
type Indices = SmallVec<[usize; 4]>;

impl<'a> Verdict<'a> {
    pub fn new(request: &Request, gateway: &'a Gateway, live: &'a Live) -> Self {
        let metrics = &*gateway.metrics;
        let settings = live.settings.envoy;
        let domain = live.domains.as_ref().and_then(|domains| domains.get(&request.domain));
        let targets = match domain {
            Some(domain) => {
                targets(&request.descriptors, domain, &live.rules, &live.settings.clients)
            }
            None => request.descriptors.iter().map(|_| Target::default()).collect(),
        };
        if let Some((cause, descriptor)) = unmatched(request, domain, &targets) {
            metrics.unlimited_calls.unmatched(cause, &request.domain, descriptor);
        }
        let status = |(mut target, descriptor): (Target<'a>, &Descriptor)| {
            gateway.engine.apply_overrides(target.found.as_mut_slice(), &live.rules);
            let is_quota = target.found.is_some()
                && (settings.quota_mode || target.rate_limit.is_some_and(|limit| limit.is_quota));
            let step = match descriptor {
                _ if target.found.is_none() => Step::None,
                Descriptor { is_negative_hits: true, .. } => Step::Refund,
                Descriptor { hits_addend: Some(_), .. } => Step::Spend,
                _ if is_quota => Step::Apart,
                _ => Step::Together,
            };
            let cost = request.cost_of(descriptor);
            DescriptorStatus {
                target,
                quota_status: None,
                is_over: false,
                wait: Duration::ZERO,
                is_quota,
                step,
                cost,
            }
        };
        Self {
            statuses: targets.into_iter().zip(&request.descriptors).map(status).collect(),
            is_shadow_mode: settings.shadow_mode,
            metrics,
        }
    }

    pub async fn decide(&mut self) {
        if self.statuses.iter().all(|status| matches!(status.step, Step::None | Step::Together)) {
            if let Some((indices, charge)) = self.joined(Step::Together) {
                self.record(&indices, &charge.check().await);
            }
        } else {
            // The box keeps its size out of the usual call's future.
            Box::pin(self.decide_in_steps()).await;
            if self.is_refusal() && self.statuses.iter().any(DescriptorStatus::has_spent) {
                Box::pin(self.extend_waits_after_spending()).await;
            }
        }
    }

    async fn decide_in_steps(&mut self) {
        let refund = self.joined(Step::Refund).map(|(indices, charge)| (indices, charge.refund()));
        let spending = self.joined(Step::Spend).map(|(indices, charge)| (indices, charge.spend()));
        if let Some((indices, pending)) = refund {
            self.set_statuses(&indices, &pending.await);
        }
        if let Some((indices, pending)) = spending {
            self.record(&indices, &pending.await);
        }

        let mut permit = None;
        if self.is_refusal() {
            self.read(Step::Together).await;
        } else if let Some((indices, charge)) = self.joined(Step::Together) {
            let acquired = charge.acquire().await;
            self.record(
                &indices,
                acquired.as_ref().map_or_else(Refusal::decision, Permit::decision),
            );
            permit = acquired.ok();
        }

        if self.is_refusal() {
            return self.read(Step::Apart).await;
        }
        let (indices, checks): (Indices, Vec<_>) =
            self.charges(Step::Apart).map(|(at, charge)| (at, charge.check())).unzip();
        for (at, decision) in indices.into_iter().zip(join_all(checks).await) {
            self.record(&[at], &decision);
        }
        if let Some(permit) = permit.filter(|_| self.is_refusal()) {
            _ = permit.refund().await;
            self.read(Step::Together).await;
        }
    }

    /// A refused call has still spent its `hits_addend`. A retry spends it again, so the wait must last
    /// until that fits, even for a descriptor that is not over its limit.
    async fn extend_waits_after_spending(&mut self) {
        let Some((indices, charge)) = self.joined(Step::Spend) else { return };
        for (&at, quota_status) in indices.iter().zip(charge.peek().await.charges()) {
            let status = &mut self.statuses[at];
            if status.has_spent() && status.can_refuse() {
                status.wait = status.wait.max(quota_status.map_or(Duration::ZERO, wait_of));
            }
        }
    }

    pub fn is_refusal(&self) -> bool {
        let is_over = self.statuses.iter().any(|status| status.is_over && !status.is_quota);
        !self.is_shadow_mode && (is_over || self.is_out_of_quota())
    }

    /// Whether there are descriptors in quota mode, and all are over.
    pub fn is_out_of_quota(&self) -> bool {
        let mut quotas = self.statuses.iter().filter(|status| status.is_quota).peekable();
        quotas.peek().is_some() && quotas.all(|status| status.is_over)
    }

    fn charges(&self, step: Step) -> impl Iterator<Item = (usize, Charge<'a>)> {
        let of_step =
            self.statuses.iter().enumerate().filter(move |(_, status)| status.step == step);
        of_step.filter_map(|(at, status)| Some((at, status.target.charge()?.cost(status.cost))))
    }

    fn joined(&self, step: Step) -> Option<(Indices, Charge<'a, Joined<'a>>)> {
        let mut indices = Indices::new();
        let charges = self.charges(step).map(|(at, charge)| {
            indices.push(at);
            charge
        });
        let charge = Charge::all(charges)?;
        Some((indices, charge))
    }

    async fn read(&mut self, step: Step) {
        if let Some((indices, charge)) = self.joined(step) {
            self.set_statuses(&indices, &charge.peek().await);
        }
    }

    fn set_statuses(&mut self, indices: &[usize], decision: &Decision) {
        for (&at, quota_status) in indices.iter().zip(decision.charges()) {
            let status = &mut self.statuses[at];
            let refusing = quota_status.filter(|its| status.can_refuse() && !its.has_room());
            status.is_over = refusing.is_some();
            status.wait = refusing.map_or(Duration::ZERO, wait_of);
            status.quota_status =
                quota_status.filter(|its| its.is_known() || !its.has_room()).cloned();
        }
    }

    /// Sets the statuses from a real charge, as opposed to a peek, and logs the refusals.
    fn record(&mut self, indices: &[usize], decision: &Decision) {
        self.set_statuses(indices, decision);
        let is_unavailable = !decision.is_allowed()
            && matches!(decision.reason(), Reason::StoreFailed | Reason::Overloaded);
        for &at in indices {
            let DescriptorStatus { target, quota_status, is_over, wait, .. } =
                &mut self.statuses[at];
            if is_unavailable {
                *is_over = true;
                *wait = SHORT_WAIT.max(*wait);
            }
            if let (Some(found), Some(quota_status)) = (&target.found, quota_status)
                && !quota_status.has_room()
            {
                self.metrics.log_refusal(found, quota_status, || None);
            }
        }
    }
}

impl DescriptorStatus<'_> {
    fn has_spent(&self) -> bool {
        self.step == Step::Spend && self.cost > 0
    }

    fn can_refuse(&self) -> bool {
        self.step != Step::Refund && !self.target.rate_limit.is_some_and(|limit| limit.is_shadow)
    }
}

fn wait_of(quota_status: &QuotaStatus) -> Duration {
    match quota_status.retry_after() {
        Some(wait) => wait,
        None if quota_status.has_room() => Duration::ZERO,
        None => Duration::MAX,
    }
}

/// Finds a likely mistake in the configuration, and the descriptor to log for it.
fn unmatched<'a>(
    request: &'a Request,
    domain: Option<&Domain>,
    targets: &[Target<'_>],
) -> Option<(Unmatched, Option<&'a Descriptor>)> {
    let Some(domain) = domain else { return Some((Unmatched::Domain, None)) };
    let is_matched = |target: &Target<'_>| target.found.is_some() || target.is_known;
    if !targets.iter().any(is_matched) {
        return Some((Unmatched::Descriptors, request.descriptors.first()));
    }
    let mut others = request.descriptors.iter().zip(targets).filter(|(_, its)| !is_matched(its));
    let (stray, _) =
        others.find(|(descriptor, _)| domain.top.has_unknown_key(&descriptor.entries))?;
    Some((Unmatched::Key, Some(stray)))
}
