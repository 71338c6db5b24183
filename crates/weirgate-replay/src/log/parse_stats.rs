//! Statistics on the lines that were read: their formats, the guesses made, and the skipped lines.

use serde::Serialize;
use weirgate_rules::rules::Target;
use weirgate_rules::text::{moment, printable, printable_up_to};

use super::format::{Layout, MAX_USER_AGENT, ParsedLine, Record};
use super::redact::redact;

const EXAMPLES: usize = 5;

#[derive(Default)]
pub struct ParseStats {
    pub formats: Vec<Format>,
    pub caveats: Vec<Caveat>,
    pub skipped: u64,
    pub skipped_examples: Vec<SkippedLine>,
}

#[derive(Serialize)]
pub struct Format {
    /// Such as `Combined inside syslog`.
    pub name: String,
    pub lines: u64,
    pub example: Example,
    #[serde(skip)]
    names: Vec<&'static str>,
}

/// One line as it was parsed, without the query, which may hold a secret.
#[derive(Serialize)]
pub struct Example {
    pub file: String,
    pub line: u64,
    pub time: String,
    pub client: String,
    pub method: Option<String>,
    pub path: Option<String>,
    pub status: Option<u16>,
    pub bytes: Option<u64>,
    pub user_agent: Option<String>,
}

/// A caveat about how some lines were parsed.
pub struct Caveat {
    /// The message, which follows a count such as "12 lines".
    pub text: &'static str,
    pub lines: u64,
    /// The file and line number of the first such line.
    pub first: String,
}

#[derive(Serialize)]
pub struct SkippedLine {
    pub file: String,
    pub line: u64,
    pub text: String,
    /// The variable of `--format` at which the line stops matching.
    #[serde(skip)]
    pub stops_at: Option<String>,
}

impl ParseStats {
    pub fn add(
        &mut self,
        ParsedLine { record, format, caveats }: &ParsedLine,
        file: &str,
        line: u64,
    ) {
        let example = || Example::new(record, file, line);
        match self.formats.iter_mut().find(|known| known.names[..] == format[..]) {
            Some(known) => {
                known.lines += 1;
                if known.example.path.is_none() && record.request().is_some() {
                    known.example = example();
                }
            }
            None => self.formats.push(Format {
                name: format.join(" inside "),
                lines: 1,
                example: example(),
                names: format.to_vec(),
            }),
        }
        for &text in caveats {
            match self.caveats.iter_mut().find(|known| known.text == text) {
                Some(known) => known.lines += 1,
                None => {
                    self.caveats.push(Caveat { text, lines: 1, first: format!("{file}:{line}") });
                }
            }
        }
    }

    pub fn skip(&mut self, line: impl FnOnce() -> SkippedLine) {
        self.skipped += 1;
        if self.skipped_examples.len() < EXAMPLES {
            self.skipped_examples.push(line());
        }
    }
}

impl Example {
    fn new(record: &Record, file: &str, line: u64) -> Self {
        let (method, target) = record.request().unzip();
        Self {
            file: file.into(),
            line,
            time: moment(record.time / 1_000_000).to_string(),
            client: record.sender.to_string(),
            method: method.filter(|method| !method.is_empty()).map(printable),
            path: target.map(|target| printable(Target::parse(target).shown_path())),
            status: record.status,
            bytes: record.bytes,
            user_agent: record.user_agent().map(|agent| printable_up_to(MAX_USER_AGENT, &agent)),
        }
    }

    /// Each field's label and value, for display.
    pub fn fields(&self) -> [(&'static str, String); 7] {
        let shown = |value: Option<String>| value.unwrap_or_else(|| "(none)".into());
        [
            ("time", self.time.clone()),
            ("client", self.client.clone()),
            ("method", shown(self.method.clone())),
            ("path", shown(self.path.clone())),
            ("status", shown(self.status.map(|status| status.to_string()))),
            ("bytes", shown(self.bytes.map(|bytes| bytes.to_string()))),
            ("user agent", shown(self.user_agent.clone())),
        ]
    }
}

impl SkippedLine {
    pub fn new(file: &str, line: u64, text: &[u8], format: Option<&Layout>) -> Self {
        let stops_at = format.and_then(|format| format.stops_at(text)).map(Into::into);
        Self { file: file.into(), line, text: printable(&redact(text)), stops_at }
    }
}
