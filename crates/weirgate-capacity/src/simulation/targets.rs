//! What must hold in every run, on applications like those of the benchmark.

use std::ops::Range;

use super::traffic::{Pace, Source, Spread};
use super::upstream::Kind;
use super::world::{Report, Scenario};
use super::{App, mean, show};

/// It serves 100 requests a second.
const APP: App = App { kind: Kind::Backlog, workers: 8, page: 0.08, spread: Spread::Even };
const WIDER: App = App { workers: 64, page: 0.5, ..APP };
const KINDS: [Kind; 3] = [Kind::Backlog, Kind::SharedCpu, Kind::FailFast];
const FLOOD: Range<f64> = 10.0..f64::INFINITY;

/// The quiet clients come first.
fn beside_quiet_clients(app: App, others: &[Source], judged: Range<f64>) -> Scenario {
    Scenario::new(app.kind, app.workers, [&[app.source(20, 0.2)], others].concat(), judged)
}

fn runs(scenario: &Scenario) -> impl Iterator<Item = Report> {
    (0..4).map(|seed| scenario.run(seed))
}

#[track_caller]
fn assert_protected(report: &Report, app: App) {
    let (served, used) = (report.tallies[0].served(1.0 + 3.0 * app.page), report.used);
    assert!(served >= 0.995 && used >= 0.9, "served {served:.3}, used {used:.3} of {app:?}");
}

#[test]
fn a_flood_is_met_within_five_seconds() {
    for app in KINDS.map(|kind| App { kind, ..APP }).into_iter().chain([WIDER]) {
        for addresses in [1, 500, Source::EVER_NEW] {
            let flood = [app.source(addresses, 5.0).during(FLOOD)];
            let scenario = beside_quiet_clients(app, &flood, 15.0..30.0);
            runs(&scenario).for_each(|report| assert_protected(&report, app));
        }
    }
}

#[test]
fn so_is_the_death_of_half_the_workers() {
    for app in [APP, App { kind: Kind::SharedCpu, ..APP }, WIDER] {
        let scenario = beside_quiet_clients(app, &[app.source(1, 5.0).during(FLOOD)], 25.0..40.0);
        let scenario = Scenario { change: Some((20.0, app.workers / 2)), ..scenario };
        runs(&scenario).for_each(|report| assert_protected(&report, app));
    }
}

#[test]
fn nothing_drifts_in_an_overload_of_three_hours() {
    for kind in KINDS {
        let app = App { kind, page: 0.4, ..APP };
        let flood = [app.source(1, 2.5).during(FLOOD)];
        let report = beside_quiet_clients(app, &flood, 10_200.0..10_800.0).run(1);
        assert_protected(&report, app);
        assert!((5.0..12.0).contains(&report.found.unwrap()), "{:?} of {app:?}", report.found);
    }
}

#[test]
fn newcomers_that_come_back_are_served_during_a_swarm() {
    let swarm = APP.source(Source::EVER_NEW, 5.0).during(FLOOD);
    let newcomers = APP.source(10, 0.1).during(20.0..f64::INFINITY);
    for report in runs(&beside_quiet_clients(APP, &[swarm, newcomers], 22.0..40.0)) {
        assert_protected(&report, APP);
        assert!(report.tallies[2].served(1.5) >= 0.99, "{}", report.tallies[2].served(1.5));
    }
}

#[test]
fn nothing_waits_when_the_flood_has_ended() {
    for kind in KINDS {
        let app = App { kind, ..APP };
        let flood = [app.source(1, 5.0).during(10.0..30.0)];
        for report in runs(&beside_quiet_clients(app, &flood, 32.0..60.0)) {
            // Where a full upstream fails, the rare request that finds it full does better to wait.
            let most = if kind == Kind::FailFast { app.page } else { 0.0 };
            let quiet = &report.tallies[0];
            assert!(
                quiet.waited <= most && quiet.shed == 0,
                "waited {} s at {app:?}",
                quiet.waited
            );
        }
    }
}

#[test]
fn time_is_shared_by_weight_whatever_the_costs() {
    for (heavy, usual) in [(0.04, 0.16), (0.16, 0.04)] {
        let busy = |work: f64| Source::new(1, Pace::Open(16.0 / work), work, Spread::Even);
        let sources = vec![Source { weight: 3.0, ..busy(heavy) }, busy(usual)];
        for report in runs(&Scenario::new(APP.kind, APP.workers, sources, 10.0..40.0)) {
            let ratio = report.tallies[0].held / report.tallies[1].held;
            assert!((2.7..3.3).contains(&ratio), "{ratio}");
        }
    }
}

#[test]
fn a_flood_of_the_costliest_page_does_not_leave_the_limit_high() {
    let page = |clients, rate, work| Source::new(clients, Pace::Open(rate), work, Spread::Even);
    let browsing = [page(10, 10.0, 0.003), page(8, 8.0, 0.03), page(2, 2.0, 0.2)];
    let sources = [&browsing[..], &[page(1, 400.0, 0.2).during(FLOOD)]].concat();
    let scenario = Scenario::new(Kind::Backlog, 4, sources, 15.0..30.0);
    let wait =
        mean(runs(&scenario).map(|report| mean(report.tallies[0].latencies.iter().copied())));
    show(&format!("the cheapest page takes {wait:.3} s"));
    assert!(wait < 0.2, "{wait}");
}

#[test]
fn a_small_application_is_not_buried_before_its_overload_is_sure() {
    let page = |clients, pace, work| Source::new(clients, pace, work, Spread::Even);
    for (workers, time) in [(1, 0.1), (2, 0.2), (3, 0.3), (4, 0.5)] {
        for pace in [Pace::Open(400.0), Pace::Closed(200)] {
            let browsing = [page(10, Pace::Open(1.5), 0.01), page(2, Pace::Open(0.2), time)];
            let sources = [&browsing[..], &[page(1, pace, time).during(FLOOD)]].concat();
            for report in runs(&Scenario::new(Kind::Backlog, workers, sources, 18.0..38.0)) {
                let wait = mean(report.tallies[0].latencies.iter().copied());
                assert!(wait < 2.0 * time, "{wait} s at {workers} workers under {pace:?}");
                assert_eq!(report.tallies[0].shed, 0);
            }
        }
    }
}
