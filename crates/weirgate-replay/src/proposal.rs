//! Chooses a limit that refuses only the outliers. docs/replay.md states the method.

use serde::Serialize;
use weirgate::Quota;
use weirgate_rules::rules::Part;
use weirgate_rules::text::{count, number};

use super::other_limits::fine_numbers;
use super::simulation::Simulation;
use super::span::Span;
use super::survey::{PERIODS, Survey, is_private};
use super::tally::Tally;

/// The lowest limits that are proposed for a minute and for an hour. A person who reloads a page may come near them.
const FLOORS: [u64; 2] = [60, 300];
/// This many of the busiest clients can be outliers without a gap below them.
const MAX_LONE_OUTLIERS: usize = 5;
const MIN_SECONDS: u64 = 600;
const MIN_SECONDS_FOR_HOURLY: u64 = 3 * 3600;
const MIN_CLIENTS: u64 = 20;
const MIN_REQUESTS: u64 = 200;
/// A few addresses that have nine tenths of the requests may be proxies.
const MAX_PROXIES: usize = 5;
/// One browser or program seldom has this many.
const MANY_USER_AGENTS: usize = 5;

/// Why a log cannot say what the limit should be.
#[derive(Serialize)]
pub struct Obstacle {
    pub code: &'static str,
    pub detail: String,
}

/// A quota, and the peak that 99% of the ordinary clients stay within.
pub struct Choice {
    pub quota: Quota,
    pub usual_peak: u64,
}

/// A quota for a minute, and one for an hour if that catches a client whom the first does not.
pub fn choose(tally: &Tally, span: Span) -> Vec<Choice> {
    let choice = |at: usize, clients: &[usize], floor: u64| {
        let mut peaks = Vec::from_iter(clients.iter().map(|&client| tally.gauges[at].peak(client)));
        let usual_peak = usual_peak(&mut peaks, FLOORS[at]);
        let limit = fine_numbers().find(|&limit| limit >= floor.max(2 * usual_peak))?;
        Some(Choice { quota: PERIODS[at].with_limit(limit).ok()?, usual_peak })
    };
    let is_within =
        |at: usize, choice: &Choice, client| tally.gauges[at].peak(client) <= choice.quota.limit();
    let mut clients = Vec::from_iter(0..tally.traffic.clients.len());
    let Some(minute) = choice(0, &clients, FLOORS[0]) else { return Vec::new() };
    clients.retain(|&client| is_within(0, &minute, client));
    let hour = choice(1, &clients, FLOORS[1].max(2 * minute.quota.limit())).filter(|hour| {
        span.seconds >= MIN_SECONDS_FOR_HOURLY
            && !clients.iter().all(|&client| is_within(1, hour, client))
    });
    [minute].into_iter().chain(hour).collect()
}

/// The 99th percentile, without the outliers. A flood may come from more than 1% of the clients, and must not raise the
/// limit.
fn usual_peak(peaks: &mut [u64], floor: u64) -> u64 {
    peaks.sort_unstable();
    let top_fifth = (4 * peaks.len()).div_ceil(5);
    let starts_outliers = |&at: &usize| {
        let is_among_busiest = at + MAX_LONE_OUTLIERS >= peaks.len();
        is_gap(peaks, at, floor)
            || (is_among_busiest && peaks[at] > (5 * peaks[top_fifth - 1]).max(3 * floor / 2))
    };
    let ordinary = (top_fifth..peaks.len()).find(starts_outliers).unwrap_or(peaks.len());
    peaks[(99 * ordinary).div_ceil(100) - 1]
}

/// Whether the peak at this place in the sorted `peaks` is far above the one before.
fn is_gap(peaks: &[u64], at: usize, floor: u64) -> bool {
    peaks[at] > 3 * peaks[at - 1].max(floor / 2)
}

/// A warning if so many clients are far above the others that they have set the limit. They may be a swarm of bots, or the
/// real users among many idle ones.
pub fn crowd_warning(tally: &Tally) -> Option<String> {
    let mut peaks =
        Vec::from_iter((0..tally.traffic.clients.len()).map(|it| tally.gauges[0].peak(it)));
    peaks.sort_unstable();
    let gap = (1..(4 * peaks.len()).div_ceil(5)).rfind(|&at| is_gap(&peaks, at, FLOORS[0]))?;
    let lower = fine_numbers().find(|&limit| limit >= FLOORS[0].max(2 * peaks[gap - 1]))?;
    Some(format!(
        "{} of {} peak at {} a minute or more, and the others at {} or less; they are too many to be outliers, so the \
         proposed limit lets them pass. If they are bots, try --limit {lower}/1m",
        number((peaks.len() - gap) as u64),
        count(peaks.len() as u64, "client"),
        number(peaks[gap]),
        number(peaks[gap - 1]),
    ))
}

