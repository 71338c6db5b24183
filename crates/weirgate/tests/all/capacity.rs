//! Capacities, on a manual clock. The search for `auto` has its simulations in `weirgate-capacity`.

use std::task::Poll;

use futures_util::FutureExt;
use testkit::Redis;
use weirgate::{Bans, Capacity, Limiter, Pending, Permit, Quota, Reason, Refusal};

use crate::bed::*;

type Acquiring = Pending<Result<Permit, Refusal>>;

const TICK: f64 = 0.02;

fn shared(bed: &Bed, capacity: &str) -> Limiter {
    bed.named("site", Quota::UNLIMITED).with_capacity(capacity.parse().unwrap())
}

fn poll(acquiring: &mut Acquiring) -> Poll<Result<Permit, Reason>> {
    let result = acquiring.now_or_never();
    result.map_or(Poll::Pending, |it| Poll::Ready(it.map_err(|it| it.decision().reason())))
}

fn waiting(mut acquiring: Acquiring) -> Acquiring {
    assert!(poll(&mut acquiring).is_pending());
    acquiring
}

fn outcome(acquiring: &mut Acquiring) -> Result<Permit, Reason> {
    let Poll::Ready(outcome) = poll(acquiring) else { panic!("it still waits") };
    outcome
}

/// A client that sends a request every `every` ticks.
#[derive(Clone, Copy)]
struct Client {
    key: &'static str,
    every: u32,
    weight: f32,
    reserve: u64,
    cost: u64,
    /// The ticks that a request takes.
    holds: u32,
}

const CLIENT: Client = Client { key: "a", every: 1, weight: 1.0, reserve: 1, cost: 1, holds: 0 };

/// The ticks at which a client's requests were sent, and started unless they were shed.
type Fates = Vec<(u32, Option<u32>)>;

fn play<const N: usize>(
    bed: &Bed,
    limiter: &Limiter,
    clients: [Client; N],
    ticks: u32,
) -> [Fates; N] {
    let mut fates = clients.map(|_| Fates::new());
    let (mut queue, mut running) = (Vec::new(), Vec::<(Permit, u64, u32)>::new());
    for tick in 0..ticks {
        bed.at(f64::from(tick) * TICK);
        for (permit, cost, _) in running.extract_if(.., |&mut (.., ends)| ends <= tick) {
            permit.settle(cost);
        }
        for (at, it) in clients.iter().enumerate().filter(|(_, it)| tick % it.every == 0) {
            queue.push((
                at,
                tick,
                limiter.charge(it.key).weight(it.weight).cost(it.reserve).acquire(),
            ));
        }
        let mut before = usize::MAX;
        while queue.len() < std::mem::replace(&mut before, queue.len()) {
            queue.retain_mut(|(at, sent, acquiring)| {
                let Poll::Ready(result) = poll(acquiring) else { return true };
                fates[*at].push((*sent, result.is_ok().then_some(tick)));
                running.extend(result.map(|it| (it, clients[*at].cost, tick + clients[*at].holds)));
                false
            });
        }
    }
    fates
}

fn starts(fates: &Fates) -> impl Iterator<Item = u32> + Clone {
    fates.iter().filter_map(|&(_, started)| started)
}

fn longest_wait(fates: &Fates) -> f64 {
    let waits = fates.iter().map(|&(sent, started)| started.expect("none is shed") - sent);
    f64::from(waits.max().unwrap()) * TICK
}

#[test]
fn a_capacity_is_read_as_people_write_it() {
    for (text, shown) in
        [(" AUTO ", "auto"), ("64 at once", "64 at once"), ("2_000_000/min", "2000000/1m")]
    {
        assert_eq!(text.parse::<Capacity>().unwrap().to_string(), shown);
    }
    for (text, cause) in [
        ("64", "write auto"),
        ("automatic", "write auto"),
        ("0 at once", "every request"),
        ("100/month", "no calendar"),
        ("10/1s burst 5", "no algorithm or burst"),
    ] {
        testkit::assert_contains!(text.parse::<Capacity>().unwrap_err().to_string(), cause);
    }
}

#[test]
fn one_client_may_use_it_all_and_the_lightest_goes_next() {
    let bed = Bed::memory();
    let limiter = shared(&bed, "3 at once");
    let mut held = Vec::from([(); 3].map(|()| limiter.acquire("hog").wait().unwrap()));
    let mut hogs = [(); 2].map(|()| waiting(limiter.acquire("hog")));
    let mut quiet = waiting(limiter.acquire("quiet"));

    bed.at(0.005);
    held.pop();
    assert!(hogs.iter_mut().all(|hog| poll(hog).is_pending()));
    drop(outcome(&mut quiet).unwrap());
    assert!(poll(&mut hogs[1]).is_pending());
    assert!(outcome(&mut hogs[0]).is_ok());
}

