//! An upstream that is not overloaded sees no refusals.

use fastrand::Rng;

use super::traffic::{Pace, Source, Spread};
use super::upstream::Kind;
use super::world::{Scenario, Tally};
use super::{App, between, for_seeds, mean, show};

/// `traffic` gets an application and its number of clients. All may come through one address.
fn does_no_harm(traffic: impl Fn(App, u64, &mut Rng) -> Vec<Source>) {
    let results = for_seeds(250, |seed, rng| {
        let mut app = App::draw(rng);
        // Calm traffic would fail at a small one, whatever we do.
        if app.kind == Kind::FailFast && app.workers < 100 {
            app.kind = Kind::Backlog;
        }
        let clients = rng.choice([1, 20, 1000]).unwrap();
        let sources = traffic(app, clients, rng);
        let scenario = Scenario::new(app.kind, app.workers, sources, 0.0..40.0 * app.beat());
        let tallies = scenario.run(seed).tallies;
        let sum = |of: fn(&Tally) -> usize| tallies.iter().map(of).sum::<usize>() as f64;
        let latency = |tally: &Tally| mean(tally.latencies.iter().copied());
        let unprotected = || Scenario { instances: 0, ..scenario.clone() }.run(seed).tallies;
        let has_waited = tallies[0].waited > 0.0;
        let slowdown =
            if has_waited { latency(&tallies[0]) / latency(&unprotected()[0]) } else { 1.0 };
        (sum(|it| it.shed) / sum(|it| it.sent), slowdown)
    });
    let served = 1.0 - mean(results.iter().map(|it| it.0));
    let unharmed =
        mean(results.iter().map(|&(shed, slowdown)| f64::from(shed == 0.0 && slowdown < 1.5)));
    let slowdown = mean(results.iter().map(|it| it.1));
    let figures = format!("served {served:.4}, latency {slowdown:.2}x, unharmed {unharmed:.3}");
    show(&figures);
    assert!(served >= 0.999 && slowdown < 1.4 && unharmed >= 0.92, "{figures}");
}

#[test]
fn steady_traffic_with_any_tail() {
    does_no_harm(|app, clients, rng| vec![app.source(clients, 0.1 + 0.6 * rng.f64())]);
}

#[test]
fn bursts() {
    does_no_harm(|app, clients, rng| {
        // Each is up to two seconds of work, or one request for each worker.
        let size = (rng.f64() * (2.0 * app.rate()).max(app.workers as f64)).ceil() as usize;
        let bursts =
            Source { pace: Pace::Bursts(size, 10.0 * app.beat()), ..app.source(clients, 0.0) };
        vec![app.source(clients, 0.4), bursts.during(rng.f64() * 5.0..f64::INFINITY)]
    });
}

#[test]
fn a_rise_in_demand() {
    does_no_harm(|app, clients, rng| {
        let before = between(rng, 0.01, 0.2);
        vec![
            app.source(clients, before),
            app.source(clients, 0.7 - before).during(10.0 * app.beat()..f64::INFINITY),
        ]
    });
}

#[test]
fn a_shift_towards_slow_pages() {
    does_no_harm(|app, clients, rng| {
        // In one step or in five, from pages that were up to a hundred times as fast.
        let (speedup, steps) = (between(rng, 3.0, 100.0), rng.choice([1, 5]).unwrap());
        let share = rng.choice([0.3, 0.6, 1.0]).unwrap();
        let phase = |step: u32| {
            let from = if step == 0 { 0.0 } else { f64::from(8 + 2 * step) * app.beat() };
            let until =
                if step == steps { f64::INFINITY } else { f64::from(10 + 2 * step) * app.beat() };
            let slow = share * f64::from(step) / f64::from(steps);
            let fast = Source {
                work: app.page / speedup,
                ..app.source(clients, 0.65 * (1.0 - slow) + 1e-9)
            };
            [fast, app.source(clients, 0.65 * slow + 1e-9)].map(|source| source.during(from..until))
        };
        (0..=steps).flat_map(phase).collect()
    });
}

#[test]
fn long_polls_sockets_and_downloads() {
    does_no_harm(|app, clients, rng| {
        let idle = between(rng, 1.0, 120.0);
        let pace = match rng.bool() {
            true => Pace::Open(between(rng, 0.02, 3.0) * app.rate()),
            false => {
                Pace::Closed(between(rng, 10.0, 2000.0).min(idle * app.rate()).ceil() as usize)
            }
        };
        let spread = rng.choice([Spread::Even, Spread::Exponential]).unwrap();
        let polls = Source { idle, ..Source::new(clients, pace, 0.0, spread) };
        let from = rng.choice([0.0, 10.0 * app.beat()]).unwrap();
        vec![app.source(clients, between(rng, 0.05, 0.65)), polls.during(from..f64::INFINITY)]
    });
}

#[test]
fn errors_that_have_nothing_to_do_with_load() {
    does_no_harm(|app, clients, rng| {
        let from = 10.0 * app.beat();
        let until = from + between(rng, 0.3, 30.0) * app.beat();
        let failing = Source { errors: rng.choice([0.3, 1.0]).unwrap(), ..app.source(1, 0.3) };
        vec![app.source(clients, 0.4), failing.during(from..until)]
    });
}