/// The tally is that of the only rule.
pub fn obstacles(
    simulation: &Simulation,
    survey: &Survey,
    tally: &Tally,
    span: Span,
) -> Vec<Obstacle> {
    let (requests, clients) = (tally.traffic.requests, tally.traffic.clients.len() as u64);
    let by_address = simulation.rules.limiting[0].limit.key.iter().all(Part::is_address);
    let proxy = by_address.then(|| proxy(simulation, survey, tally)).flatten();
    let small = (proxy.is_none() && (clients < MIN_CLIENTS || requests < MIN_REQUESTS)).then(|| {
        format!(
            "the log is too small to judge: it has {} from {}, and needs {MIN_REQUESTS} from {MIN_CLIENTS}",
            count(requests, "request"),
            count(clients, "client")
        )
    });
    let short = (span.seconds < MIN_SECONDS).then(|| {
        format!(
            "the log is too short to judge: it covers {span}, and needs {} minutes",
            MIN_SECONDS / 60
        )
    });
    let all = [("only_proxy", proxy), ("too_small", small), ("too_short", short)];
    all.into_iter().filter_map(|(code, detail)| Some(Obstacle { code, detail: detail? })).collect()
}

/// Says so if the log's clients seem to be proxies. A limit on those would refuse everyone behind them.
fn proxy(
    Simulation { log_quality, .. }: &Simulation,
    survey: &Survey,
    tally: &Tally,
) -> Option<String> {
    let traffic = &tally.traffic;
    let is_most = |requests: u64| 2 * requests > traffic.requests;
    if is_most(log_quality.forwarded_ignored) && log_quality.forwarding_tells_clients_apart() {
        let first = survey
            .0
            .top(1, |client| traffic.clients[client].requests)
            .pop()
            .and_then(|it| it.1.address);
        let example =
            first.map(|address| format!(", as in --trusted-proxy {address}")).unwrap_or_default();
        return Some(format!(
            "the log's clients are proxies, which forward the real addresses; name them{example}"
        ));
    }
    let mut sum = 0;
    let mut top = survey.0.top(MAX_PROXIES, |client| traffic.clients[client].requests);
    top.retain(|&(client, _)| {
        let is_needed = 10 * sum < 9 * traffic.requests;
        sum += traffic.clients[client].requests;
        is_needed
    });
    let are_private = top.iter().all(|(_, it)| it.address.is_some_and(is_private));
    let have_many_agents =
        top.iter().all(|(_, it)| it.agents.highest().count() >= MANY_USER_AGENTS);
    let are_few = (traffic.clients.len() as u64) < MIN_CLIENTS;
    let signs = [are_private || traffic.clients.len() == 1, have_many_agents, are_few];
    let are_proxies =
        10 * sum >= 9 * traffic.requests && signs.iter().filter(|sign| **sign).count() >= 2;
    let names = Vec::from_iter(top.iter().map(|(client, it)| it.name(&traffic.clients[*client])));
    (is_most(log_quality.from_proxies) || (are_proxies && traffic.requests >= MIN_REQUESTS / 2)).then(|| {
        format!(
            "the log seems to show only a proxy's address: {} of {} requests come from {}; log X-Forwarded-For, and \
             name the proxy with --trusted-proxy",
            number(top.iter().map(|&(client, _)| traffic.clients[client].requests).sum()),
            number(traffic.requests),
            names.join(", ")
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_group_far_above_the_rest_does_not_count_as_usual() {
        let usual = |groups: &[(usize, u64)]| {
            let mut peaks =
                Vec::from_iter(groups.iter().flat_map(|&(clients, peak)| vec![peak; clients]));
            usual_peak(&mut peaks, 60)
        };
        assert_eq!(usual(&[(990, 3), (10, 50)]), 3);
        assert_eq!(usual(&[(900, 3), (100, 50)]), 50);
        assert_eq!(usual(&[(80, 3), (5, 40), (15, 900)]), 40);
        // A third of the clients are no outliers, however far above they are.
        assert_eq!(usual(&[(70, 3), (30, 900)]), 900);
        assert_eq!(usual(&[(60, 40), (1, 110), (1, 300), (1, 800), (1, 2000)]), 110);
        assert_eq!(usual(&[(1, 7)]), 7);
    }
}
