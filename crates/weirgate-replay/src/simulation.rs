//! Replays log records through the same rules that `serve` uses.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;

use smallvec::SmallVec;
use weirgate::http::{Clients, Incoming};
use weirgate::{Decision, MemoryStore, Reason};
use weirgate_rules::config::{Config, Settings, UserError};
use weirgate_rules::rules::{
    Attributes, Client, MatchOutcome, Matches, Request, Rule, Rules, Target,
};
use weirgate_rules::text::number;

use super::client_index::ClientIndex;
use super::log::{Record, Sender, Wanted};
use super::log_quality::LogQuality;
use super::replay_store::{LoggedResponse, ReplayStore};
use super::survey::Survey;
use super::tally::Tally;
use super::timeline::{Counts, Outcome};
use super::trace::{Trace, TracedMatch};
use super::traffic::Traffic;
use super::{client_name, concurrency};

#[derive(Clone, Copy)]
pub struct Bounds {
    pub clients: usize,
    /// The refused clients to list for each rule.
    pub listed: usize,
    pub tries_other_limits: bool,
    pub proposes_limit: bool,
}

pub struct Simulation {
    pub settings: Settings,
    pub bounds: Bounds,
    pub rules: Rules,
    pub totals: Totals,
    pub log_quality: LogQuality,
    /// A warning for each concurrency limit or capacity that was removed.
    pub left_out: Vec<String>,
    /// The warnings about the rules file.
    pub warnings: Vec<String>,
    /// The rules as configured, for rebuilding the limiters on a restart.
    written: Vec<Rule>,
    replay_store: ReplayStore,
    /// Where the tallies' gauges keep fixed windows.
    gauges: ReplayStore,
    time: u64,
    earlier_evictions: u64,
}

/// The totals of a replay.
#[derive(Default)]
pub struct Totals {
    pub requests: u64,
    pub refused: u64,
    /// How many of the allowed requests a shadow rule would have refused.
    pub shadow_refused: u64,
    /// The exempt requests, by the name of the rule that exempts them.
    pub exempt: BTreeMap<String, u64>,
    /// The denied requests, by the name of the rule that denies them. They also count as refused.
    pub denied: BTreeMap<String, Traffic>,
    pub senders: ClientIndex,
    /// In seconds since 1970.
    pub first_and_last: Option<(u64, u64)>,
    pub over_time: Counts,
    /// One for each rule that has a limit.
    pub tallies: Vec<Tally>,
    pub trace: Option<Trace>,
    /// Set if no limit was given. Then the only rule refuses nothing.
    pub survey: Option<Survey>,
    /// The sum of the numbers of clients under all the rules.
    counters: usize,
}

impl Simulation {
    pub fn new(
        Config { settings, rules: mut written, warnings, .. }: Config,
        bounds: Bounds,
    ) -> Self {
        let left_out = concurrency::leave_out(&mut written);
        let limits = written.iter().filter_map(Rule::limit);
        let mut tallies: Vec<_> = limits.map(|limit| Tally::new(limit, bounds.listed)).collect();
        let survey =
            bounds.proposes_limit.then(|| Survey::new(&mut written, &mut tallies, bounds.listed));
        let (rules, replay_store, gauges) = set_up(&written, &mut tallies, &settings);
        let trace =
            (bounds.tries_other_limits || survey.is_some()).then(|| Trace::new(tallies.len()));
        let denials = rules.denials.rules.iter();
        let denied = denials.map(|rule| (rule.name.clone(), Traffic::new(bounds.listed))).collect();
        Self {
            totals: Totals { denied, tallies, trace, survey, ..Totals::default() },
            log_quality: LogQuality::new(rules.headers_read.clone()),
            settings,
            bounds,
            rules,
            left_out,
            warnings,
            written,
            replay_store,
            gauges,
            time: 0,
            earlier_evictions: 0,
        }
    }

    pub fn wanted(&self) -> Wanted {
        Wanted {
            headers: self.rules.headers_read.iter().cloned().collect(),
            forwarding: self.settings.client_ip_header.to_string(),
        }
    }

