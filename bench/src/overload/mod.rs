//! Floods on real sockets, beside Envoy's adaptive concurrency filter and no protection.

mod chart;
mod gunicorn;
mod sharing;
mod sides;

use std::ops::Range;
use std::time::Duration;

use testkit::Workers;
use testkit::crowd::{self, Crowd, Exchange, share_served};

use self::sides::Side;
use crate::report::Report;

/// When an attack begins, and how long after a change the figures are taken from, in seconds.
const ATTACK: f64 = 10.0;
const ALLOWANCE: f64 = 5.0;
const ENDLESS: u32 = u32::MAX;

/// An application, and an attack of five times its capacity.
#[derive(Clone, Copy)]
struct Scene {
    name: &'static str,
    workers: usize,
    /// Its only page, and the seconds that this takes.
    page: (&'static [(&'static str, f64)], f64),
    attackers: u32,
    /// When half of the workers die.
    halves: Option<f64>,
}

const HOG: Scene = Scene {
    name: "one hog",
    workers: 8,
    page: (&[("/80", 1.0)], 0.08),
    attackers: 1,
    halves: None,
};
const SWARM: Scene = Scene { name: "a swarm of new addresses", attackers: ENDLESS, ..HOG };
const WIDE: Scene = Scene { workers: 64, page: (&[("/500", 1.0)], 0.5), ..HOG };

const SCENES: [Scene; 7] = [
    HOG,
    SWARM,
    Scene { name: "a swarm that reuses 500 addresses", attackers: 500, ..HOG },
    Scene { name: "one hog, and half of the workers die", halves: Some(20.0), ..HOG },
    Scene { name: "a swarm, and half of the workers die", halves: Some(20.0), ..SWARM },
    Scene { name: "one hog on 64 workers of 500 ms", ..WIDE },
    Scene { name: "a swarm on 64 workers of 500 ms", attackers: ENDLESS, ..WIDE },
];

pub fn compare(report: &mut Report) {
    let binary = crate::machine::weirgate();
    let mut rows = String::new();
    for scene in SCENES.into_iter().filter(|scene| report.wants(scene.name)) {
        let results = Side::all(|side| scene.play(side, &binary));
        let cells = results.each_ref().map(|[quiet, attack]| {
            let served = share_served(quiet, &scene.judged());
            format!(
                "{:.1}%, {:.0}%",
                100.0 * served,
                100.0 * scene.used(quiet.iter().chain(attack))
            )
        });
        rows += &row(scene.name, cells);
        if scene.name == SWARM.name {
            chart::write(&results.map(|[quiet, _]| quiet), scene.judged().end);
        }
    }
    let name = "calm traffic, 85% at 5 ms and 15% at 500 ms";
    if report.wants(name) {
        rows += &row(name, Side::all(|side| format!("{:.1}%", 100.0 * calm(side, &binary))));
    }
    if !rows.is_empty() {
        let titles =
            row("Quiet clients served, and capacity used", Side::ALL.map(|it| it.name().into()));
        report.note(format!("{titles}{}|\n{rows}", "|---".repeat(Side::ALL.len() + 1)));
    }
    gunicorn::measure(report, &binary);
    sharing::measure(report, &binary);
}

fn row(name: &str, cells: [String; Side::ALL.len()]) -> String {
    let row = format!("| {name} | {} |\n", cells.join(" | "));
    eprint!("{row}");
    row
}

impl Scene {
    fn judged(self) -> Range<f64> {
        let start = self.halves.unwrap_or(ATTACK) + ALLOWANCE;
        start..start + 20.0
    }

    fn play(self, side: Side, binary: &std::path::Path) -> [Vec<Exchange>; 2] {
        let (workers, (paths, time)) = (Workers::start(self.workers), self.page);
        let front = side.start(binary, workers.port);
        let (during, patience) = (0.0..self.judged().end, 2.0 + 2.0 * time);
        let quiet = Crowd { network: 1, addresses: 20, rate: 20.0, during, paths, patience };
        let attack = Crowd {
            network: 16,
            addresses: self.attackers,
            rate: 5.0 * self.workers as f64 / time,
            during: ATTACK..quiet.during.end,
            ..quiet
        };
        std::thread::scope(|scope| {
            if let Some(time) = self.halves {
                let workers = &workers;
                scope.spawn(move || {
                    std::thread::sleep(Duration::from_secs_f64(time));
                    workers.lose(self.workers / 2);
                });
            }
            crowd::run(front.port, [quiet, attack])
        })
    }

    /// The part of the workers' time that went to responses for which a client was still waiting.
    fn used<'a>(self, all: impl Iterator<Item = &'a Exchange>) -> f64 {
        let judged = self.judged();
        let served = all.filter(|it| it.is_served() && judged.contains(&(it.sent + it.took)));
        let workers = if self.halves.is_some() { self.workers / 2 } else { self.workers };
        served.count() as f64 * self.page.1 / (workers as f64 * (judged.end - judged.start))
    }
}

/// At 65% of the capacity of 8 workers.
fn calm(side: Side, binary: &std::path::Path) -> f64 {
    let workers = Workers::start(8);
    let front = side.start(binary, workers.port);
    let (paths, during) = (&[("/5", 0.85), ("/500", 0.15)], 0.0..60.0);
    let crowd = Crowd { network: 1, addresses: 20, rate: 65.6, during, paths, patience: 10.0 };
    let [all] = crowd::run(front.port, [crowd.clone()]);
    share_served(&all, &crowd.during)
}
