//! Access logs, read and merged into one stream in order of time.

mod format;
mod source;

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::io::IsTerminal;
use std::path::{Path, PathBuf};

use indicatif::{ProgressBar, ProgressStyle};

pub use self::format::{Record, Sender, Wanted};
use self::source::Source;
pub use self::source::{Irregularities, SkippedLine};
use crate::config::BadUsage;

pub struct Logs {
    /// With the record that each has ready.
    sources: Vec<(Source, Option<Record>)>,
    /// The times of those records, with their places.
    next: BinaryHeap<Reverse<(u64, usize)>>,
    progress: ProgressBar,
}

impl Logs {
    pub fn open(paths: &[PathBuf], wanted: Wanted) -> Result<Self, BadUsage> {
        if paths.iter().filter(|path| path.as_os_str() == "-").count() > 1 {
            return Err(BadUsage("standard input can be read only once".into()));
        }
        let progress = progress_bar(paths);
        let mut sources = Vec::new();
        for path in paths {
            let mut source = Source::open(path, wanted.clone(), &progress)?;
            let first = source.next()?.ok_or_else(|| source.holds_no_request())?;
            sources.push((source, Some(first)));
        }
        // Ties between files then fall the same way in whatever order the files were named.
        sources.sort_by_cached_key(|(source, first)| {
            (first.as_ref().map(|record| record.time), source.name.clone())
        });
        let times = sources
            .iter()
            .enumerate()
            .filter_map(|(at, (_, first))| Some(Reverse((first.as_ref()?.time, at))));
        Ok(Self { next: times.collect(), sources, progress })
    }

    pub fn next(&mut self) -> Result<Option<Record>, BadUsage> {
        let Some(Reverse((_, at))) = self.next.pop() else { return Ok(None) };
        let (source, ready) = &mut self.sources[at];
        let following = source.next()?;
        self.next.extend(following.as_ref().map(|record| Reverse((record.time, at))));
        Ok(std::mem::replace(ready, following))
    }

    pub fn finish(self) -> Irregularities {
        self.progress.finish_and_clear();
        self.sources
            .into_iter()
            .map(|(source, _)| source.irregularities)
            .fold(Irregularities::default(), Irregularities::and)
    }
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

pub fn refuse_to_overwrite<'a>(
    output: &Path,
    mut inputs: impl Iterator<Item = &'a PathBuf>,
) -> Result<(), BadUsage> {
    match output.canonicalize() {
        Ok(target)
            if inputs.any(|input| input.canonicalize().is_ok_and(|input| input == target)) =>
        {
            Err(BadUsage(format!("--html would overwrite {}, which is an input", output.display())))
        }
        _ => Ok(()),
    }
}
