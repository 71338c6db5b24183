//! Reads access logs, and merges them into one stream in order of time.

mod ahead;
mod findings;
pub mod format;
mod lines;
mod merge;
mod options;
mod outline;
mod sorter;
mod source;

use std::path::{Path, PathBuf};

use weirgate_rules::config::BadUsage;

pub use self::ahead::read;
pub use self::findings::{Findings, Format, SkippedLine};
pub use self::format::{Record, Sender, Wanted};
pub use self::options::Instructions;
pub use self::sorter::Disorder;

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
