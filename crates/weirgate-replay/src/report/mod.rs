//! What a replay found, in the form that `--json` prints.
//!
//! `--json` prints these fields:
//!
//! | Field | Has |
//! |---|---|
//! | `formats` | for each format, its `name`, its `lines` and an `example` |
//! | `requests`, `allowed`, `refused`, `shadow_refused`, `exempt`, `denied`, `clients`, `without_path`, `evictions` | the totals |
//! | `from`, `to`, `timeline` | the times, and the allowed and refused requests in each of the `steps`. `shadow_refused` has those that only a shadow rule would refuse. In a rule's timeline, `refused_by_others` has those that it had room for |
//! | `proposal` | null if a limit was given. Else `limit`, `rule`, `reason`, `refused`, `clients_affected` and `peaks`, or `obstacles`, each with a `code` and a `detail`. The totals are those under that limit |
//! | `proposal.busiest` | `client`, `requests`, `peaks`, `refused`, `first_refused`, `last_refused`, `paths` and `user_agents` |
//! | `warnings`, `skipped_lines`, `skipped_examples`, `late_lines` | what may make the result misleading |
//! | `exemptions`, `denials` | each `exempt` or `deny` rule, with its count. A denial also has `top_clients`, `top_paths` and `timeline` |
//! | `rules` | for each rule with a limit: its totals, `timeline` and `top_paths`. `bans` counts the bans that it started, and `banned` the requests that those refused. `delayed` and `shed` are its capacity's. `unjudged` has the quotas that are longer than the log |
//! | `rules[].top_clients` | `client`, `requests`, `refused`, `first_refused`, `last_refused`, `paths` and `user_agents` |
//! | `rules[].peaks` | for each quota: the `median`, `p99` and `highest` peak of the clients without a tier, and `candidates` with `limit`, `clients`, `refused` and `total_refused` |

mod clients;
mod headline;
mod proposal;
mod rule;

use std::cmp::Reverse;

use serde::Serialize;
use weirgate_rules::text::moment;

pub use self::clients::Refused;
pub use self::proposal::Proposal;
pub use self::rule::{Load, Peaks, RuleReport};
use super::log::{Disorder, Format, ParseStats, SkippedLine};
use super::simulation::Simulation;
use super::span::Span;
use super::timeline::Timeline;
use super::warnings;

#[derive(Serialize)]
pub struct Report {
    /// The most frequent first.
    pub formats: Vec<Format>,
    pub requests: u64,
    pub allowed: u64,
    pub refused: u64,
    /// How many of the allowed requests a shadow rule would have refused.
    pub shadow_refused: u64,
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
    /// Set if no limit was given. The totals are then those under the limit that it proposes.
    pub proposal: Option<Proposal>,
    pub rules: Vec<RuleReport>,
    pub denials: Vec<Denial>,
    pub exemptions: Vec<Exemption>,
    pub timeline: Timeline,
    #[serde(skip)]
    pub span: Span,
}

#[derive(Serialize)]
pub struct Denial {
    pub name: String,
    pub description: String,
    pub denied: u64,
    #[serde(flatten)]
    pub whom: Refused,
}

#[derive(Serialize)]
pub struct Exemption {
    pub name: String,
    pub description: String,
    pub exempt: u64,
}

/// One rule's row in the summary table.
pub struct Summary<'a> {
    pub name: &'a str,
    pub kind: &'static str,
    pub requests: u64,
    pub refused: u64,
    /// How many clients were refused. `None` for an exemption.
    pub clients: Option<u64>,
}

impl Report {
    pub fn new(mut simulation: Simulation, parse_stats: ParseStats, disorder: &Disorder) -> Self {
        let axis = simulation.totals.over_time.axis();
        let mut timeline = simulation.totals.over_time.along(axis);
        let off_the_charts = simulation.totals.requests - timeline.requests();
        let (first, last) = simulation.totals.first_and_last.unwrap_or_default();
        // The axis leaves out a line with a wrong date.
        let span = Span { seconds: (last - first + 1).min(axis.seconds()) };
        let mut warnings = warnings::of(&simulation, &parse_stats, disorder, off_the_charts);
        let clients = std::mem::take(&mut simulation.totals.senders).len() as u64;
        simulation.close();

        let (mut rules, mut proposal) = (Vec::new(), None);
        if let Some(survey) = simulation.totals.survey.take() {
            proposal = Some(Proposal::new(&mut simulation, &survey, span, &mut warnings));
        } else {
            rules = rule::all(&mut simulation, axis, span, &mut warnings);
        }
        let mut refused = simulation.totals.refused;
        if let Some(proposal) = &proposal {
            refused += proposal.refused;
            timeline.refuse(&proposal.over_time.along(axis));
        }

        let Simulation { totals, log_quality, bounds, .. } = &simulation;
        let denials = simulation.rules.denials.rules.iter().map(|rule| Denial {
            name: rule.name.clone(),
            description: rule.scope(),
            denied: totals.denied[&rule.name].refused,
            whom: Refused::new(&totals.denied[&rule.name], axis, bounds.listed),
        });
        let exemptions = simulation.rules.exemptions.rules.iter().map(|rule| Exemption {
            name: rule.name.clone(),
            description: rule.scope(),
            exempt: totals.exempt.get(&rule.name).copied().unwrap_or(0),
        });
        let mut formats = parse_stats.formats;
        formats.sort_by_key(|format| Reverse(format.lines));
        Self {
            formats,
            requests: totals.requests,
            allowed: totals.requests - refused,
            refused,
            shadow_refused: totals.shadow_refused,
            exempt: totals.exempt.values().sum(),
            denied: totals.denied.values().map(|traffic| traffic.refused).sum(),
            clients,
            without_path: log_quality.without_path,
            skipped_lines: parse_stats.skipped,
            late_lines: disorder.late_lines,
            evictions: simulation.evictions(),
            from: moment(first).to_string(),
            to: moment(last).to_string(),
            warnings,
            skipped_examples: parse_stats.skipped_examples,
            proposal,
            rules,
            denials: denials.collect(),
            exemptions: exemptions.collect(),
            timeline,
            span,
        }
    }

    /// Cuts each list of clients to `len`.
    pub fn truncate(&mut self, len: usize) {
        let denials = self.denials.iter_mut().map(|rule| &mut rule.whom);
        let all = self.rules.iter_mut().map(|rule| &mut rule.whom).chain(denials);
        all.for_each(|whom| whom.top_clients.truncate(len));
        self.proposal.iter_mut().for_each(|proposal| proposal.busiest.truncate(len));
    }

    /// One row for each rule, in the order in which rules are evaluated.
    pub fn summary(&self) -> Vec<Summary<'_>> {
        let exempting = self.exemptions.iter().map(|rule| Summary {
            name: &rule.name,
            kind: "exempts",
            requests: rule.exempt,
            refused: 0,
            clients: None,
        });
        let denying = self.denials.iter().map(|rule| Summary {
            name: &rule.name,
            kind: "denies",
            requests: rule.denied,
            refused: rule.denied,
            clients: Some(rule.whom.clients_affected),
        });
        let limiting = self.rules.iter().map(|rule| Summary {
            name: &rule.name,
            kind: if rule.shadow { "shadow" } else { "limits" },
            requests: rule.requests,
            refused: rule.refused,
            clients: Some(rule.whom.clients_affected),
        });
        exempting.chain(denying).chain(limiting).collect()
    }
}
