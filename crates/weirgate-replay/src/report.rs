//! What a replay found, in the form that `--json` prints.

use std::cmp::Reverse;
use std::sync::atomic::Ordering::Relaxed;

use serde::Serialize;
use weirgate::Quota;
use weirgate_rules::rules::LimitingRule;
use weirgate_rules::text::{moment, printable};
use weirgate_rules::top::highest;

use super::client_stats::ClientStats;
use super::log::{Disorder, Format, ParseStats, SkippedLine};
use super::other_limits::{self, Candidate, MAX_RULES};
use super::refusals::RefusedClient;
use super::simulation::Simulation;
use super::tally::Tally;
use super::timeline::{Axis, Timeline};
use super::warnings;

const TOP_PATHS: usize = 5;

#[derive(Serialize)]
pub struct Report {
    /// The most frequent first.
    pub formats: Vec<Format>,
    pub requests: u64,
    pub allowed: u64,
    pub refused: u64,
    pub exempt: u64,
    /// How many of the refused requests a rule denies outright.
    pub denied: u64,
    pub clients: u64,
    /// Requests whose request line is garbage.
    pub without_path: u64,
    pub skipped_lines: u64,
    pub late_lines: u64,
    pub evictions: u64,
    pub from: String,
    pub to: String,
    pub warnings: Vec<String>,
    pub skipped_examples: Vec<SkippedLine>,
    pub rules: Vec<RuleReport>,
    pub denials: Vec<Denial>,
    pub exemptions: Vec<Exemption>,
    pub timeline: Timeline,
}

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
    pub clients_affected: u64,
    pub top_clients: Vec<TopClient>,
    pub top_paths: Vec<TopPath>,
    pub peaks: Vec<Peaks>,
    pub timeline: Timeline,
}

#[derive(Serialize)]
pub struct Denial {
    pub name: String,
    pub description: String,
    pub denied: u64,
}

#[derive(Serialize)]
pub struct Exemption {
    pub name: String,
    pub description: String,
    pub exempt: u64,
}

#[derive(Serialize)]
pub struct TopClient {
    pub client: String,
    pub requests: u64,
    pub refused: u64,
    pub first_refused: String,
    pub last_refused: String,
    /// The paths of the client's refused requests.
    pub paths: Vec<TopPath>,
    /// The user agents of those requests, the most frequent first.
    pub user_agents: Vec<String>,
}

#[derive(Serialize)]
pub struct TopPath {
    pub path: String,
    pub refused: u64,
}

/// The most that each client asked for within one period of a quota.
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
    /// Every client's peak, lowest first.
    #[serde(skip)]
    pub all: Vec<u64>,
}

/// One rule's row in the summary table.
pub struct Summary<'a> {
    pub name: &'a str,
    pub kind: &'static str,
    pub requests: u64,
    pub refused: u64,
    /// How many clients were refused. `None` for a rule without a limit.
    pub clients: Option<u64>,
}

impl Report {
    pub fn new(mut simulation: Simulation, parse_stats: ParseStats, disorder: &Disorder) -> Self {
        let axis = simulation.totals.over_time.axis();
        let timeline = simulation.totals.over_time.along(axis);
        let off_the_charts = simulation.totals.requests - timeline.requests();
        let mut warnings = warnings::of(&simulation, &parse_stats, disorder, off_the_charts);
        let clients = std::mem::take(&mut simulation.totals.senders).len() as u64;
        simulation.close();

        let Simulation { rules, totals, bounds, .. } = &simulation;
        let report = |(rule, tally): (&_, _)| RuleReport::new(rule, tally, axis, bounds.listed);
        let mut reports: Vec<_> =
            rules.limiting.iter().map(|rule| &**rule).zip(&totals.tallies).map(report).collect();
        warnings.extend(try_other_limits(&mut simulation, &mut reports));

        let Simulation { rules, totals, log_quality, .. } = &simulation;
        let denials = rules.denials.rules.iter().map(|rule| Denial {
            name: rule.name.clone(),
            description: rule.scope(),
            denied: totals.denied.get(&rule.name).copied().unwrap_or(0),
        });
        let exemptions = rules.exemptions.rules.iter().map(|rule| Exemption {
            name: rule.name.clone(),
            description: rule.scope(),
            exempt: totals.exempt.get(&rule.name).copied().unwrap_or(0),
        });
        let for_requests = reports.into_iter().zip(&rules.limiting);
        let for_requests = for_requests.filter(|(_, rule)| !rule.limit.is_custom());
        let (first, last) = totals.first_and_last.unwrap_or_default();
        let mut formats = parse_stats.formats;
        formats.sort_by_key(|format| Reverse(format.lines));
        Self {
            formats,
            requests: totals.requests,
            allowed: totals.requests - totals.refused,
            refused: totals.refused,
            exempt: totals.exempt.values().sum(),
            denied: totals.denied.values().sum(),
            clients,
            without_path: log_quality.without_path,
            skipped_lines: parse_stats.skipped,
            late_lines: disorder.late_lines,
            evictions: simulation.evictions(),
            from: moment(first).to_string(),
            to: moment(last).to_string(),
            warnings,
            skipped_examples: parse_stats.skipped_examples,
            rules: for_requests.map(|(report, _)| report).collect(),
            denials: denials.collect(),
            exemptions: exemptions.collect(),
            timeline,
        }
    }