    pub fn evictions(&self) -> u64 {
        self.earlier_evictions + self.replay_store.store.evictions()
    }

    pub fn play(&mut self, record: &Record) -> Result<(), UserError> {
        if std::mem::replace(&mut self.time, record.time) > record.time {
            self.restart();
        }
        self.replay_store.advance(record.time);
        self.gauges.advance(record.time);

        let clients = &self.settings.clients;
        let client = client_of(record, clients);
        let (method, target) = record
            .request()
            .map_or_else(Default::default, |(method, target)| (method, Target::parse(target)));
        self.log_quality.add(record, &client, &target, &self.settings);
        let request = Request {
            head: record,
            clients,
            client,
            method,
            target: &target,
            host: Incoming::new(record, None, clients).header("host").ok().flatten(),
            attributes: Attributes::NONE,
        };
        let mut matches = Matches::default();
        let outcome = self.rules.match_request(&request, &mut matches).ok();
        self.totals.add(&request, outcome, &matches, &self.gauges.store);

        if self.totals.counters.max(self.totals.senders.len()) <= self.bounds.clients {
            return Ok(());
        }
        Err(UserError(format!(
            "the logs have more than {} clients, counting each once for each rule that it matches; \
             replay a shorter time, or raise --max-clients, at about 150 bytes for each",
            number(self.bounds.clients as u64)
        )))
    }

    /// Frees the memory that only further requests would need.
    pub fn close(&mut self) {
        self.restart();
        self.totals.tallies.iter_mut().for_each(|tally| tally.traffic.close());
        self.totals.denied.values_mut().for_each(Traffic::close);
    }

    /// Restarts with empty stores, which is needed when a log goes back in time.
    fn restart(&mut self) {
        self.earlier_evictions = self.evictions();
        (self.rules, self.replay_store, self.gauges) =
            set_up(&self.written, &mut self.totals.tallies, &self.settings);
    }
}

/// Returns the rules, the store for their counters, and the store for the tallies' gauges.
fn set_up(
    written: &[Rule],
    tallies: &mut [Tally],
    settings: &Settings,
) -> (Rules, ReplayStore, ReplayStore) {
    let replay_store = ReplayStore::new(settings.max_keys);
    let gauges = ReplayStore::new(usize::MAX);
    let mut at = 0;
    let rules = Rules::new(written.to_vec(), |name, limit| {
        let tally = &mut tallies[at];
        at += 1;
        tally.restart(name, &gauges.store);
        tally.capacity.restart(name, limit, &replay_store.store);
        let bans = tally.bans.clone();
        replay_store.limiter(name, limit, move || _ = bans.fetch_add(1, Relaxed))
    });
    (rules, replay_store, gauges)
}

fn client_of(record: &Record, clients: &Clients) -> Client {
    match &record.sender {
        &Sender::Address(peer) if clients.is_trusted(peer) => Client::behind(peer, record, clients),
        &Sender::Address(peer) => Client {
            via_proxy: record.proxy.is_some_and(|proxy| clients.is_trusted(proxy)),
            ..Client::at(peer.to_canonical(), clients)
        },
        Sender::Name(name) => {
            Client { key: ("name", name.to_lowercase()).into(), address: None, via_proxy: false }
        }
    }
}

