use std::fs::File;
use std::net::{SocketAddr, TcpStream};
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};

use socket2::{Domain, Socket, Type};
use tempfile::NamedTempFile;

use crate::eventually;

/// A port that no other test gets while this process lives. It is below the range that outgoing
/// connections use, and the port 10,000 above it is free for Cluster's bus.
pub fn free_port() -> u16 {
    let locks = std::env::temp_dir().join("weirgate-test-ports");
    std::fs::create_dir_all(&locks).unwrap();
    let first = 11_000 + (std::process::id() % 40 * 200) as u16;
    let claim = |&port: &u16| {
        let lock = File::create(locks.join(port.to_string())).unwrap();
        let claimed = lock.try_lock().is_ok() && is_free(port) && is_free(port + 10_000);
        if claimed {
            std::mem::forget(lock);
        }
        claimed
    };
    (first..21_000).find(claim).expect("a free port")
}

/// Binds without listening. A child that another thread is spawning briefly inherits the socket,
/// and a listening copy would be mistaken for the server that gets the port.
fn is_free(port: u16) -> bool {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    socket.set_reuse_address(true).unwrap();
    socket.bind(&SocketAddr::from(([127, 0, 0, 1], port)).into()).is_ok()
}

/// The first of `names` that is installed.
pub fn program(names: &[&str]) -> PathBuf {
    let find = |name| which::which(name).or_else(|_| which::which(format!("/usr/sbin/{name}")));
    let found = names.iter().find_map(|name| find(name).ok());
    found.unwrap_or_else(|| panic!("{} is not installed; ./scripts/test installs it", names[0]))
}

/// Runs an example that `cargo test` has built.
pub fn example(name: &str) -> Command {
    let path = std::env::current_exe().unwrap().parent().unwrap().with_file_name("examples");
    assert!(path.join(name).exists(), "build the examples first: cargo build --examples");
    let mut command = Command::new(path.join(name));
    command.env_remove("REDIS_URL");
    command
}

/// A child process, which is killed when this is dropped.
pub struct Process {
    child: Child,
    output: NamedTempFile,
}

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        let output = NamedTempFile::new().unwrap();
        let sink = || output.as_file().try_clone().unwrap();
        let child = command.stdin(Stdio::null()).stdout(sink()).stderr(sink()).spawn().unwrap();
        Self { child, output }
    }

    /// Spawns a server and waits until `port` accepts connections.
    pub fn serving(command: &mut Command, port: u16) -> Self {
        let mut process = Self::spawn(command);
        eventually("the server listens", || {
            assert!(process.is_running(), "{command:?} ended:\n{}", process.output());
            TcpStream::connect(("127.0.0.1", port)).is_ok()
        });
        process
    }

    /// Starts a server that takes its port from `$PORT`.
    pub fn on_free_port(command: &mut Command) -> (Self, u16) {
        let port = free_port();
        (Self::serving(command.env("PORT", port.to_string()), port), port)
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Standard output and error so far.
    pub fn output(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(self.output.path()).unwrap()).into_owned()
    }

    #[track_caller]
    pub fn await_output(&self, text: &str) {
        eventually(&format!("the output has {text:?}"), || self.output().contains(text));
    }

    pub fn signal(&self, name: &str) {
        let kill = format!("kill -{name} {}", self.id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
        // Signals arrive asynchronously, so a thread could still serve a request after `kill`
        // returns.
        if name == "STOP" {
            eventually("the process has stopped", || self.is_stopped());
        }
    }

    fn is_stopped(&self) -> bool {
        let threads = std::fs::read_dir(format!("/proc/{}/task", self.id())).unwrap();
        threads.flatten().all(|thread| {
            let status = std::fs::read_to_string(thread.path().join("status"));
            status.is_ok_and(|status| status.contains("State:\tT"))
        })
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    pub fn wait(&mut self) -> ExitStatus {
        eventually("the process ends", || !self.is_running());
        self.child.wait().unwrap()
    }

    pub fn kill(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            let output = self.output();
            let tail = output.floor_char_boundary(output.len().saturating_sub(700));
            eprintln!("--- output of process {}:\n{}", self.id(), &output[tail..]);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;
    use std::thread;

    use super::*;

    #[test]
    fn trying_a_port_leaves_no_listener_in_programs_that_other_threads_start() {
        let port = free_port();
        let start_programs = || (0..100).for_each(|_| _ = Command::new("true").status().unwrap());
        let starters = [(); 4].map(|()| thread::spawn(start_programs));
        while starters.iter().any(|starter| !starter.is_finished()) {
            assert!(is_free(port));
            assert!(TcpStream::connect(("127.0.0.1", port)).is_err());
        }
    }

    #[test]
    fn a_port_with_a_listener_is_not_free() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        assert!(!is_free(listener.local_addr().unwrap().port()));
    }
}
