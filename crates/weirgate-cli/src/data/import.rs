//! `weirgate import`. It reads the file three times: to check it, to check it against the store, and to apply it.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, BufReader, Seek};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::{Value, json};
use weirgate::store::{ExportLine, StoreError};
use weirgate_rules::config::UserError;
use weirgate_rules::text::count;

use super::file::Reader;
use super::{Source, SourceArgs, progress};
use crate::runtime::block_on;

/// A page takes no more lines once it has this many, or about this many bytes.
const PAGE_LINES: usize = 1000;
const PAGE_BYTES: usize = 256 << 10;

#[derive(clap::Args)]
pub struct Options {
    /// A file from `weirgate export`, or - for standard input
    file: PathBuf,
    /// Check the file, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    source: SourceArgs,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Step {
    Compare,
    Apply,
}

pub fn run(options: &Options) -> Result<String> {
    let name = &options.file.display().to_string();
    let file = &open(&options.file).with_context(|| UserError(format!("cannot read {name}")))?;
    let records = check(file, name)?;
    block_on(async {
        let source = options.source.open(!options.dry_run)?;
        send(&source, file, name, Step::Compare).await.context("nothing was imported")?;
        if options.dry_run {
            return Ok(format!("{name} can be imported: {}\n", count(records, "record")));
        }
        if let Source::Store(engine) = &source {
            engine.store.registry.usage().keep_stored_days().await?;
        }
        let too_old = send(&source, file, name, Step::Apply)
            .await
            .context("the import is not complete; run it again")?;
        let imported = count(records.saturating_sub(too_old), "record");
        Ok(match too_old {
            0 => format!("imported {imported}\n"),
            _ => format!(
                "imported {imported}, and left out {too_old} with usage from before usage_retention\n"
            ),
        })
    })?
}

/// What can be read only once, such as a pipe, is copied first.
fn open(path: &Path) -> io::Result<File> {
    let mut input: Box<dyn io::Read> = match path == Path::new("-") {
        true => Box::new(io::stdin()),
        false if path.is_file() => return File::open(path),
        false => Box::new(File::open(path)?),
    };
    let mut copy = tempfile::tempfile()?;
    io::copy(&mut input, &mut copy).map(|_| copy)
}

fn read<'a>(
    mut file: &'a File,
    name: &'a str,
    doing: &str,
) -> Result<Reader<'a, impl io::BufRead + use<'a>>> {
    file.rewind()?;
    let progress =
        progress(&format!("{doing} {{wide_bar}} {{percent}}%"), Some(file.metadata()?.len()));
    Reader::new(BufReader::new(progress.wrap_read(file)), name)
}

/// Returns the number of records.
fn check(file: &File, name: &str) -> Result<u64> {
    let mut reader = read(file, name, "checking")?;
    let (mut records, mut keys) = (0, HashSet::new());
    while let Some(line) = reader.next_record()? {
        if line.account().is_some_and(|account| !account.keys().iter().all(|key| keys.insert(*key)))
        {
            return Err(reader.error("this account has a key that an earlier one has"));
        }
        records += 1;
    }
    Ok(records)
}

/// Returns how many records were too old to keep.
async fn send(source: &Source, file: &File, name: &str, step: Step) -> Result<u64> {
    let mut reader = read(file, name, if step == Step::Apply { "importing" } else { "comparing" })?;
    let (mut page, mut bytes, mut too_old) = (Vec::new(), 0, 0);
    while let Some(line) = reader.next_record()? {
        if step == Step::Apply || line.account().is_some() {
            bytes += line.to_string().len();
            page.push(line);
        }
        if page.len() == PAGE_LINES || bytes >= PAGE_BYTES {
            too_old += send_page(source, std::mem::take(&mut page), step, false).await?;
            bytes = 0;
        }
    }
    Ok(too_old + send_page(source, page, step, true).await?)
}

async fn send_page(
    source: &Source,
    lines: Vec<ExportLine>,
    step: Step,
    is_last: bool,
) -> Result<u64> {
    match source {
        Source::Instance(admin) => {
            let lines = Vec::from_iter(lines.iter().map(ExportLine::to_string));
            let body = json!({"lines": lines, "dry_run": step == Step::Compare, "last": is_last});
            let response: Value = serde_json::from_slice(&admin.post("/v1/import", &body).await?)?;
            Ok(response["too_old"].as_u64().unwrap_or(0))
        }
        Source::Store(engine) if step == Step::Compare => {
            engine.store.registry.check_import(&lines).await.map(|()| 0).map_err(explain)
        }
        Source::Store(engine) => {
            let too_old = engine.store.registry.import(lines).await.map_err(explain)?;
            if is_last {
                engine.store.registry.finish_import().await?;
                engine.store.memory.save().await?;
            }
            Ok(too_old as u64)
        }
    }
}

fn explain(error: StoreError) -> anyhow::Error {
    if error.is_invalid() { UserError(error.to_string()).into() } else { error.into() }
}
