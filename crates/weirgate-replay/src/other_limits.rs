//! What a rule would have refused with other limits, while all the other rules stay in force.
//!
//! Each candidate limit gets its own replay of the trace. That is fast, since it skips the clients
//! whose peaks show that they could not have been refused.

use std::io;

use ahash::{AHashMap, AHashSet};
use serde::Serialize;
use weirgate::{Algorithm, Key, Quota};
use weirgate_rules::rules::{Action, Conditions, Limit, Match, Matches, Rule, Rules};
use weirgate_rules::text::round_numbers;

use super::replay_store::{LoggedResponse, ReplayStore};
use super::tally::Tally;
use super::timeline::{Counts, Outcome};
use super::trace::{Trace, TracedMatch};

/// Other limits are tried only for this many rules, the busiest ones.
pub const MAX_RULES: usize = 20;
/// The most limits to try between the rule's own and the highest peak, and below both.
const MAX_BETWEEN: usize = 4;
const MAX_BELOW: usize = 3;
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
    /// How many requests all the rules together refuse, with this one enforced. `None` if a capacity sheds
    /// requests, since that is not replayed.
    pub total_refused: Option<u64>,
    #[serde(skip)]
    pub rule: usize,
    /// The quota's index in the rule.
    #[serde(skip)]
    pub quota: usize,
    /// Who is refused and when, if that is wanted.
    #[serde(skip)]
    pub hits: Option<Hits>,
}

#[derive(Default)]
pub struct Hits {
    /// By client number: how many are refused, and the first and last time, in seconds since 1970.
    pub by_client: AHashMap<usize, (u64, [u64; 2])>,
    pub over_time: Counts,
}

impl Candidate {
    pub fn new(rule: usize, quota: usize, limit: u64) -> Self {
        Self { limit, clients: 0, refused: 0, total_refused: None, rule, quota, hits: None }
    }
}

/// 1, 2, 3, 4, 5, 6, 8, 10, 12, 15, 20, 25, 30, 40 and so on. Each from 4 on is at most a third above the one before.
pub fn fine_numbers() -> impl DoubleEndedIterator<Item = u64> {
    let tens = (0..15).flat_map(|power| {
        [10, 12, 15, 20, 25, 30, 40, 50, 60, 80].map(|it| it * 10_u64.pow(power))
    });
    [1, 2, 3, 4, 5, 6, 8].into_iter().chain(tens)
}

/// Limits around `own`: the first that no peak is above, some between the two, and some below.
pub fn worth_trying(own: u64, highest: u64) -> Vec<u64> {
    let between = Vec::from_iter(fine_numbers().filter(|limit| (own + 1..highest).contains(limit)));
    let len = between.len().min(MAX_BETWEEN);
    let between = (1..=len).map(|nth| between[nth * (between.len() + 1) / (len + 1) - 1]);
    let below = round_numbers().filter(|&limit| limit < own.min(highest)).rev().take(MAX_BELOW);
    let above = fine_numbers().find(|&limit| limit >= highest);
    below.chain(between).chain(above).filter(|&limit| limit != own).collect()
}

/// Replays `trace` for each candidate, and fills in its results. `refused` is the total under the given rules.
pub fn replay(
    candidates: &mut [Candidate],
    trace: Trace,
    rules: &Rules,
    tallies: &[Tally],
    refused: u64,
    max_keys: usize,
) -> io::Result<()> {
    let mut trials: Vec<Vec<Trial<'_>>> = tallies.iter().map(|_| Vec::new()).collect();
    let groups = trace.groups.clone();
    let sheds = tallies.iter().any(|tally| tally.capacity.shed > 0);
    for candidate in candidates {
        let group = groups[candidate.rule];
        let members = (0..groups.len()).filter(|&at| groups[at] == group);
        let in_group: u64 = members.clone().map(|at| trace.refused[at]).sum();
        candidate.total_refused = (!sheds).then_some(refused - in_group);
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
            let may_reset = self.members[index].tally.traffic.clients[traced.client].may_reset;
            let found = Match::new(rule, Key::from(&traced.client.to_le_bytes()), tier);
            matches.0.push(Match { may_reset, ..found });
        }
        if matches.0.is_empty() {
            return;
        }
        self.replay_store.advance(time);
        let Some(decision) = response.charge(&matches) else { return };
        let refuses = |&(at, _): &(usize, usize)| {
            decision.charges().nth(at).flatten().is_some_and(|it| !it.has_room())
        };
        let refused_client = own.filter(refuses).map(|(_, client)| client);
        if let Some(total) = &mut self.candidate.total_refused {
            *total += u64::from(refused_client.is_some() || !decision.is_allowed());
        }
        let Some(client) = refused_client else { return };
        self.candidate.refused += 1;
        self.candidate.clients += u64::from(self.refused_clients.insert(client));
        if let Some(Hits { by_client, over_time }) = &mut self.candidate.hits {
            let second = time / 1_000_000;
            let (count, [first, last]) = by_client.entry(client).or_insert((0, [second; 2]));
            (*count, *first, *last) = (*count + 1, second.min(*first), second.max(*last));
            over_time.add(second, Outcome::Refused);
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
        quotas.any(|(gauge, &risky)| gauge.peak(client) >= risky)
            || self.tally.traffic.clients[client].has_had_tier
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
