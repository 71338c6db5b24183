//! Merges several logs into one stream of records, in order of time.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::io::IsTerminal;
use std::path::{Path, PathBuf};

use indicatif::{ProgressBar, ProgressStyle};
use weirgate_rules::config::UserError;

use super::format::Record;
use super::options::ReadOptions;
use super::parse_stats::ParseStats;
use super::sorter::{Disorder, Sorter};
use super::source::{Source, name_of};

pub struct Logs<'a> {
    options: &'a ReadOptions,
    /// A file is open only while its time range is being read, since there may be thousands.
    logs: Vec<(&'a Path, Option<Source<'a>>)>,
    /// The next time in each unfinished log, with the log's index in `logs`.
    next_times: BinaryHeap<Reverse<(u64, usize)>>,
    sorter: Sorter,
    parse_stats: ParseStats,
    progress: ProgressBar,
}

impl<'a> Logs<'a> {
    pub fn open(paths: &'a [PathBuf], options: &'a ReadOptions) -> Result<Self, UserError> {
        if paths.iter().filter(|path| path.as_os_str() == "-").count() > 1 {
            return Err(UserError("standard input can be read only once".into()));
        }
        let progress = progress_bar(paths);
        let mut parse_stats = ParseStats::default();
        let mut logs = Vec::new();
        let mut empty = None;
        for path in paths {
            let mut at_start = ParseStats::default();
            let is_file = path.as_os_str() != "-" && path.is_file();
            let (progress, parse_stats) = if is_file {
                (&ProgressBar::hidden(), &mut at_start)
            } else {
                (&progress, &mut parse_stats)
            };
            let skipped_before = parse_stats.skipped;
            let source = Source::open(path, options, progress, parse_stats)?;
            match source.position() {
                Some(start) => logs.push((start, &**path, Some(source).filter(|_| !is_file))),
                None if parse_stats.skipped > skipped_before => {
                    return Err(unknown(path, parse_stats, options));
                }
                // A log that has just been rotated is empty.
                None => empty = Some(path),
            }
        }
        if let (true, Some(path)) = (logs.is_empty(), empty) {
            return Err(UserError(format!("{} has no request in it", name_of(path))));
        }
        // Sorting makes ties between files independent of the order in which they were named.
        logs.sort_by_key(|&(start, path, _)| (start, path));
        Ok(Self {
            options,
            next_times: logs
                .iter()
                .enumerate()
                .map(|(at, (start, ..))| Reverse((*start, at)))
                .collect(),
            logs: logs.into_iter().map(|(_, path, source)| (path, source)).collect(),
            sorter: Sorter::default(),
            parse_stats,
            progress,
        })
    }

    /// The next record. Time goes back only where [`Disorder`] counts a restart.
    pub fn next(&mut self) -> Result<Option<Record>, UserError> {
        loop {
            let next_time = self.next_times.peek().map(|&Reverse(next_time)| next_time);
            match (self.sorter.next(next_time.map(|(position, _)| position)), next_time) {
                (None, Some((_, at))) => self.read_batch(at)?,
                (record, _) => return Ok(record),
            }
        }
    }

    fn read_batch(&mut self, at: usize) -> Result<(), UserError> {
        self.next_times.pop();
        let (path, slot) = &mut self.logs[at];
        let mut source = match slot.take() {
            Some(source) => source,
            None => Source::open(path, self.options, &self.progress, &mut self.parse_stats)?,
        };
        for (record, line) in source.batch.drain(..) {
            self.sorter.add(record, || format!("{}:{line}", name_of(path)));
        }
        source.read_batch(&mut self.parse_stats)?;
        if let Some(position) = source.position() {
            self.next_times.push(Reverse((position, at)));
            *slot = Some(source);
        }
        Ok(())
    }

    pub fn finish(self) -> (ParseStats, Disorder) {
        self.progress.finish_and_clear();
        (self.parse_stats, self.sorter.disorder)
    }
}

fn unknown(path: &Path, parse_stats: &ParseStats, options: &ReadOptions) -> UserError {
    let name = name_of(path);
    let first = parse_stats.skipped_examples.iter().find(|line| line.file == name);
    let advice = match &options.format {
        Some(_) => match first.and_then(|first| first.stops_at.as_ref()) {
            Some(variable) => format!("no line fits --format, and the first stops fitting at ${variable}"),
            None => "no line fits --format".into(),
        },
        None => "no line has a client and a time in a known format.\n\
            For a format of your own, give --format the string of nginx's log_format or Apache's LogFormat.\n\
            Known are Common and Combined, W3C, and the logs of nginx in JSON, Caddy, Traefik, HAProxy, \
            Envoy, IIS, Nginx Proxy Manager, AWS, Google Cloud, Cloudflare and Weirgate; plain, gzip or bzip2"
            .into(),
    };
    let example = first.map(|first| format!("\nline {}: {}", first.line, first.text));
    UserError(format!("{name} has no request in it: {advice}{}", example.unwrap_or_default()))
}

fn progress_bar(paths: &[PathBuf]) -> ProgressBar {
    if !std::io::stderr().is_terminal() {
        return ProgressBar::hidden();
    }
    let sizes = paths
        .iter()
        .map(|path| path.metadata().ok().filter(|found| found.is_file()).map(|found| found.len()));
    let (bar, template) = match sizes.sum() {
        Some(total) => (ProgressBar::new(total), "{wide_bar} {bytes} of {total_bytes}, {eta} left"),
        None => (ProgressBar::no_length(), "{spinner} {bytes} read"),
    };
    match ProgressStyle::with_template(template) {
        Ok(style) => bar.with_style(style),
        Err(_) => bar,
    }
}
