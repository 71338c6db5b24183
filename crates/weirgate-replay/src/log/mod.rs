//! Reads access logs, and merges them into one stream in order of time.

pub mod format;
mod lines;
mod merge;
mod options;
mod parse_stats;
mod read_ahead;
mod redact;
mod sorter;
mod source;

use std::path::{Path, PathBuf};

use weirgate_rules::config::UserError;

pub use self::format::{MAX_USER_AGENT, Record, Sender, Wanted};
pub use self::options::ReadOptions;
pub use self::parse_stats::{Format, ParseStats, SkippedLine};
pub use self::read_ahead::read;
pub use self::sorter::Disorder;

pub fn refuse_to_overwrite<'a>(
    output: &Path,
    mut inputs: impl Iterator<Item = &'a PathBuf>,
) -> Result<(), UserError> {
    match output.canonicalize() {
        Ok(target)
            if inputs.any(|input| input.canonicalize().is_ok_and(|input| input == target)) =>
        {
            Err(UserError(format!(
                "--html would overwrite {}, which is an input",
                output.display()
            )))
        }
        _ => Ok(()),
    }
}
