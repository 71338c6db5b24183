//! What a rule would have refused with other limits, while all the other rules stay in force.
//!
//! Each candidate limit gets its own replay of the trace. That is fast, since it skips the clients
//! whose peaks show that they could not have been refused.

use std::io;

use ahash::AHashSet;
use serde::Serialize;
use weirgate::{Algorithm, Key, Quota};
use weirgate_rules::rules::{Action, Conditions, Limit, Match, Matches, Rule, Rules};
use weirgate_rules::text::round_numbers;

use super::replay_store::{LoggedResponse, ReplayStore};
use super::tally::Tally;
use super::trace::{Trace, TracedMatch};

/// Other limits are tried only for this many rules, the busiest ones.
pub const MAX_RULES: usize = 20;
/// The most limits to try for each quota, below the first one that refuses nobody.
const MAX_LOWER: usize = 7;
/// A sliding window with a higher limit may count a request for a little longer than its period.
const EXACT_LIMIT: u64 = 127;

/// An alternative limit for one quota of a rule, and its results.
#[derive(Serialize)]
pub struct Candidate {
    pub limit: u64,
    /// How many clients the rule refuses.
    pub clients: u64,
    /// How many requests the rule refuses.
    pub refused: u64,
    #[serde(skip)]
    pub rule: usize,
    /// The quota's index in the rule.
    #[serde(skip)]
    pub quota: usize,
}

/// Round numbers from the median peak up to the first one that refuses nobody.
pub fn worth_trying(median: u64, highest: u64) -> impl Iterator<Item = u64> {
    let lower = round_numbers().filter(move |limit| (median..highest).contains(limit));
    lower.rev().take(MAX_LOWER).chain(round_numbers().find(|&limit| limit >= highest))
}

/// Replays `trace` for each candidate, and fills in its results.
pub fn replay(
    candidates: &mut [Candidate],
    trace: Trace,
    rules: &Rules,
    tallies: &[Tally],
    max_keys: usize,
) -> io::Result<()> {
    let mut trials: Vec<Vec<Trial<'_>>> = tallies.iter().map(|_| Vec::new()).collect();
    let groups = trace.groups.clone();
    for candidate in candidates {
        let group = groups[candidate.rule];
        let members = (0..groups.len()).filter(|&at| groups[at] == group);
        trials[group].push(Trial::new(candidate, members, rules, tallies, max_keys));
    }
    let mut last_time = 0;
    trace.play(|time, response, traced_matches| {
        if std::mem::replace(&mut last_time, time) > time {
            trials.iter_mut().flatten().for_each(Trial::restart);
        }
        for trial in
            traced_matches.first().map_or(&mut [][..], |first| &mut trials[groups[first.rule]])
        {
            trial.play(time, response, traced_matches);
        }
    })
}

/// `rule`'s quota at `index`, as it would be if only its limit were edited.
pub fn with_limit(rule: &Limit, index: usize, limit: u64) -> Option<Quota> {
    let quota = rule.quotas[index];
    let other = quota.with_limit(limit).ok()?;
    if rule.has_burst && quota.algorithm() == Some(Algorithm::TokenBucket) {
        other.with_burst(quota.burst()).ok()
    } else {
        Some(other)
    }
}

struct Trial<'a> {
    candidate: &'a mut Candidate,
    refused_clients: AHashSet<usize>,
    /// The candidate's rule, and the other rules of its group that can refuse, in order.
    members: Vec<Member<'a>>,
    /// The members' rules, with their limiters.
    rules: Rules,
    replay_store: ReplayStore,
    max_keys: usize,
}

struct Member<'a> {
    /// The rule's index in `Rules::limiting`.
    at: usize,
    rule: Rule,
    tally: &'a Tally,
    /// For each quota, the lowest peak at which a client may be refused.
    risky_peaks: Vec<u64>,
}

