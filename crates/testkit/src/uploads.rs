//! Uploads from a client that sends the whole request before it reads, as Python's does.

use std::process::Command;

use crate::program;

const SCRIPT: &str = r#"
import http.client, sys, time
port, path, times, size, pause = int(sys.argv[1]), sys.argv[2], int(sys.argv[3]), int(sys.argv[4]), float(sys.argv[5])
client = http.client.HTTPConnection("127.0.0.1", port, timeout=40)
for _ in range(times):
    try:
        client.putrequest("POST", path)
        client.putheader("Content-Length", size)
        client.endheaders()
        time.sleep(pause)
        client.send(b"x" * size)
        response = client.getresponse()
        response.read()
        waits = " wait" if response.getheader("Retry-After") else ""
        print(f"{response.status}{waits}{' close' if response.will_close else ''}")
    except (OSError, http.client.HTTPException) as error:
        print(repr(error))
        client.close()
"#;

/// POSTs on one connection, which is opened again only if a response says that it closes.
#[derive(Clone, Copy)]
pub struct Uploads {
    pub path: &'static str,
    pub times: usize,
    pub size: usize,
    /// The pause between the head and the body.
    pub pause_ms: u32,
}

impl Uploads {
    pub fn of(times: usize, size: usize) -> Self {
        Self { path: "/", times, size, pause_ms: 0 }
    }

    /// For each upload, its error or its status. Then come ` wait` if it has `Retry-After`, and ` close`.
    pub fn to(self, port: u16) -> Vec<String> {
        let Self { path, times, size, pause_ms } = self;
        let arguments = format!("{port} {path} {times} {size} {}", f64::from(pause_ms) / 1000.0);
        let mut python = Command::new(program(&["python3"]));
        let output = python.args(["-c", SCRIPT]).args(arguments.split(' ')).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap().lines().map(str::to_owned).collect()
    }
}
