//! A process of the command, which can be killed and started again.

use std::fmt;
use std::path::Path;
use std::process::Command;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use testkit::{Process, free_port, get};

use crate::machine::{descriptors, megabytes};

pub struct Instance {
    pub name: &'static str,
    /// Under `envoy`, this is the gRPC port.
    pub port: u16,
    pub admin: u16,
    /// The requests that it has admitted under the rule that records usage.
    pub billed: AtomicU64,
    running: Mutex<(Command, Process)>,
    /// Goes up by one at each kill and at each restart.
    life: AtomicU64,
}

#[derive(Clone)]
pub struct Usage {
    pub megabytes: f64,
    pub descriptors: usize,
    keys: u64,
}

impl Instance {
    pub fn start(name: &'static str, binary: &Path, home: &Path, words: &str) -> Self {
        let [port, json, admin] = [(); 3].map(|()| free_port());
        let listen = if words.starts_with("envoy") {
            format!("--grpc-listen 127.0.0.1:{port} --listen 127.0.0.1:{json}")
        } else {
            format!("--listen 127.0.0.1:{port}")
        };
        let mut command = Command::new(binary);
        command
            .args(format!("{words} {listen} --admin 127.0.0.1:{admin}").split(' '))
            .current_dir(home)
            .env("STATE_DIRECTORY", home)
            // By default the allocator keeps freed pages for a while, in swings that would hide a leak.
            .envs([("MIMALLOC_PURGE_DELAY", "0"), ("MIMALLOC_ALLOW_THP", "0")]);
        let process = Process::serving(&mut command, port);
        Self {
            name,
            port,
            admin,
            billed: 0.into(),
            running: (command, process).into(),
            life: 0.into(),
        }
    }

    pub fn kill_and_restart(&self) {
        self.assert_sound();
        let (command, process) = &mut *self.running.lock().unwrap();
        self.life.fetch_add(1, SeqCst);
        process.kill();
        *process = Process::serving(command, self.port);
        process.await_output("listening");
        self.life.fetch_add(1, SeqCst);
    }

    /// Runs `action`, and says whether the instance was up all that time.
    pub fn during<T>(&self, action: impl FnOnce(u64) -> T) -> (T, bool) {
        let life = self.life.load(SeqCst);
        let result = action(life);
        (result, life.is_multiple_of(2) && life == self.life.load(SeqCst))
    }

    pub fn assert_sound(&self) {
        let (_, process) = &mut *self.running.lock().unwrap();
        assert!(process.is_running() && !process.output().contains("panicked"), "{}", self.name);
    }

    pub fn metric(&self, name: &str) -> u64 {
        let metrics = get(self.admin, "/metrics").send().body;
        metrics.lines().find_map(|line| line.strip_prefix(name)?.trim().parse().ok()).unwrap()
    }

    pub fn usage(&self) -> Usage {
        let process = self.running.lock().unwrap().1.id();
        Usage {
            megabytes: megabytes(process, "VmRSS").unwrap(),
            descriptors: descriptors(process),
            keys: self.metric("weirgate_keys"),
        }
    }
}

impl fmt::Display for Usage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.0} MiB, {} descriptors, {} keys", self.megabytes, self.descriptors, self.keys)
    }
}
