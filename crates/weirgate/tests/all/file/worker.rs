//! The other processes of the tests. Each is this program again, with one job.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use testkit::Process;
use weirgate::{FileStore, KeyDigest, Limiter, ManualClock, OnStoreFailure};

use super::Place;
use crate::bed::{ALL, passes, quota};

impl Place {
    pub(super) fn worker(&self, job: &str) -> Process {
        self.worker_under(Command::new("env"), job)
    }

    /// `launcher` runs the program that is its last argument.
    pub(super) fn worker_under(&self, mut launcher: Command, job: &str) -> Process {
        launcher.arg(std::env::current_exe().unwrap()).env("JOB", job).env("FILE", &self.path);
        Process::spawn(launcher.args(["--ignored", "--nocapture", "--exact", "file::worker::main"]))
    }
}

/// The numbers that a worker has printed, once it has ended.
pub fn results(mut worker: Process) -> Vec<u64> {
    assert!(worker.wait().success());
    let output = worker.output();
    output.lines().filter_map(|line| line.split_once("result ")?.1.parse().ok()).collect()
}

#[test]
#[ignore = "the other tests start this as a process"]
fn main() {
    let [job, path] = ["JOB", "FILE"].map(|name| std::env::var(name).unwrap());
    let builder = FileStore::builder().timeout(testkit::TIMEOUT);
    // A clock at zero finds nothing expired among the counters of a test with a clock of its own.
    let builder = if job == "neighbour" { builder.clock(ManualClock::new()) } else { builder };
    let store = match builder.open(&path) {
        Ok(store) => store,
        Err(error) => return println!("{error}"),
    };
    let named = |name: &str, quota| {
        Limiter::new(name, quota).with_store(store.clone()).on_store_failure(OnStoreFailure::Deny)
    };
    let limiter = |name, text: &str| named(name, text.parse().unwrap());
    let print = |number: usize| println!("result {number}");
    println!("started");

    match Vec::from_iter(job.splitn(2, ' '))[..] {
        ["neighbour"] => loop {
            assert!(limiter("neighbour", "1000000/month").check("a").wait().is_allowed());
            std::thread::sleep(Duration::from_millis(2));
        },
        ["race"] => {
            testkit::eventually("all have started", || {
                Path::new(&path).with_extension("go").exists()
            });
            for algorithm in ALL {
                print(passes(&named("api", quota("100/30d", algorithm)), "a", 100));
            }
            let (user, team) =
                (limiter("user", "60/1h"), limiter("team", "150/1h").with_usage_record());
            let both = || user.charge(std::process::id()).and(team.charge("t")).check().wait();
            print((0..100).filter(|_| both().is_allowed()).count());
            print(user.peek(std::process::id()).wait().quotas()[0].used() as usize);
            let slots = limiter("slots", "7 at once");
            print(
                (0..7)
                    .filter(|_| slots.acquire("a").wait().map(|it| it.into_bytes()).is_ok())
                    .count(),
            );
            let claim = |account: weirgate::Account| account.with_keys([KeyDigest::of("sk-1")]);
            let name = std::process::id().to_string();
            print(team.registry().update_account(&name, claim).wait().is_ok().into());
            weirgate::flush().wait();
        }
        ["hammer"] => {
            let (one, other) =
                (limiter("one", "1000000000/30d"), limiter("other", "1000000000/month"));
            loop {
                assert!(one.charge("a").and(other.charge("a")).check().wait().is_allowed());
                println!("passed");
            }
        }
        ["check", text] => {
            let limiter = limiter("api", text);
            print(passes(&limiter, "a", 3));
            print(limiter.peek("a").wait().retry_after().unwrap_or_default().as_secs() as usize);
        }
        ["fill"] => {
            let limiter = limiter("api", "1/1h");
            print((0..100_000).take_while(|key| limiter.check(*key).wait().is_allowed()).count());
            println!("{}", store.health().unwrap_err());
        }
        _ => panic!("no such job"),
    }
}
