//! Under a flood, quiet clients are served and the capacity is used, whatever the application.
//!
//! The floors are a little under what is reached. Most misses are slow applications, or narrow ones on shared
//! processors, which are still clearing the backlog of the first moments.

use fastrand::Rng;

use super::traffic::{Pace, Source};
use super::world::Scenario;
use super::{App, between, for_seeds, mean, show};

/// Twenty quiet clients, and from the tenth beat on `attack`.
fn flood(app: App, attack: Source) -> Scenario {
    let beat = app.beat();
    let sources = vec![app.source(20, 0.2), attack.during(10.0 * beat..f64::INFINITY)];
    Scenario::new(app.kind, app.workers, sources, 20.0 * beat..40.0 * beat)
}

/// Means over all applications.
struct Floor {
    /// The share of the quiet clients' requests that are served in time.
    served: f64,
    /// The share of the capacity that is used.
    used: f64,
    /// The share of the applications at which 99.5% are served.
    flawless: f64,
}

fn protects(floor: Floor, scenario: impl Fn(App, &mut Rng) -> Scenario) {
    let results = for_seeds(60, |seed, rng| {
        let app = App::draw(rng);
        let report = scenario(app, rng).run(seed);
        let slowest = (0..2000).map(|_| app.page * app.spread.draw(rng)).fold(0.0, f64::max);
        (report.tallies[0].served(2.0 * (app.beat() + slowest)), report.used)
    });
    let served = mean(results.iter().map(|it| it.0));
    let used = mean(results.iter().map(|it| it.1));
    let flawless = mean(results.iter().map(|it| f64::from(it.0 >= 0.995)));
    let figures = format!("served {served:.3}, used {used:.3}, flawless {flawless:.2}");
    show(&figures);
    assert!(
        served >= floor.served && used >= floor.used && flawless >= floor.flawless,
        "{figures}"
    );
}

#[test]
fn one_hog() {
    let floor = Floor { served: 0.94, used: 0.93, flawless: 0.75 };
    protects(floor, |app, _| flood(app, app.source(1, 5.0)));
}

#[test]
fn ten_hogs() {
    let floor = Floor { served: 0.94, used: 0.93, flawless: 0.7 };
    protects(floor, |app, _| flood(app, app.source(10, 5.0)));
}

#[test]
fn a_swarm() {
    let floor = Floor { served: 0.92, used: 0.93, flawless: 0.78 };
    protects(floor, |app, _| flood(app, app.source(Source::EVER_NEW, 5.0)));
}

#[test]
fn a_swarm_that_reuses_its_addresses() {
    let floor = Floor { served: 0.84, used: 0.93, flawless: 0.63 };
    protects(floor, |app, rng| flood(app, app.source(between(rng, 100.0, 5000.0) as u64, 5.0)));
}

#[test]
fn a_hog_that_waits_for_its_responses() {
    let floor = Floor { served: 0.92, used: 0.95, flawless: 0.7 };
    protects(floor, |app, rng| {
        let connections = between(rng, 5.0, 30.0) * app.workers as f64;
        flood(app, Source { pace: Pace::Closed(connections as usize), ..app.source(1, 0.0) })
    });
}

#[test]
fn a_hog_with_cheap_or_costly_requests() {
    let floor = Floor { served: 0.88, used: 0.93, flawless: 0.7 };
    protects(floor, |app, rng| {
        let cost = between(rng, 0.3, 5.0);
        flood(app, Source { work: app.page * cost, ..app.source(1, 5.0 / cost) })
    });
}

#[test]
fn a_mild_overload() {
    let floor = Floor { served: 0.93, used: 0.93, flawless: 0.68 };
    protects(floor, |app, _| Scenario {
        judged: 30.0 * app.beat()..60.0 * app.beat(),
        ..flood(app, app.source(1, 1.0))
    });
}

fn change(app: App, workers: usize) -> Scenario {
    let (change, judged) =
        (Some((25.0 * app.beat(), workers)), 30.0 * app.beat()..45.0 * app.beat());
    Scenario { change, judged, ..flood(app, app.source(1, 5.0)) }
}

#[test]
fn a_capacity_that_halves() {
    let floor = Floor { served: 0.89, used: 0.95, flawless: 0.7 };
    protects(floor, |app, _| change(app, app.workers.div_ceil(2)));
}

#[test]
fn a_capacity_that_doubles() {
    let floor = Floor { served: 0.94, used: 0.89, flawless: 0.8 };
    protects(floor, |app, _| change(app, 2 * app.workers));
}

#[test]
fn a_start_in_the_middle_of_an_overload() {
    let floor = Floor { served: 0.7, used: 0.9, flawless: 0.55 };
    protects(floor, |app, _| {
        let protected_from = 10.0 * app.beat() + app.page / 4.0;
        let judged = 30.0 * app.beat()..50.0 * app.beat();
        Scenario { protected_from, judged, ..flood(app, app.source(1, 5.0)) }
    });
}

#[test]
fn two_instances_on_one_upstream() {
    let floor = Floor { served: 0.84, used: 0.95, flawless: 0.53 };
    protects(floor, |app, _| {
        let judged = 25.0 * app.beat()..55.0 * app.beat();
        Scenario { instances: 2, judged, ..flood(app, app.source(1, 5.0)) }
    });
}
