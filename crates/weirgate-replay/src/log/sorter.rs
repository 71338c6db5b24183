//! Sorts records by time, in a bounded buffer.

use std::collections::{BTreeMap, VecDeque};

use super::format::Record;

const SECOND: u64 = 1_000_000;
/// A line is still sorted if it is out of order by at most this many seconds, or `DISORDER_LINES`
/// lines.
const DISORDER_SECONDS: u64 = 300;
const DISORDER_LINES: usize = 20_000;
/// Bounds the memory for a log with more lines than this in five minutes.
const MAX_WAITING: usize = 1_000_000;
/// This many late lines in a row mean that the log has gone back in time.
const RESTART_LINES: usize = 200;

#[derive(Default)]
pub struct Sorter {
    /// The buffered records by their second, and within a second in the order read.
    waiting: BTreeMap<u64, Vec<Record>>,
    waiting_len: usize,
    sorted: VecDeque<Record>,
    /// The time of the last record that was sorted.
    reached: u64,
    /// The current run of records that came too late to be sorted.
    behind: Vec<Record>,
    /// The file and line number of the first of those records.
    first_behind: String,
    pub disorder: Disorder,
}

/// How often the logs were too far out of order, with the file and line number of each first case.
#[derive(Default)]
pub struct Disorder {
    pub late_lines: u64,
    pub first_late: Option<String>,
    pub restarts: u64,
    pub first_restart: Option<String>,
}

impl Sorter {
    pub fn add(&mut self, record: Record, location: impl FnOnce() -> String) {
        if record.time >= self.reached {
            self.flush_late_lines();
            return self.hold(record);
        }
        if self.behind.is_empty() {
            self.first_behind = location();
        }
        self.behind.push(record);
        if self.behind.len() == RESTART_LINES {
            self.restart();
        }
    }

    /// The next record that is safe to release. `position` is the time that reading has reached, or
    /// `None` at the end of the logs.
    pub fn next(&mut self, position: Option<u64>) -> Option<Record> {
        if self.sorted.is_empty() {
            match position {
                Some(position) if !self.is_settled(position) => return None,
                Some(_) => {}
                None => self.flush_late_lines(),
            }
            self.sort_oldest_second();
        }
        self.sorted.pop_front()
    }

    fn is_settled(&self, position: u64) -> bool {
        let Some((oldest, records)) = self.waiting.first_key_value() else { return false };
        let is_old = oldest + DISORDER_SECONDS < position / SECOND;
        (is_old && self.waiting_len - records.len() >= DISORDER_LINES)
            || self.waiting_len > MAX_WAITING
    }

    fn hold(&mut self, record: Record) {
        let second = record.time / SECOND;
        match self.waiting.last_entry().filter(|last| *last.key() == second) {
            Some(last) => last.into_mut().push(record),
            None => self.waiting.entry(second).or_default().push(record),
        }
        self.waiting_len += 1;
    }

    fn sort_oldest_second(&mut self) {
        let Some((_, mut records)) = self.waiting.pop_first() else { return };
        records.sort_by_key(|record| record.time);
        self.waiting_len -= records.len();
        self.reached = records.last().map_or(self.reached, |last| last.time);
        if self.sorted.is_empty() {
            self.sorted = records.into();
        } else {
            self.sorted.extend(records);
        }
    }

    fn flush_late_lines(&mut self) {
        if self.behind.is_empty() {
            return;
        }
        self.disorder.late_lines += self.behind.len() as u64;
        self.disorder.first_late.get_or_insert_with(|| self.first_behind.clone());
        for mut record in std::mem::take(&mut self.behind) {
            record.time = self.reached;
            self.hold(record);
        }
    }

    fn restart(&mut self) {
        self.disorder.restarts += 1;
        self.disorder.first_restart.get_or_insert_with(|| self.first_behind.clone());
        while !self.waiting.is_empty() {
            self.sort_oldest_second();
        }
        self.reached = 0;
        for record in std::mem::take(&mut self.behind) {
            self.hold(record);
        }
    }
}