impl Totals {
    /// There is no judgement of a request that is malformed.
    fn add(
        &mut self,
        request: &Request<'_, Record>,
        judgement: Option<MatchOutcome<'_>>,
        matches: &Matches<'_>,
        gauges: &MemoryStore,
    ) {
        let mut is_known = false;
        let outcome = match judgement {
            Some(MatchOutcome::Limited) => self.charge(matches, request, gauges, &mut is_known),
            Some(MatchOutcome::Exempt(rule)) => {
                count(&mut self.exempt, rule);
                Outcome::Allowed
            }
            Some(MatchOutcome::Denied(rule)) => {
                if let Some(traffic) = self.denied.get_mut(&rule.name) {
                    let name = || client_name::of_sender(request);
                    let client = traffic.add(&request.client.key, request, Outcome::Refused, name);
                    self.counters += usize::from(traffic.clients[client].requests == 1);
                }
                Outcome::Refused
            }
            Some(MatchOutcome::Needs(_) | MatchOutcome::Unreadable) | None => Outcome::Refused,
        };
        if !is_known {
            self.senders.number(&request.client.key);
        }
        let second = request.head.time / 1_000_000;
        let (first, last) = self.first_and_last.unwrap_or((second, second));
        self.first_and_last = Some((first.min(second), last.max(second)));
        self.requests += 1;
        self.refused += u64::from(outcome == Outcome::Refused);
        self.shadow_refused += u64::from(outcome == Outcome::ShadowRefused);
        self.over_time.add(second, outcome);
    }

    /// Charges the request. Sets `is_known` if a tally has seen its sender before.
    fn charge(
        &mut self,
        matches: &Matches<'_>,
        request: &Request<'_, Record>,
        gauges: &MemoryStore,
        is_known: &mut bool,
    ) -> Outcome {
        let record = request.head;
        let response = LoggedResponse { status: record.status, bytes: record.bytes };
        let Some(decision) = response.charge(matches) else { return Outcome::Allowed };
        let (refusing, is_shed) = self.judge(matches, &decision, response);
        let is_refused = is_shed || !decision.is_allowed();

        let mut traced_matches = SmallVec::<[TracedMatch; 4]>::new();
        for (found, &refuses) in matches.0.iter().zip(&refusing) {
            let outcome = match (refuses, is_refused) {
                (true, _) => Outcome::Refused,
                (false, true) => Outcome::RefusedByOther,
                (false, false) => Outcome::Allowed,
            };
            let (rule, tier) = (found.rule.at, TracedMatch::tier_of(found));
            let tally = &mut self.tallies[rule];
            let client = tally.add((found, tier), outcome, request, gauges);
            tally.refused_only_in_shadow += u64::from(refuses && !is_refused);
            self.survey.iter_mut().for_each(|survey| survey.add(client, found, request, tally));
            let is_new = tally.traffic.clients[client].requests == 1;
            self.counters += usize::from(is_new);
            *is_known |= !is_new && found.counter() == request.client.key;
            traced_matches.push(TracedMatch { rule, client, tier });
        }
        if let Some(trace) = &mut self.trace {
            trace.add(record.time, response, &traced_matches, !decision.is_allowed());
        }
        match (is_refused, refusing.contains(&true)) {
            (true, _) => Outcome::Refused,
            (false, true) => Outcome::ShadowRefused,
            (false, false) => Outcome::Allowed,
        }
    }

    /// Whether each match refuses, by its quotas or its capacity, and whether the request is shed.
    fn judge(
        &mut self,
        matches: &Matches<'_>,
        decision: &Decision,
        response: LoggedResponse,
    ) -> (SmallVec<[bool; 4]>, bool) {
        let (mut refusing, mut is_shed) = (SmallVec::new(), false);
        for (found, quota_status) in matches.0.iter().zip(decision.charges()) {
            let tally = &mut self.tallies[found.rule.at];
            let refusal = quota_status.filter(|its| !its.has_room());
            tally.banned += u64::from(refusal.is_some_and(|its| its.reason() == Reason::Banned));
            let may_shed = found.rule.limit.capacity.is_some() && decision.is_allowed() && !is_shed;
            let sheds = may_shed
                && refusal.is_none()
                && tally.capacity.sheds(found, response.final_cost(found));
            is_shed |= sheds && !found.rule.limit.shadow;
            refusing.push(refusal.is_some() || sheds);
        }
        if is_shed {
            for found in &matches.0 {
                drop(found.charge().cost(response.final_cost(found)).refund());
            }
        }
        (refusing, is_shed)
    }
}

fn count(counts: &mut BTreeMap<String, u64>, rule: &str) {
    match counts.get_mut(rule) {
        Some(count) => *count += 1,
        None => _ = counts.insert(rule.into(), 1),
    }
}