#[test]
fn a_shed_request_says_whose_fault_it_is_costs_nothing_and_earns_no_ban() {
    let bed = Bed::memory();
    let limiter = bed.limiter("2/1h", SLIDING).with_bans(Bans::new([seconds(60.0)]));
    let limiter = limiter.with_capacity("1 at once".parse().unwrap());
    let _held = limiter.acquire("hog").wait().unwrap();
    for second in 1..5 {
        let mut both = ["hog", "quiet"].map(|key| waiting(limiter.acquire(key)));
        bed.at(second.into());
        assert_eq!(
            both.each_mut().map(|it| outcome(it).err()),
            [Reason::OverShare, Reason::NoCapacity].map(Some)
        );
        assert_eq!([used(&limiter, "hog"), used(&limiter, "quiet")], [[1], [0]]);
    }
    let status = limiter.capacity_status(5).unwrap();
    assert_eq!((status.delayed, status.shed_over_share, status.shed_no_capacity), (8, 4, 4));
    assert_eq!(
        Vec::from_iter(status.clients.iter().map(|it| (it.share, it.shed))),
        [(1.0, 4), (0.0, 4)]
    );
}

#[test]
fn a_limit_that_refuses_comes_before_the_queue() {
    let bed = Bed::memory();
    let (site, users) = (shared(&bed, "1 at once"), bed.limiter("1/1h", SLIDING));
    let both = || site.charge("a").and(users.charge("a")).acquire();
    let _held = both().wait().unwrap();
    assert_eq!(outcome(&mut both()).err(), Some(Reason::LimitReached));
    assert_eq!(site.capacity_status(0).unwrap().delayed, 0);
}

#[test]
fn a_client_that_leaves_frees_its_place_and_its_charge_at_once() {
    let bed = Bed::memory();
    let limiter = bed.limiter("5/1h", SLIDING).with_capacity("1 at once".parse().unwrap());
    let held = limiter.acquire("a").wait().unwrap();
    let [leaving, mut staying] = ["b", "c"].map(|key| waiting(limiter.acquire(key)));
    drop(held);
    drop(leaving);
    assert_eq!((limiter.capacity_status(0).unwrap().waiting, used(&limiter, "b")), (1, vec![0]));
    assert!(outcome(&mut staying).is_ok());
}

#[test]
fn neither_a_client_nor_a_swarm_can_fill_the_queue_for_others() {
    let bed = Bed::memory();
    let limiter = shared(&bed, "1 at once").with_max_waiters(40);
    for key in ["hog", "quiet"] {
        drop(limiter.acquire(key).wait());
    }
    bed.at(10.0);
    let _held = limiter.acquire("hog").wait();
    let mut queue = Vec::from_iter((0..100).map(|_| limiter.acquire("hog")));
    queue.extend((0..100_u64).map(|address| limiter.acquire(address)));
    queue.retain_mut(|acquiring| poll(acquiring).is_pending());
    assert_eq!(queue.len(), 30);
    drop(waiting(limiter.acquire("quiet")));
}

#[test]
fn slots_are_held_by_weight_whatever_the_requests_cost() {
    let bed = Bed::memory();
    let clients = [
        Client { weight: 3.0, holds: 3, ..CLIENT },
        Client { key: "b", every: 2, holds: 8, ..CLIENT },
    ];
    let [heavy, light] = play(&bed, &shared(&bed, "3 at once"), clients, 1500);
    let [heavy, light] =
        [(heavy, 3), (light, 8)].map(|(fates, holds)| starts(&fates).count() * holds);
    assert!((2.85..3.15).contains(&(heavy as f64 / light as f64)), "{heavy} to {light}");
    assert!(heavy + light >= 3 * 1500);
}

#[test]
fn a_rate_is_spent_smoothly_and_fully_and_a_light_client_hardly_waits() {
    // The estimates are right, too high, and larger than the bucket.
    for (reserve, cost, every) in [(400, 400, 2), (900, 400, 2), (5000, 5000, 10)] {
        let bed = Bed::memory();
        let batch = Client { key: "batch", every, reserve, cost, holds: 10, ..CLIENT };
        let chat = Client { key: "chat", every: 10, reserve: 100, cost: 100, holds: 10, ..CLIENT };
        let [batches, chats] = play(&bed, &shared(&bed, "50000/10s"), [batch, chat], 2000);
        let all = starts(&batches).map(|at| (at, cost)).chain(starts(&chats).map(|at| (at, 100)));
        let spent = |from: u32, ticks: u32| -> u64 {
            all.clone()
                .filter(|(at, _)| (from..from + ticks).contains(at))
                .map(|(_, cost)| cost)
                .sum()
        };
        assert!((0..2000).all(|from| spent(from, 500) <= 50_000), "{reserve}");
        assert!(spent(0, 50) <= 12_000, "{reserve}: {}", spent(0, 50));
        assert!(spent(500, 1500) >= 135_000, "{reserve}: {}", spent(500, 1500));
        assert!(longest_wait(&chats) < 0.5, "{reserve}");
    }
}

