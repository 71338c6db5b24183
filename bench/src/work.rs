//! The checks of real services: long keys, costs, plans and several limits together. The peer is governor,
//! with one keyed limiter for each quota.

use std::hint::black_box;
use std::num::NonZeroU32;
use std::time::Instant;

use weirgate::{Algorithm, Decision, Limiter, MemoryStore, Quota};

use crate::checks::{Governor, governor, keys, limiter, read_figures};
use crate::report::{Better, Report, in_turn};

const USERS: usize = 10_000;
const TEAMS: usize = 1000;
/// How often each user comes. It is within `100/1m`.
const VISITS: usize = 98;
const ROUNDS: usize = 15;
/// The checks of each side under callgrind.
pub const COUNTED_CHECKS: usize = 10 * USERS;
/// As long as a UUID.
const KEY_BYTES: usize = 36;

const BUCKET: Algorithm = Algorithm::TokenBucket;
const SLIDING: Algorithm = Algorithm::SlidingWindow;

pub struct Client {
    pub user: String,
    team: String,
}

/// What one of our checks returns. A permit's figures are read before it is dropped, which leaves a `bool`.
pub trait Outcome {
    fn passes(&self) -> bool;
}

impl Outcome for Decision {
    #[inline(always)]
    fn passes(&self) -> bool {
        read_figures(self)
    }
}

impl Outcome for bool {
    fn passes(&self) -> bool {
        *self
    }
}

pub struct Row {
    name: &'static str,
    key_bytes: usize,
    threads: usize,
    target: Option<f64>,
}

pub fn compare(report: &mut Report) {
    key_lengths(report);
    costs_and_plans(report);
    for threads in [1, 2] {
        two_quotas(report, threads);
        user_and_team(report, threads);
    }
    sliding_windows(report);
    reserving(report);
}

fn key_lengths(report: &mut Report) {
    let rows = [
        ("one quota", KEY_BYTES, Some(1.1)),
        ("keys of 12 bytes", 12, None),
        ("keys of 100 bytes", 100, Some(0.8)),
    ];
    for (name, key_bytes, target) in rows {
        let ours = || {
            let api = limiter("1000/1h", BUCKET);
            move |client: &Client| api.check(&client.user).wait()
        };
        Row { key_bytes, ..Row::new(name, target) }.compare(report, ours, one_governor);
    }
}

fn costs_and_plans(report: &mut Report) {
    let ours = || {
        let api = limiter("1000/1h", BUCKET);
        move |client: &Client| api.charge(&client.user).cost(black_box(5)).check().wait()
    };
    let peer = || {
        let api = per_hour(1000);
        let cost = NonZeroU32::new(5).unwrap();
        move |client: &Client| {
            matches!(black_box(api.check_key_n(&client.user, black_box(cost))), Ok(Ok(())))
        }
    };
    Row::new("a cost of 5", 1.1).compare(report, ours, peer);

    let ours = || {
        let api = limiter("10/1h", BUCKET);
        let pro = quota("1000/1h", BUCKET);
        move |client: &Client| api.charge(&client.user).plan(black_box(pro)).check().wait()
    };
    Row::new("a plan", 1.1).compare(report, ours, one_governor);

    let ours = || {
        let api = limiter("10/1h", BUCKET);
        api.set_quotas(quota("1000/1h", BUCKET));
        move |client: &Client| api.check(&client.user).wait()
    };
    Row::new("a quota set at run time", None).compare(report, ours, one_governor);
}

fn two_quotas(report: &mut Report, threads: usize) {
    let ours = || {
        let api = limiter("100/1m", BUCKET).with_quota(quota("1000/1h", BUCKET));
        move |client: &Client| api.check(&client.user).wait()
    };
    Row { threads, ..Row::new("two quotas", 1.1) }.compare(report, ours, two_governors);
}

fn user_and_team(report: &mut Report, threads: usize) {
    let peer = || {
        let users = per_hour(1000);
        let teams = per_hour(10_000);
        move |client: &Client| passes(&users, &client.user) && passes(&teams, &client.team)
    };
    let rows = [("a user and a team", true), ("a user and a team, in two stores", false)];
    for (name, share_store) in rows {
        let ours = || {
            let store = MemoryStore::new();
            let other = if share_store { store.clone() } else { MemoryStore::new() };
            let users = Limiter::new("users", quota("1000/1h", BUCKET)).with_store(store);
            let teams = Limiter::new("teams", quota("10000/1h", BUCKET)).with_store(other);
            move |client: &Client| {
                users.charge(&client.user).and(teams.charge(&client.team)).check().wait()
            }
        };
        Row { threads, ..Row::new(name, 1.1) }.compare(report, ours, peer);
    }
}

