//! Usage that waits for a failing store, on disk, so that it outlives its process.
//!
//! A process has one file, and locks another beside it for as long as it lives. Whoever can take that lock takes
//! the batches over. They keep their writers and numbers, so the store still counts each once.
//!
//! In version 1, a file starts with `weirgate spool 1`. Each line has a writer, a batch's number, the rule in
//! hex, the day, the digest, whether the client is named, and a line of usage. The store skips a batch that
//! it has had. Redis remembers each writer's last batch for 30 days, and PostgreSQL for as long as it keeps
//! usage.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use super::book::Posting;
use super::day::Day;
use super::line::Line;

const TITLE: &str = "weirgate spool 1";

/// A batch's writer, its number and its postings.
pub(super) type Spooled = (u64, u64, Vec<Posting>);

pub(super) struct Spool {
    file: PathBuf,
    /// It is held while the file exists.
    lock: Option<File>,
}

impl Spool {
    pub fn new(folder: &Path, writer: u64) -> Self {
        Self { file: folder.join(format!("{writer:016x}.spool")), lock: None }
    }

    pub fn exists(&self) -> bool {
        self.lock.is_some()
    }

    /// After an error there is no file, since an old one may give a number to other postings than the store gets.
    pub fn save<'a>(
        &mut self,
        batches: impl Iterator<Item = (u64, u64, &'a [Posting])>,
    ) -> io::Result<()> {
        self.write(batches).inspect_err(|_| self.remove())
    }

    fn write<'a>(
        &mut self,
        batches: impl Iterator<Item = (u64, u64, &'a [Posting])>,
    ) -> io::Result<()> {
        if self.lock.is_none() {
            fs::create_dir_all(self.file.with_file_name(""))?;
            self.lock = Some(lock(&self.file)?);
        }
        let draft = self.file.with_extension("new");
        let mut out = BufWriter::new(create(&draft)?);
        writeln!(out, "{TITLE}")?;
        for (writer, number, postings) in batches {
            for Posting { limiter, day, digest, is_named, line } in postings {
                let limiter = hex::encode(limiter.as_bytes());
                writeln!(
                    out,
                    "{writer}\t{number}\t{limiter}\t{}\t{digest:032x}\t{is_named}\t{line}",
                    day.0
                )?;
            }
        }
        out.flush()?;
        fs::rename(draft, &self.file)
    }

    pub fn remove(&mut self) {
        if let Some(_lock) = self.lock.take() {
            for kind in ["spool", "new", "lock"] {
                _ = fs::remove_file(self.file.with_extension(kind));
            }
        }
    }

    /// The files of the processes that have ended, with their batches.
    pub fn orphans(folder: &Path) -> impl Iterator<Item = (Self, Vec<Spooled>)> {
        let files = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
        files.filter(|file| file.extension().is_some_and(|it| it == "spool")).filter_map(|file| {
            let lock = Some(lock(&file).ok()?);
            let batches = read(&fs::read_to_string(&file).ok()?);
            if batches.is_none() {
                let kept = file.with_extension("damaged");
                tracing::error!(file = %kept.display(), "this usage cannot be read, and is not in the record");
                _ = fs::rename(&file, kept);
            }
            Some((Self { file, lock }, batches.unwrap_or_default()))
        })
    }
}

fn create(path: &Path) -> io::Result<File> {
    let mut options = File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.write(true).create(true).truncate(true).open(path)
}

fn lock(file: &Path) -> io::Result<File> {
    let lock = create(&file.with_extension("lock"))?;
    lock.try_lock()?;
    Ok(lock)
}

fn read(text: &str) -> Option<Vec<Spooled>> {
    let mut lines = text.strip_suffix('\n')?.lines();
    lines.next().filter(|title| *title == TITLE)?;
    let mut batches: Vec<Spooled> = Vec::new();
    for line in lines {
        let [writer, number, limiter, day, digest, is_named, line] =
            Vec::from_iter(line.splitn(7, '\t')).try_into().ok()?;
        let posting = Posting {
            limiter: str::from_utf8(&hex::decode(limiter).ok()?).ok()?.into(),
            day: day.parse().ok().map(Day).filter(|day| *day <= Day::MAX)?,
            digest: u128::from_str_radix(digest, 16).ok()?,
            is_named: is_named.parse().ok()?,
            line: Line::parse(line)?,
        };
        let id = (writer.parse().ok()?, number.parse().ok()?);
        match batches.last_mut().filter(|last| (last.0, last.1) == id) {
            Some(last) => last.2.push(posting),
            None => batches.push((id.0, id.1, vec![posting])),
        }
    }
    Some(batches)
}