impl<'a> Trial<'a> {
    fn new(
        candidate: &'a mut Candidate,
        group: impl Iterator<Item = usize>,
        rules: &Rules,
        tallies: &'a [Tally],
        max_keys: usize,
    ) -> Self {
        let can_refuse = |&at: &usize| at == candidate.rule || !rules.limiting[at].limit.shadow;
        let member = |at: usize| {
            let rule = &rules.limiting[at];
            let mut limit = rule.limit.clone();
            if at == candidate.rule
                && let Some(quota) = with_limit(&limit, candidate.quota, candidate.limit)
            {
                limit.quotas[candidate.quota] = quota;
            }
            Member {
                at,
                tally: &tallies[at],
                risky_peaks: limit.quotas.iter().map(|quota| risky_peak(quota, &limit)).collect(),
                rule: Rule {
                    name: rule.limiter.name().into(),
                    conditions: Conditions::default(),
                    action: Action::Limit(limit.into()),
                },
            }
        };
        let members: Vec<_> = group.filter(can_refuse).map(member).collect();
        let (rules, replay_store) = set_up(&members, max_keys);
        Self { candidate, refused_clients: AHashSet::new(), members, rules, replay_store, max_keys }
    }

    fn restart(&mut self) {
        (self.rules, self.replay_store) = set_up(&self.members, self.max_keys);
    }

    fn play(&mut self, time: u64, response: LoggedResponse, traced_matches: &[TracedMatch]) {
        let mut matches = Matches::default();
        let mut own = None;
        for traced in traced_matches {
            let index = self.members.binary_search_by_key(&traced.rule, |member| member.at);
            let Some(index) =
                index.ok().filter(|&index| self.members[index].may_refuse(traced.client))
            else {
                continue;
            };
            if traced.rule == self.candidate.rule {
                own = Some((matches.0.len(), traced.client));
            }
            let rule = &self.rules.limiting[index];
            let tier = traced.tier.map(|at| &rule.limit.tiers.all[at]);
            matches.0.push(Match::new(rule, Key::from(&traced.client.to_le_bytes()), tier));
        }
        if matches.0.is_empty() {
            return;
        }
        self.replay_store.advance(time);
        if let (Some(decision), Some((at, client))) = (response.charge(&matches), own)
            && decision
                .charges()
                .nth(at)
                .flatten()
                .is_some_and(|quota_status| !quota_status.has_room())
        {
            self.candidate.refused += 1;
            self.candidate.clients += u64::from(self.refused_clients.insert(client));
        }
    }
}

fn set_up(members: &[Member<'_>], max_keys: usize) -> (Rules, ReplayStore) {
    let replay_store = ReplayStore::new(max_keys);
    let written = members.iter().map(|member| member.rule.clone()).collect();
    (Rules::new(written, |name, limit| replay_store.limiter(name, limit, || ())), replay_store)
}

impl Member<'_> {
    fn may_refuse(&self, client: usize) -> bool {
        let mut quotas = self.tally.gauges.iter().zip(&self.risky_peaks);
        quotas.any(|(gauge, &risky)| gauge.peaks[client] >= risky)
            || self.tally.clients[client].has_had_tier
    }
}

/// The lowest peak at which `quota` may refuse. A client is never charged more than it asks for, so
/// a client with a lower peak always has room.
fn risky_peak(quota: &Quota, limit: &Limit) -> u64 {
    // A reserved cost needs room on top of what is counted, and with `count_on` a ban starts at the
    // limit itself.
    let is_settled = limit.cost_source.is_some() || !limit.count_on.is_empty();
    let room = quota.limit().min(quota.burst());
    let Some(room) = room.checked_sub(if is_settled { limit.cost.max(1) } else { 0 }) else {
        return 0;
    };
    // If the quota's windows differ from those that the peak was measured in, one may span two of
    // those.
    let is_measured_alike = match quota.algorithm() {
        Some(Algorithm::FixedWindow) => quota.is_calendar(),
        Some(Algorithm::SlidingWindow) => quota.limit() <= EXACT_LIMIT,
        _ => true,
    };
    1 + if is_measured_alike { room } else { room / 2 }
}