fn sliding_windows(report: &mut Report) {
    let ours = || {
        let api = limiter("100/1m", SLIDING);
        move |client: &Client| api.check(&client.user).wait()
    };
    let peer = || {
        let api = governor(100, governor::Quota::per_minute);
        move |client: &Client| passes(&api, &client.user)
    };
    Row::new("a sliding window", 1.1).compare(report, ours, peer);

    let ours = || {
        let api = limiter("100/1m", SLIDING).with_quota(quota("1000/1h", SLIDING));
        move |client: &Client| api.check(&client.user).wait()
    };
    Row::new("two sliding windows", None).compare(report, ours, two_governors);
}

/// governor cannot settle, so it only checks.
fn reserving(report: &mut Report) {
    let ours = || {
        let api = limiter("1000/1h", BUCKET);
        move |client: &Client| {
            let permit = api.charge(&client.user).cost(8).acquire().wait().unwrap();
            permit.settle(5).wait().unwrap();
            read_figures(permit.decision())
        }
    };
    Row::new("acquiring and settling", 0.5).compare(report, ours, one_governor);
}

fn quota(text: &str, algorithm: Algorithm) -> Quota {
    text.parse::<Quota>().unwrap().with_algorithm(algorithm)
}

fn per_hour(limit: u32) -> Governor {
    governor(limit, governor::Quota::per_hour)
}

#[inline(always)]
fn passes(limiter: &Governor, key: &String) -> bool {
    black_box(limiter.check_key(key)).is_ok()
}

fn one_governor() -> impl Fn(&Client) -> bool + Sync {
    let api = per_hour(1000);
    move |client| passes(&api, &client.user)
}

fn two_governors() -> impl Fn(&Client) -> bool + Sync {
    let minutes = governor(100, governor::Quota::per_minute);
    let hours = per_hour(1000);
    move |client| passes(&minutes, &client.user) && passes(&hours, &client.user)
}

impl Row {
    pub fn new(name: &'static str, target: impl Into<Option<f64>>) -> Self {
        Self { name, key_bytes: KEY_BYTES, threads: 1, target: target.into() }
    }

    /// `ours` and `peer` each set up a round, and return its check.
    pub fn compare<A, B, T: Outcome>(
        &self,
        report: &mut Report,
        ours: impl Fn() -> A,
        peer: impl Fn() -> B,
    ) where
        A: Fn(&Client) -> T + Sync,
        B: Fn(&Client) -> bool + Sync,
    {
        let threads = if self.threads == 1 { "1 thread" } else { "2 threads" };
        let name = format!("{}, {threads}", self.name);
        if !report.wants(&name) {
            return;
        }
        let orders: Vec<_> = (0..=self.threads).map(|seed| self.clients(seed as u64)).collect();
        let visits = if report.is_counted { COUNTED_CHECKS / USERS } else { VISITS };
        let our_round = || {
            let check = ours();
            rate(&orders, visits, |client| check(client).passes())
        };
        let rounds = if report.is_counted { 1 } else { ROUNDS };
        let [rates] = in_turn(rounds, our_round, || rate(&orders, visits, peer()));
        report.add(name, Better::Higher("M checks/s"), rates, self.target);
    }

    fn clients(&self, seed: u64) -> Vec<Client> {
        let client = |user: String| {
            let number: usize = user["user-".len()..].parse().unwrap();
            Client { team: format!("team-{:031}", number % TEAMS), user }
        };
        keys(USERS, self.key_bytes - "user-".len(), seed).into_iter().map(client).collect()
    }
}

/// The first order makes every key known before the clock starts. Each of the others is a thread's.
fn rate(orders: &[Vec<Client>], visits: usize, check: impl Fn(&Client) -> bool + Sync) -> [f64; 1] {
    let visit_all = |clients: &[Client]| {
        let admitted = clients.iter().filter(|client| check(client)).count();
        assert_eq!(admitted, USERS);
    };
    let (known, orders) = orders.split_first().unwrap();
    visit_all(known);

    let start = Instant::now();
    timed(orders, visits, &visit_all);
    [(USERS * visits) as f64 / start.elapsed().as_secs_f64() / 1e6]
}

/// callgrind knows this function by its name.
#[inline(never)]
fn timed(orders: &[Vec<Client>], visits: usize, visit_all: &(dyn Fn(&[Client]) + Sync)) {
    std::thread::scope(|scope| {
        for clients in orders {
            scope.spawn(|| (0..visits / orders.len()).for_each(|_| visit_all(clients)));
        }
    });
}
