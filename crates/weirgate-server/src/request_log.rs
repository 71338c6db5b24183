//! Telling the metrics, the log and the access log what the rules made of a request.

use std::time::Duration;

use http::StatusCode;
use weirgate::{Decision, Permit, QuotaStatus, Reason};
use weirgate_rules::engine::{Evaluation, Live, Rejected, RequestHead, RequestLine};
use weirgate_rules::rules::{Match, Matches};

use super::access_line::{AccessLine, Outcome, Summary};
use super::context::RequestContext;
use super::gateway::Gateway;

pub struct RequestLog<'a> {
    pub gateway: &'a Gateway,
    pub live: &'a Live,
    pub head: &'a RequestHead<'a>,
    pub context: &'a RequestContext<'a>,
}

impl RequestLog<'_> {
    /// `None` without an access log.
    #[inline]
    pub fn access_line(&self) -> Option<AccessLine> {
        let log = self.gateway.access_log.clone()?;
        let RequestHead { parts, peer, .. } = *self.head;
        let client = self.live.settings.clients.address(peer, parts);
        Some(AccessLine::new(self.summary(), client, parts, log))
    }

    #[inline]
    pub fn admitted(&self, evaluation: &mut Evaluation<'_>, permit: &Permit) {
        self.gateway.metrics.note_clients(&evaluation.matches.0);
        self.context.with_line(|line| {
            let rules = evaluation
                .matches
                .0
                .iter()
                .map(|found| found.rule.limiter.name().to_owned())
                .collect();
            line.note_admission(rules, evaluation.follow_charge());
        });
        if self.live.rules.has_shadows || evaluation.delay.is_some() {
            self.decided(evaluation, permit.decision());
            let would_delay =
                |it: &&Match<'_>| permit.shadow_delay() == Some(it.rule.limiter.name());
            if let Some(found) = evaluation.matches.0.iter().find(would_delay) {
                self.note(Outcome::ShadowDelayed, found);
            }
        }
    }

    pub fn rejected(&self, evaluation: &Evaluation<'_>, rejected: &Rejected<'_>) {
        if let Some(decision) = rejected.decision() {
            self.gateway.metrics.note_clients(&evaluation.matches.0);
            self.decided(evaluation, decision);
        }
        if let Rejected::Denied(rule) = rejected {
            let client = self.head.client(self.live).key;
            self.gateway.metrics.denied(&rule.name, &client, || self.summary());
            self.context.with_line(|line| line.note(Outcome::Denied, Some(&rule.name), None));
        }
        let status = rejected.status();
        let is_shed = rejected.decision().is_some_and(|decision| decision.reason().is_shed());
        if status == StatusCode::TOO_MANY_REQUESTS || is_shed {
            self.context.count_refusal();
        }
        self.context.note_true_status(status);
        let outcome =
            if status.is_server_error() { Outcome::Unavailable } else { Outcome::Invalid };
        self.context.with_line(|line| line.note(outcome, None, None));
    }

    /// Logs any delay, and the rules that refused or would have.
    fn decided(&self, evaluation: &Evaluation<'_>, decision: &Decision) {
        if let Some(delay) = evaluation.delay {
            self.delayed(delay, &evaluation.matches, decision);
        }
        for (found, status) in evaluation.matches.over_limit(decision) {
            self.gateway.metrics.log_refusal(found, status, || Some(self.summary()));
            let outcome = match status.reason() {
                _ if status.is_shadow() => Outcome::ShadowRefused,
                _ if decision.reason().is_shed() => Outcome::Shed,
                Reason::Banned => Outcome::Banned,
                _ => Outcome::Refused,
            };
            self.note(outcome, found);
        }
    }

    /// Of the rules that can delay, the one that has done so has just been used up again.
    fn delayed(&self, delay: Duration, matches: &Matches<'_>, decision: &Decision) {
        self.gateway.metrics.delays.observe(delay.as_secs_f64());
        self.context.with_line(|line| line.note_delay(delay));
        let all = matches.0.iter().zip(decision.charges());
        let delaying =
            all.filter(|(found, _)| found.rule.limit.may_wait() && !found.rule.limit.shadow);
        let fullest = delaying.min_by_key(|(found, status)| {
            let left = status.map_or(u64::MAX, QuotaStatus::remaining) / found.cost().max(1);
            if found.rule.limit.capacity.is_some() { left.min(1) } else { left }
        });
        if let Some((found, _)) = fullest {
            self.note(Outcome::Delayed, found);
        }
    }

    fn note(&self, outcome: Outcome, found: &Match<'_>) {
        let Match { rule, .. } = found;
        let key = || rule.limit.show(&found.counter());
        self.context.with_line(|line| line.note(outcome, Some(rule.limiter.name()), Some(key())));
    }

    fn summary(&self) -> Summary {
        let RequestLine { method, host, ref target } = self.head.line;
        let mut summary = Summary::new(method, host, target.shown_path(), self.head.parts);
        self.context.with_line(|line| summary.request_id.clone_from(&line.request.request_id));
        summary
    }
}
