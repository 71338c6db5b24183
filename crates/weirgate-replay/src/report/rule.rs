//! The report on a rule that has a limit, and on other limits in its place.

use std::sync::atomic::Ordering::Relaxed;

use serde::Serialize;
use weirgate::Quota;
use weirgate_rules::rules::{LimitingRule, rate_text};
use weirgate_rules::text::{count, number};
use weirgate_rules::top::highest;

use super::clients::Refused;
use crate::gauge::Gauge;
use crate::other_limits::{self, Candidate, MAX_RULES};
use crate::simulation::Simulation;
use crate::span::Span;
use crate::tally::Tally;
use crate::timeline::Axis;

#[derive(Serialize)]
pub struct RuleReport {
    pub name: String,
    pub description: String,
    pub shadow: bool,
    pub requests: u64,
    /// For a shadow rule, what it would have refused.
    pub refused: u64,
    /// How many bans the rule would have started.
    pub bans: u64,
    /// How many of the refused requests had a banned key.
    pub banned: u64,
    /// How many requests would have waited for the rule's capacity.
    pub delayed: u64,
    /// How many of the refused requests it would have shed.
    pub shed: u64,
    pub clients: u64,
    /// The quotas whose periods are longer than the log.
    pub unjudged: Vec<String>,
    #[serde(flatten)]
    pub whom: Refused,
    pub peaks: Vec<Peaks>,
    /// Whether the log is long enough for any of its quotas.
    #[serde(skip)]
    pub judges_any: bool,
    /// One for each client, the highest first. Empty for a rule with only a capacity.
    #[serde(skip)]
    pub loads: Vec<Load>,
}

#[derive(Clone, Copy)]
pub struct Load {
    /// The most that a client asked for, as a share of its own limit.
    pub share: f32,
    pub is_refused: bool,
}

/// The most that each client without a tier asked for within one period of a quota.
#[derive(Serialize)]
pub struct Peaks {
    pub quota: String,
    pub limit: u64,
    pub period: String,
    pub median: u64,
    pub p99: u64,
    pub highest: u64,
    /// The quota's own limit and others, lowest first.
    pub candidates: Vec<Candidate>,
    #[serde(skip)]
    pub of: Quota,
}

/// A report for each rule that requests can match. `warnings` gets one if other limits were not all tried.
pub fn all(
    simulation: &mut Simulation,
    axis: Axis,
    span: Span,
    warnings: &mut Vec<String>,
) -> Vec<RuleReport> {
    let Simulation { rules, totals, bounds, .. } = &*simulation;
    let sheds = totals.tallies.iter().any(|tally| tally.capacity.shed > 0);
    let report = |(rule, tally): (&_, &Tally)| {
        let total = (!sheds).then_some(totals.refused + tally.refused_only_in_shadow);
        RuleReport::new(rule, tally, Refused::new(&tally.traffic, axis, bounds.listed), span, total)
    };
    let mut reports =
        Vec::from_iter(rules.limiting.iter().map(|rule| &**rule).zip(&totals.tallies).map(report));
    warnings.extend(try_other_limits(simulation, &mut reports, span));
    let all = reports.into_iter().zip(&simulation.rules.limiting);
    all.filter(|(_, rule)| !rule.limit.is_custom()).map(|(report, _)| report).collect()
}

fn try_other_limits(
    simulation: &mut Simulation,
    reports: &mut [RuleReport],
    span: Span,
) -> Option<String> {
    let trace = simulation.totals.trace.take()?;
    let Simulation { rules, totals, settings, .. } = simulation;
    let busy = reports
        .iter()
        .map(|report| report.requests)
        .enumerate()
        .filter(|&(rule, requests)| requests > 0 && totals.tallies[rule].capacity.shed == 0);
    let is_cut = busy.clone().count() > MAX_RULES;
    let mut candidates = Vec::new();
    for (rule, _) in highest(busy, MAX_RULES) {
        let own = &rules.limiting[rule].limit;
        for (quota, peaks) in
            reports[rule].peaks.iter().enumerate().filter(|(_, it)| span.can_judge(&it.of))
        {
            let mut limits = other_limits::worth_trying(peaks.limit, peaks.highest);
            limits.retain(|&limit| other_limits::with_limit(own, quota, limit).is_some());
            candidates.extend(limits.into_iter().map(|limit| Candidate::new(rule, quota, limit)));
        }
    }
    let played = other_limits::replay(
        &mut candidates,
        trace,
        rules,
        &totals.tallies,
        totals.refused,
        settings.max_keys,
    );
    if let Err(error) = played {
        return Some(format!("no other limits were tried, since a temporary file failed: {error}"));
    }
    for candidate in candidates {
        reports[candidate.rule].peaks[candidate.quota].insert(candidate);
    }
    is_cut.then(|| format!("other limits were tried only for the {MAX_RULES} busiest rules"))
}

