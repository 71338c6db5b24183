//! The report of a replay without a limit: the busiest clients, a limit, and whom it would refuse.

use serde::Serialize;
use weirgate::{Limiter, Quota};
use weirgate_rules::rules::{Action, Conditions, Limit, Part, Rule, Rules, rate_text};
use weirgate_rules::text::{count, number, share};

use super::clients::BusyClient;
use super::rule::{Load, Peaks};
use crate::other_limits::{self, Candidate, Hits};
use crate::proposal::{self, Choice, Obstacle};
use crate::simulation::Simulation;
use crate::span::Span;
use crate::survey::{Survey, busyness};
use crate::timeline::Counts;

#[derive(Default, Serialize)]
pub struct Proposal {
    /// The quotas. It is empty if there are `obstacles`.
    pub limit: Vec<String>,
    /// The lines for a rules file.
    pub rule: Option<String>,
    pub obstacles: Vec<Obstacle>,
    /// What the limit is based on.
    pub reason: Option<String>,
    pub requests: u64,
    pub refused: u64,
    pub clients: u64,
    pub clients_affected: u64,
    /// Those that the limit refuses come first.
    pub busiest: Vec<BusyClient>,
    /// Those in a minute, with other limits for it.
    pub peaks: Option<Peaks>,
    #[serde(skip)]
    pub over_time: Counts,
    #[serde(skip)]
    pub loads: Vec<Load>,
}

impl Proposal {
    pub fn new(
        simulation: &mut Simulation,
        survey: &Survey,
        span: Span,
        warnings: &mut Vec<String>,
    ) -> Self {
        let tally = &simulation.totals.tallies[0];
        let mut this = Self {
            obstacles: proposal::obstacles(simulation, survey, tally, span),
            requests: tally.traffic.requests,
            clients: tally.traffic.clients.len() as u64,
            ..Self::default()
        };
        let mut hits = Hits::default();
        if this.obstacles.is_empty() {
            warnings.extend(proposal::crowd_warning(tally));
            let choices = proposal::choose(tally, span);
            match this.try_out(&choices, simulation) {
                Ok(found) => hits = found,
                Err(error) => {
                    let detail = format!("a temporary file failed: {error}");
                    this.obstacles.push(Obstacle { code: "no_temporary_file", detail });
                }
            }
        }
        if this.rule.is_some() && !span.can_judge(&Quota::per_day(1)) {
            warnings
                .push(format!("the log covers {span}, so it may lack the busiest time of the day"));
        }

        let tally = &simulation.totals.tallies[0];
        let hit = |client| hits.by_client.get(&client).copied();
        let rank = |client| (hit(client).map(|it| it.0), busyness(tally, client));
        let busy = |(client, details)| {
            let peaks = [0, 1].map(|at| tally.gauges[at].peak(client));
            BusyClient::new(&tally.traffic.clients[client], details, peaks, hit(client))
        };
        this.busiest = survey.0.top(simulation.bounds.listed, rank).into_iter().map(busy).collect();
        Self { over_time: hits.over_time, ..this }
    }

    /// Replays the log under the chosen quotas, and under other limits for a minute.
    fn try_out(
        &mut self,
        choices: &[Choice],
        simulation: &mut Simulation,
    ) -> std::io::Result<Hits> {
        let Simulation { rules, totals, settings, bounds, .. } = simulation;
        let (quotas, tally) =
            (Vec::from_iter(choices.iter().map(|it| it.quota)), &totals.tallies[0]);
        let peaks = quotas.first().and_then(|&quota| Peaks::new(quota, &tally.gauges[0], tally));
        let Some((mut peaks, trace)) = peaks.zip(totals.trace.take()) else {
            return Ok(Hits::default());
        };

        let limit = Limit { quotas: quotas.clone(), ..rules.limiting[0].limit.clone() };
        let text = rule_text(&limit, settings.has_proxies);
        let rule = Rule {
            name: "default".into(),
            conditions: Conditions::default(),
            action: Action::Limit(limit.into()),
        };
        let proposed = Rules::new(vec![rule], |name, _| Limiter::new(name, Quota::UNLIMITED));
        let mut others = other_limits::worth_trying(peaks.limit, peaks.highest);
        others.retain(|&limit| {
            bounds.tries_other_limits && (peaks.limit / 3..=3 * peaks.limit).contains(&limit)
        });
        let mut candidates =
            vec![Candidate { hits: Some(Hits::default()), ..Candidate::new(0, 0, peaks.limit) }];
        candidates.extend(others.into_iter().map(|limit| Candidate::new(0, 0, limit)));
        other_limits::replay(
            &mut candidates,
            trace,
            &proposed,
            &totals.tallies,
            totals.refused,
            settings.max_keys,
        )?;

        let hits = candidates[0].hits.take().unwrap_or_default();
        let load = |client| {
            let shares = quotas
                .iter()
                .zip(&tally.gauges)
                .map(|(quota, it)| it.peak(client) as f32 / quota.limit() as f32);
            Load {
                share: shares.fold(0.0, f32::max),
                is_refused: hits.by_client.contains_key(&client),
            }
        };
        self.loads = Load::sorted((0..tally.traffic.clients.len()).map(load));
        (self.refused, self.clients_affected) = (candidates[0].refused, candidates[0].clients);
        candidates.into_iter().for_each(|candidate| peaks.insert(candidate));
        (self.peaks, self.rule) = (Some(peaks), Some(text));
        self.limit = quotas.into_iter().map(rate_text).collect();
        self.reason = Some(reason(choices));
        Ok(hits)
    }

    /// Whom the limit would refuse, in a sentence without its full stop.
    pub fn effect(&self) -> String {
        if self.refused == 0 {
            return "It would refuse nobody in this log".into();
        }
        format!(
            "It would refuse {} ({}), from {} of {}",
            count(self.refused, "request"),
            share(self.refused, self.requests),
            number(self.clients_affected),
            count(self.clients, "client")
        )
    }
}

fn reason(choices: &[Choice]) -> String {
    let peak =
        |(choice, period): (&Choice, &str)| format!("{} in {period}", number(choice.usual_peak));
    let peaks = Vec::from_iter(choices.iter().zip(["a minute", "an hour"]).map(peak));
    format!("Outliers apart, 99% of the clients never send more than {}", peaks.join(", or "))
}

fn rule_text(limit: &Limit, has_proxies: bool) -> String {
    let list = |texts: Vec<String>| match &texts[..] {
        [only] => serde_json::json!(only).to_string(),
        _ => format!(
            "[{}]",
            Vec::from_iter(texts.iter().map(|it| serde_json::json!(it).to_string())).join(", ")
        ),
    };
    let key = list(limit.key.iter().map(Part::to_string).collect());
    let quotas = list(limit.quotas.iter().copied().map(rate_text).collect());
    let note = "# Set trusted_proxies too, or all clients behind a proxy count as one.\n";
    let note = if has_proxies { note } else { "" };
    format!("{note}[[rule]]\nname = \"default\"\nkey = {key}\nlimit = {quotas}\n")
}
