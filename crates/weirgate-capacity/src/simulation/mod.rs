//! Seeded scenarios, in simulated time. Most tests draw many applications and kinds of traffic.

mod calm;
mod overload;
mod targets;
mod traffic;
mod upstream;
mod world;

use fastrand::Rng;

use self::traffic::{Pace, Source, Spread};
use self::upstream::Kind;

/// An application, drawn from 1 to 1,000 workers and pages of 1 ms to 30 s.
#[derive(Clone, Copy, Debug)]
struct App {
    kind: Kind,
    workers: usize,
    /// The mean time of a page, in seconds.
    page: f64,
    spread: Spread,
}

impl App {
    /// Requests a second. More would only make the tests slow.
    const MAX_RATE: f64 = 500.0;

    fn draw(rng: &mut Rng) -> Self {
        let kind = rng.choice([Kind::Backlog, Kind::Backlog, Kind::SharedCpu, Kind::FailFast]);
        let (kind, spread) = (kind.unwrap(), rng.choice(Spread::ALL).unwrap());
        loop {
            let workers = between(rng, 1.0, 1000.0).round() as usize;
            let app = Self { kind, workers, page: between(rng, 0.001, 30.0), spread };
            // Quiet clients of a full upstream need a worker to come free within their second.
            if app.rate() <= Self::MAX_RATE && (kind != Kind::FailFast || app.rate() >= 20.0) {
                return app;
            }
        }
    }

    /// The requests that it can serve in a second.
    fn rate(self) -> f64 {
        self.workers as f64 / self.page
    }

    /// The time in which anything can be learned about it: a second, two pages or sixteen responses.
    fn beat(self) -> f64 {
        (2.0 * self.page).max(16.0 / self.rate()).max(1.0)
    }

    /// Clients that together ask for `load` times the capacity.
    fn source(self, clients: u64, load: f64) -> Source {
        Source::new(clients, Pace::Open(load * self.rate()), self.page, self.spread)
    }
}

/// Every order of magnitude is as likely.
fn between(rng: &mut Rng, low: f64, high: f64) -> f64 {
    low * (high / low).powf(rng.f64())
}

fn for_seeds<T>(count: u64, judge: impl Fn(u64, &mut Rng) -> T) -> Vec<T> {
    (0..count).map(|seed| judge(seed, &mut Rng::with_seed(seed ^ 0x5eed_0000_0000))).collect()
}

fn mean(values: impl IntoIterator<Item = f64>) -> f64 {
    let values = Vec::from_iter(values);
    values.iter().sum::<f64>() / values.len() as f64
}

/// Prints what a test has measured, for `--nocapture`.
fn show(figures: &str) {
    println!("{}: {figures}", std::thread::current().name().unwrap());
}