impl RuleReport {
    /// `total_refused` is what all rules refuse together, with this one enforced.
    fn new(
        rule: &LimitingRule,
        tally: &Tally,
        whom: Refused,
        span: Span,
        total_refused: Option<u64>,
    ) -> Self {
        let (traffic, limit) = (&tally.traffic, &rule.limit);
        let peaks = tally.gauges.iter().enumerate().filter_map(|(at, gauge)| {
            let mut peaks = Peaks::new(gauge.quota, gauge, tally)?;
            let own = Candidate::new(rule.at, at, gauge.quota.limit());
            peaks.insert(Candidate {
                clients: whom.clients_affected,
                refused: traffic.refused,
                total_refused,
                ..own
            });
            Some(peaks)
        });
        let mut unjudged = Vec::new();
        for quota in limit.rates().filter(|quota| traffic.requests > 0 && !span.can_judge(quota)) {
            // Tiers often differ only in their limits.
            if unjudged.iter().all(|known| !quota.shares_counter(known)) {
                unjudged.push(quota);
            }
        }
        let measured =
            traffic.clients.iter().filter(|_| limit.all_quotas().any(|it| !it.is_unlimited()));
        Self {
            name: rule.limiter.name().into(),
            description: format!("{}: {limit}", rule.scope()),
            shadow: limit.shadow,
            requests: traffic.requests,
            refused: traffic.refused,
            bans: tally.bans.load(Relaxed),
            banned: tally.banned,
            delayed: tally.capacity.delayed,
            shed: tally.capacity.shed,
            clients: traffic.clients.len() as u64,
            unjudged: unjudged.into_iter().map(rate_text).collect(),
            peaks: peaks.collect(),
            whom,
            judges_any: traffic.requests > 0 && limit.rates().any(|quota| span.can_judge(&quota)),
            loads: Load::sorted(
                measured.map(|it| Load { share: it.load, is_refused: it.refused > 0 }),
            ),
        }
    }

    pub fn verb(&self) -> &'static str {
        if self.shadow { "would be refused" } else { "refused" }
    }

    /// What the rule did, in a sentence without its full stop.
    pub fn outcome(&self) -> String {
        let Self { requests, refused, clients, .. } = *self;
        let [requests, clients] =
            [(requests, "request"), (clients, "client")].map(|(n, noun)| count(n, noun));
        if refused == 0 && !self.judges_any && !self.unjudged.is_empty() {
            return format!("{requests} from {clients}; the log is too short to judge this rule");
        }
        let verb = self.verb();
        format!(
            "{requests}, {} {verb}, {} of {clients} affected",
            number(refused),
            number(self.whom.clients_affected)
        )
    }
}

impl Load {
    pub fn sorted(loads: impl Iterator<Item = Self>) -> Vec<Self> {
        let mut all = Vec::from_iter(loads);
        all.sort_unstable_by(|a, b| {
            b.is_refused.cmp(&a.is_refused).then(b.share.total_cmp(&a.share))
        });
        all
    }
}

impl Peaks {
    /// `None` if every client has had a tier.
    pub fn new(quota: Quota, gauge: &Gauge, tally: &Tally) -> Option<Self> {
        let clients = tally
            .traffic
            .clients
            .iter()
            .enumerate()
            .map(|(client, stats)| (gauge.peak(client), stats));
        let mut all = Vec::from_iter(
            clients.filter(|(peak, stats)| *peak > 0 || !stats.has_had_tier).map(|it| it.0),
        );
        all.sort_unstable();
        let percentile =
            |percent: usize| all.get((all.len() * percent).div_ceil(100).checked_sub(1)?).copied();
        let text = rate_text(quota);
        Some(Self {
            period: text.split_once('/').map_or("total", |it| it.1).into(),
            quota: text,
            limit: quota.limit(),
            median: percentile(50)?,
            p99: percentile(99)?,
            highest: percentile(100)?,
            candidates: Vec::new(),
            of: quota,
        })
    }

    pub fn insert(&mut self, candidate: Candidate) {
        let at = self.candidates.partition_point(|other| other.limit < candidate.limit);
        self.candidates.insert(at, candidate);
    }

    /// Such as `median 3, 99th percentile 30, highest 30`.
    pub fn figures(&self) -> String {
        let amount = |units| {
            if self.of.is_money() { self.of.amount(units).to_string() } else { number(units) }
        };
        format!(
            "median {}, 99th percentile {}, highest {}",
            amount(self.median),
            amount(self.p99),
            amount(self.highest)
        )
    }

    /// Whether the totals of all rules are known, and are worth showing since there are several.
    pub fn has_totals(&self, has_several_rules: bool) -> bool {
        has_several_rules && self.candidates.iter().all(|it| it.total_refused.is_some())
    }

    /// The quota with the candidate's limit, and without its zone or billing day.
    pub fn text_of(&self, candidate: &Candidate) -> String {
        let text =
            self.of.with_limit(candidate.limit).map_or_else(|_| self.quota.clone(), rate_text);
        text.split(' ').next().unwrap_or_default().into()
    }
}
