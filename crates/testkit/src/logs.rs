use std::io::Write;
use std::sync::{Mutex, Once};

static LINES: Mutex<Vec<u8>> = Mutex::new(Vec::new());

/// Captures what all threads of this process log at the info level and above.
pub struct Logs;

impl Logs {
    pub fn capture() -> Self {
        static STARTED: Once = Once::new();
        STARTED.call_once(|| tracing_subscriber::fmt().with_writer(|| Self).init());
        Self
    }

    /// The lines that contain `text`. Tests share the log, so `text` should be unique to the test.
    pub fn with(&self, text: &str) -> Vec<String> {
        let all = String::from_utf8(LINES.lock().unwrap().clone()).unwrap();
        all.lines().filter(|line| line.contains(text)).map(str::to_owned).collect()
    }
}

impl Write for Logs {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        LINES.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}
