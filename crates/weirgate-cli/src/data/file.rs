//! The export file, version 1.
//!
//! It has a first line that names it, a line for each record, and a last line with the number of records. Each
//! line after the first ends in a tab and the CRC-32 of the rest, so that damage is found with its line.
//!
//! | Line | Its other parts |
//! |---|---|
//! | `overrides`, `bans`, `accounts`, `events` | `DIGEST:NAME` with the name in hex, and the record's value |
//! | `usage` | `DIGEST:RULE` with the rule in hex, the day, and a line of usage |
//! | `end` | the number of records |

use std::io::{self, BufRead, Read, Write};

use anyhow::Result;
use weirgate::store::ExportLine;
use weirgate_rules::config::UserError;

const TITLE: &str = "weirgate export ";
const VERSION: &str = "1";
const END: &str = "end\t";
const MAX_LINE: u64 = 256 << 10;

pub struct Writer<W> {
    out: W,
    records: u64,
}

impl<W: Write> Writer<W> {
    pub fn new(mut out: W) -> io::Result<Self> {
        writeln!(out, "{TITLE}{VERSION}").map(|()| Self { out, records: 0 })
    }

    pub fn add(&mut self, line: &str) -> io::Result<()> {
        self.records += 1;
        writeln!(self.out, "{line}\t{}", checksum(line))
    }

    /// Returns the number of records.
    pub fn finish(mut self) -> io::Result<u64> {
        let records = self.records;
        self.add(&format!("{END}{records}"))?;
        self.out.flush().map(|()| records)
    }
}

fn checksum(line: &str) -> String {
    let mut crc = flate2::Crc::new();
    crc.update(line.as_bytes());
    format!("{:08x}", crc.sum())
}

pub struct Reader<'a, R> {
    input: R,
    name: &'a str,
    line: u64,
    records: u64,
}

impl<'a, R: BufRead> Reader<'a, R> {
    pub fn new(input: R, name: &'a str) -> Result<Self> {
        let mut reader = Self { input, name, line: 0, records: 0 };
        let first = reader.next_line()?.unwrap_or_default();
        match first.trim_start_matches('\u{feff}').trim_start().strip_prefix(TITLE) {
            Some(VERSION) => Ok(reader),
            Some(rest) if rest.contains('\r') => {
                Err(reader.error("its lines end in CR alone; save it with LF"))
            }
            Some(_) => Err(reader.error("this export is from a later release")),
            None => {
                Err(reader.error("this is not an export, which starts with \"weirgate export 1\""))
            }
        }
    }

    pub fn error(&self, why: impl std::fmt::Display) -> anyhow::Error {
        UserError(format!("{}, line {}: {why}; nothing was imported", self.name, self.line.max(1)))
            .into()
    }

    /// `None` after the last record, once the file has proved whole.
    pub fn next_record(&mut self) -> Result<Option<ExportLine>> {
        let line =
            self.next_line()?.ok_or_else(|| self.error("the file is cut off after this line"))?;
        let checked =
            line.rsplit_once('\t').filter(|(text, sum)| checksum(text).eq_ignore_ascii_case(sum));
        let (text, _) =
            checked.ok_or_else(|| self.error("this line is damaged, or has been edited"))?;
        let Some(count) = text.strip_prefix(END) else {
            self.records += 1;
            return text.parse().map(Some).map_err(|why| self.error(why));
        };
        if count != self.records.to_string() {
            return Err(self.error(format!(
                "{count} records were exported, and the file has {}",
                self.records
            )));
        }
        self.next_line()?.map_or(Ok(None), |_| {
            Err(self.error("this comes after the end; import one file at a time"))
        })
    }

    /// The next line that is not blank, without the spaces at its end.
    fn next_line(&mut self) -> Result<Option<String>> {
        loop {
            let mut bytes = Vec::new();
            let len = (&mut self.input).take(MAX_LINE).read_until(b'\n', &mut bytes)? as u64;
            self.line += u64::from(len > 0);
            match str::from_utf8(bytes.trim_ascii_end()) {
                _ if len == 0 => return Ok(None),
                _ if len == MAX_LINE => return Err(self.error("this line is longer than 256 KiB")),
                Ok("") => {}
                Ok(line) => return Ok(Some(line.into())),
                Err(_) => return Err(self.error("this line is not UTF-8")),
            }
        }
    }
}
