//! `weirgate export`.

use std::fs::File;
use std::io::{BufReader, BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use tempfile::NamedTempFile;
use weirgate::store::ExportLine;
use weirgate_rules::config::UserError;
use weirgate_rules::text::count;

use super::file::{Reader, Writer};
use super::{Source, SourceArgs, progress};
use crate::runtime::block_on;

#[derive(clap::Args)]
pub struct Options {
    /// The file to write. It is replaced only once the export is whole [default: standard output]
    file: Option<PathBuf>,
    #[command(flatten)]
    source: SourceArgs,
}

pub fn run(options: &Options) -> Result<String> {
    block_on(async {
        let source = options.source.open(false)?;
        let has_lost = source.warn_of_loss().await?;
        let Some(path) = options.file.as_deref().filter(|path| *path != Path::new("-")) else {
            return write(&source, std::io::stdout().lock()).await.map(|_| String::new());
        };
        let (name, replaces) = (path.display(), path.metadata().is_ok_and(|it| it.len() > 0));
        if replaces {
            ensure!(
                is_export(path),
                UserError(format!("{name} exists and is not an export, so it is left alone"))
            );
            ensure!(
                !has_lost,
                UserError(format!("{name} may have what Redis has lost; export to another file"))
            );
        }
        let unwritable = || format!("cannot write {}", path.display());
        let folder = std::path::absolute(path)?.with_file_name("");
        let draft = NamedTempFile::new_in(folder).with_context(unwritable)?;
        let records = write(&source, draft.as_file()).await?;
        ensure!(
            records > 0 || !replaces,
            UserError(format!(
                "the store is empty, so {name} is left alone; check --store and --store-prefix"
            ))
        );
        draft.as_file().sync_all().with_context(unwritable)?;
        draft.persist(path).with_context(unwritable)?;
        Ok(format!("exported {} to {}\n", count(records, "record"), path.display()))
    })?
}

fn is_export(path: &Path) -> bool {
    File::open(path).is_ok_and(|file| Reader::new(BufReader::new(file), "").is_ok())
}

async fn write(source: &Source, out: impl Write) -> Result<u64> {
    let progress = progress("{spinner} exporting: {human_pos} records", None);
    let mut writer = Writer::new(BufWriter::new(out))?;
    let mut after = None;
    loop {
        let (lines, next) = page(source, after.as_deref()).await?;
        lines.iter().try_for_each(|line| writer.add(line))?;
        progress.inc(lines.len() as u64);
        after = next;
        if after.is_none() {
            return Ok(writer.finish()?);
        }
    }
}

async fn page(source: &Source, after: Option<&str>) -> Result<(Vec<String>, Option<String>)> {
    match source {
        Source::Store(engine) => {
            let page = engine.store.registry.export(after).await?;
            Ok((page.lines.iter().map(ExportLine::to_string).collect(), page.next))
        }
        Source::Instance(admin) => {
            let page = admin.get("/v1/export", &[("after", after.unwrap_or_default())]).await?;
            let page: Value = serde_json::from_slice(&page)?;
            let lines = serde_json::from_value(page["lines"].clone())?;
            Ok((lines, page["next"].as_str().map(str::to_owned)))
        }
    }
}
