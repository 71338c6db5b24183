//! The lines of a file, however it was saved.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use bzip2::bufread::MultiBzDecoder;
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::bufread::MultiGzDecoder;
use indicatif::ProgressBar;
use serde::Deserialize;
use serde_json::value::RawValue;

const BUFFER: usize = 64 << 10;
/// How many bytes tell whether a file is one JSON document.
const START: u64 = 64;
/// The rest of a longer line is not read.
const MAX_LINE: u64 = 1 << 20;

pub struct Lines {
    reader: Box<dyn BufRead>,
    line: Vec<u8>,
    /// Whether the file is a JSON array, or JSON with indents. Each of its objects then counts as a line.
    is_document: bool,
    /// That of the last line that was read.
    pub number: u64,
}

impl Lines {
    /// `-` is standard input.
    pub fn open(path: &Path, progress: &ProgressBar) -> io::Result<Self> {
        let is_stdin = path.as_os_str() == "-";
        let file: Box<dyn Read> =
            if is_stdin { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
        let mut file = BufReader::new(progress.wrap_read(file));
        let bytes: Box<dyn Read> = match file.fill_buf()? {
            [0x1f, 0x8b, ..] => Box::new(MultiGzDecoder::new(file)),
            [b'B', b'Z', b'h', b'1'..=b'9', ..] => Box::new(MultiBzDecoder::new(file)),
            _ => Box::new(file),
        };
        let text = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes);
        let mut text = BufReader::with_capacity(BUFFER, text);
        let mut start = Vec::new();
        text.by_ref().take(START).read_to_end(&mut start)?;
        let is_document = match start.trim_ascii_start() {
            [b'[', rest @ ..] => rest.trim_ascii_start().starts_with(b"{"),
            rest => rest.starts_with(b"{\n") || rest.starts_with(b"{\r\n"),
        };
        let reader = Box::new(io::Cursor::new(start).chain(text));
        Ok(Self { reader, line: Vec::new(), is_document, number: 0 })
    }

    /// Without the space around it.
    pub fn next(&mut self) -> io::Result<Option<&[u8]>> {
        if self.is_document {
            return self.next_object();
        }
        // A log that was truncated while its server went on writing has zeros where its old lines were.
        self.skip(|byte| byte == 0)?;
        self.line.clear();
        match self.reader.by_ref().take(MAX_LINE).read_until(b'\n', &mut self.line)? as u64 {
            0 => return Ok(None),
            MAX_LINE if !self.line.ends_with(b"\n") => _ = self.reader.skip_until(b'\n')?,
            _ => {}
        }
        self.number += 1;
        Ok(Some(self.line.trim_ascii()))
    }

    fn next_object(&mut self) -> io::Result<Option<&[u8]>> {
        self.skip(|byte| byte.is_ascii_whitespace() || b"[,]".contains(&byte))?;
        if self.reader.fill_buf()?.is_empty() {
            return Ok(None);
        }
        self.number += 1;
        let mut json = serde_json::Deserializer::from_reader(self.reader.by_ref().take(MAX_LINE));
        let object = Box::<RawValue>::deserialize(&mut json).map_err(|error| {
            io::Error::other(format!("entry {} is not valid JSON: {error}", self.number))
        })?;
        self.line = object.get().replace('\r', "").into();
        Ok(Some(&self.line))
    }

    fn skip(&mut self, is_skipped: impl Fn(u8) -> bool) -> io::Result<()> {
        loop {
            let len = self.reader.fill_buf()?.iter().take_while(|&&byte| is_skipped(byte)).count();
            if len == 0 {
                return Ok(());
            }
            self.reader.consume(len);
        }
    }
}
