//! One log, read in batches of records.

use std::io;
use std::path::Path;

use indicatif::ProgressBar;
use weirgate_rules::config::UserError;
use weirgate_rules::text::printable;

use super::format::{Parser, Record};
use super::lines::Lines;
use super::options::ReadOptions;
use super::parse_stats::{ParseStats, SkippedLine};

const BATCH: usize = 256;

pub struct Source<'a> {
    name: String,
    lines: Lines,
    parser: Parser<'a>,
    /// The next records, each with its line number.
    pub batch: Vec<(Record, u64)>,
}

pub fn name_of(path: &Path) -> String {
    match path.as_os_str().as_encoded_bytes() {
        b"-" => "standard input".into(),
        name => printable(name),
    }
}

impl<'a> Source<'a> {
    /// Opens the log, and reads its first batch.
    pub fn open(
        path: &Path,
        options: &'a ReadOptions,
        progress: &ProgressBar,
        parse_stats: &mut ParseStats,
    ) -> Result<Self, UserError> {
        let name = name_of(path);
        let lines = Lines::open(path, progress).map_err(|error| unreadable(&name, &error))?;
        let parser = Parser::new(&options.wanted, options.format.as_ref());
        let mut source = Self { name, lines, parser, batch: Vec::new() };
        source.read_batch(parse_stats)?;
        Ok(source)
    }

    /// The earliest time in the next batch, so that one line with a far later date does not move
    /// it. `None` at the end of the log.
    pub fn position(&self) -> Option<u64> {
        self.batch.iter().map(|(record, _)| record.time).min()
    }

    pub fn read_batch(&mut self, parse_stats: &mut ParseStats) -> Result<(), UserError> {
        while self.batch.len() < BATCH {
            let number = self.lines.number + 1;
            let line = self.lines.next().map_err(|error| unreadable(&self.name, &error))?;
            let Some(line) = line else { break };
            if line.is_empty() {
                continue;
            }
            if number == 1 && line.contains(&b'\r') && !line.contains(&0) {
                let advice = "its lines end in CR alone; convert them with tr '\\r' '\\n'";
                return Err(unreadable(&self.name, &io::Error::other(advice)));
            }
            if self.parser.take_remark(line) {
                continue;
            }
            if let Some(parsed) = self.parser.parse(line) {
                parse_stats.add(&parsed, &self.name, number);
                self.batch.push((parsed.record, number));
            } else {
                parse_stats.skip(|| SkippedLine::new(&self.name, number, line, self.parser.given));
            }
        }
        Ok(())
    }
}

fn unreadable(name: &str, error: &io::Error) -> UserError {
    UserError(format!("cannot read {name}: {error}"))
}