    /// One row for each rule, in the order in which rules are evaluated.
    pub fn summary(&self) -> Vec<Summary<'_>> {
        let without_limit = |name, kind, requests, refused| Summary {
            name,
            kind,
            requests,
            refused,
            clients: None,
        };
        let exempting =
            self.exemptions.iter().map(|rule| without_limit(&rule.name, "exempts", rule.exempt, 0));
        let denying = self
            .denials
            .iter()
            .map(|rule| without_limit(&rule.name, "denies", rule.denied, rule.denied));
        let limiting = self.rules.iter().map(|rule| Summary {
            name: &rule.name,
            kind: if rule.shadow { "shadow" } else { "limits" },
            requests: rule.requests,
            refused: rule.refused,
            clients: Some(rule.clients_affected),
        });
        exempting.chain(denying).chain(limiting).collect()
    }
}

/// Adds the results of other limits to `reports`, which has one report for each rule. Returns a
/// warning if some were not tried.
fn try_other_limits(simulation: &mut Simulation, reports: &mut [RuleReport]) -> Option<String> {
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
        for (quota, peaks) in reports[rule].peaks.iter().enumerate() {
            let limits = other_limits::worth_trying(peaks.median, peaks.highest).filter(|&limit| {
                limit != own.quotas[quota].limit()
                    && other_limits::with_limit(own, quota, limit).is_some()
            });
            candidates.extend(limits.map(|limit| Candidate {
                limit,
                clients: 0,
                refused: 0,
                rule,
                quota,
            }));
        }
    }
    let played =
        other_limits::replay(&mut candidates, trace, rules, &totals.tallies, settings.max_keys);
    if let Err(error) = played {
        return Some(format!("no other limits were tried, since a temporary file failed: {error}"));
    }
    for candidate in candidates {
        let known = &mut reports[candidate.rule].peaks[candidate.quota].candidates;
        known.insert(known.partition_point(|other| other.limit < candidate.limit), candidate);
    }
    is_cut.then(|| format!("other limits were tried only for the {MAX_RULES} busiest rules"))
}

impl RuleReport {
    fn new(rule: &LimitingRule, tally: &Tally, axis: Axis, listed: usize) -> Self {
        let clients_affected =
            tally.clients.iter().filter(|client| client.refused > 0).count() as u64;
        let peaks = rule
            .limit
            .quotas
            .iter()
            .enumerate()
            .filter(|_| tally.requests > 0 && rule.limit.has_quotas())
            .map(|(at, quota)| {
                let own = Candidate {
                    limit: quota.limit(),
                    clients: clients_affected,
                    refused: tally.refused,
                    rule: rule.at,
                    quota: at,
                };
                Peaks::new(quota, tally.gauges[at].peaks.clone(), own)
            });
        let top_paths = highest(tally.refused_paths.counts(), TOP_PATHS).into_iter();
        Self {
            name: rule.limiter.name().into(),
            description: format!("{}: {}", rule.scope(), rule.limit),
            shadow: rule.limit.shadow,
            requests: tally.requests,
            refused: tally.refused,
            bans: tally.bans.load(Relaxed),
            banned: tally.banned,
            delayed: tally.capacity.delayed,
            shed: tally.capacity.shed,
            clients: tally.clients.len() as u64,
            clients_affected,
            top_clients: tally
                .refusals
                .top(listed, &tally.clients)
                .into_iter()
                .map(TopClient::new)
                .collect(),
            top_paths: top_paths.map(|(path, refused)| TopPath::new((path, refused))).collect(),
            peaks: peaks.collect(),
            timeline: tally.over_time.along(axis),
        }
    }
}

impl TopClient {
    fn new((stats, details): (ClientStats, &RefusedClient)) -> Self {
        Self {
            client: details.client.clone(),
            requests: stats.requests,
            refused: stats.refused,
            first_refused: moment(stats.first_refused).to_string(),
            last_refused: moment(details.last).to_string(),
            paths: details.paths.highest().map(TopPath::new).collect(),
            user_agents: details.agents.highest().map(|(agent, _)| printable(agent)).collect(),
        }
    }

    /// Such as `2026-03-05 10:00:00 to 10:02:30 UTC`.
    pub fn when(&self) -> String {
        let plain = |time: &str| time.replace('T', " ").replace('Z', "");
        let first = plain(&self.first_refused);
        let last = plain(&self.last_refused);
        match (first.split_once(' '), last.split_once(' ')) {
            _ if first == last => format!("{first} UTC"),
            (Some((day, _)), Some((last_day, time))) if day == last_day => {
                format!("{first} to {time} UTC")
            }
            _ => format!("{first} to {last} UTC"),
        }
    }

    /// How many refusals were not on the client's first `paths` paths.
    pub fn refused_elsewhere(&self, paths: usize) -> u64 {
        self.refused - self.paths.iter().take(paths).map(|path| path.refused).sum::<u64>()
    }
}

impl TopPath {
    fn new((path, refused): (&[u8], u64)) -> Self {
        Self { path: if path.is_empty() { "(no path)".into() } else { printable(path) }, refused }
    }
}

impl Peaks {
    /// `all` must not be empty.
    fn new(quota: &Quota, mut all: Vec<u64>, own: Candidate) -> Self {
        all.sort_unstable();
        let percentile = |percent: usize| all[(all.len() * percent).div_ceil(100) - 1];
        let text = weirgate_rules::rules::rate_text(*quota);
        Self {
            period: text.split_once('/').unwrap_or_default().1.into(),
            quota: text,
            limit: quota.limit(),
            median: percentile(50),
            p99: percentile(99),
            highest: percentile(100),
            candidates: vec![own],
            all,
        }
    }
}