#[test]
fn a_cost_above_a_rate_is_refused_for_good_and_a_check_counts_too() {
    let limiter = shared(&Bed::memory(), "100/1h");
    let decision = limiter.charge("a").cost(101).check().wait();
    assert_eq!((decision.reason(), decision.retry_after()), (Reason::CostTooHigh, None));
    assert!(limiter.charge("a").cost(100).check().wait().is_allowed());
    let decision = limiter.check("b").wait();
    assert_eq!(
        (decision.reason(), decision.retry_after()),
        (Reason::NoCapacity, Some(seconds(3600.0)))
    );

    _ = limiter.charge("a").cost(100).refund().wait();
    assert!(limiter.check("b").wait().is_allowed());
    _ = limiter.charge("a").cost(99).spend().wait();
    assert!(!limiter.check("b").wait().is_allowed());
}

#[test]
fn a_check_cannot_hold_a_slot_of_a_capacity() {
    for capacity in ["auto", "4 at once"] {
        assert_eq!(
            shared(&Bed::memory(), capacity).check("a").wait().reason(),
            Reason::NeedsPermit
        );
    }
}

#[test]
fn a_number_holds_across_processes_that_share_a_store() {
    let redis = Redis::start();
    let at_once = |text: &str| text.parse::<Capacity>().unwrap().with_max_delay(seconds(0.0));
    let fleet = [(); 2].map(|()| Bed::redis(&redis.url()));
    for (capacity, admitted) in [("3 at once", 3), ("80/1h", 10)] {
        let limiters = fleet
            .each_ref()
            .map(|bed| bed.named(capacity, Quota::UNLIMITED).with_capacity(at_once(capacity)));
        let all = limiters
            .iter()
            .cycle()
            .zip(0..30_u64)
            .map(|(limiter, key)| limiter.acquire(key).wait());
        assert_eq!(Vec::from_iter(all.flatten()).len(), admitted, "{capacity}");
    }
}

#[test]
fn a_waiter_gets_a_slot_that_another_process_frees() {
    let redis = Redis::start();
    let capacity = "1 at once".parse::<Capacity>().unwrap().with_max_delay(testkit::TIMEOUT);
    let store = || testkit::middleware::patient_store(&redis.url());
    let [one, other] =
        [(); 2].map(|()| Limiter::for_capacity("site", capacity).with_store(store()));
    let held = one.acquire("a").wait().unwrap();
    let waiter = std::thread::spawn({
        let acquiring = other.acquire("b");
        || acquiring.wait()
    });
    testkit::eventually("it waits", || other.capacity_status(0).unwrap().waiting == 1);
    drop(held);
    assert!(waiter.join().unwrap().is_ok());
}

#[test]
fn a_shadow_says_what_would_wait_or_be_shed_and_holds_nothing_back() {
    for capacity in ["2 at once", "20/1s"] {
        let bed = Bed::memory();
        let limiter = shared(&bed, capacity).with_shadow(true);
        let clients =
            [Client { holds: 100, ..CLIENT }, Client { key: "quiet", every: 100, ..CLIENT }];
        assert_eq!(play(&bed, &limiter, clients, 400).each_ref().map(longest_wait), [0.0; 2]);
        let status = limiter.capacity_status(5).unwrap();
        assert!(status.delayed > 0 && status.shed_over_share > 100, "{status:?}");
        assert_eq!(status.clients.iter().filter(|it| it.shed > 0).count(), 1, "{status:?}");
    }
}

#[test]
fn a_limiter_with_only_a_capacity_stores_nothing_and_obeys_bans_and_overrides() {
    let store = weirgate::MemoryStore::new();
    let limiter = Limiter::for_capacity("site", Capacity::AUTO).with_store(store.clone());
    assert!((0..100_u64).all(|key| limiter.acquire(key).wait().is_ok()));
    assert_eq!((store.keys(), limiter.quotas()), (0, vec![]));

    limiter.ban("banned", seconds(60.0)).wait().unwrap();
    limiter.set_override("hog", Quota::per_hour(1), None).wait().unwrap();
    let reasons =
        ["banned", "hog", "hog"].map(|key| limiter.acquire(key).wait().decided().reason());
    assert_eq!(reasons, [Reason::Banned, Reason::WithinLimit, Reason::LimitReached]);
}

#[test]
fn auto_holds_a_long_queue_while_it_is_unsure_unless_a_delay_is_set() {
    let with_delay = Capacity::AUTO.with_max_delay(seconds(1.0));
    for (capacity, goes_on_at) in [(Capacity::AUTO, 5.0), (with_delay, 1.0)] {
        let bed = Bed::memory();
        let limiter = bed.named("site", Quota::UNLIMITED).with_capacity(capacity);
        let [calm] = play(&bed, &limiter, [Client { every: 10, holds: 1, ..CLIENT }], 500);
        assert_eq!(longest_wait(&calm), 0.0);

        // Nothing responds, so these may be long polls.
        let mut polls = Vec::from_iter((0..1000).map(|_| limiter.acquire("polls")));
        let mut permits = Vec::new();
        let mut poll_all_at = |time: f64| {
            bed.at(10.0 + time);
            polls
                .retain_mut(|it| poll(it).map(|permit| permits.push(permit.unwrap())).is_pending());
            polls.len()
        };
        let emptied = (0..400).map(|tick| f64::from(tick) * TICK).find(|&at| poll_all_at(at) == 0);
        assert!((goes_on_at..goes_on_at + 0.3).contains(&emptied.unwrap()), "{emptied:?}");
    }
}
