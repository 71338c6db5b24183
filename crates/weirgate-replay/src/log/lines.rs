//! The lines of a file, however it was saved.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::bufread::MultiGzDecoder;
use indicatif::ProgressBar;

const BUFFER: usize = 64 << 10;
/// The rest of a longer line is not read.
const MAX_LINE: u64 = 1 << 20;

pub struct Lines {
    reader: Box<dyn BufRead>,
    line: Vec<u8>,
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
        let is_gzip = file.fill_buf()?.starts_with(b"\x1f\x8b");
        let bytes: Box<dyn Read> =
            if is_gzip { Box::new(MultiGzDecoder::new(file)) } else { Box::new(file) };
        let text = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes);
        let reader = Box::new(BufReader::with_capacity(BUFFER, text));
        Ok(Self { reader, line: Vec::new(), number: 0 })
    }

    /// Without the space around it.
    pub fn next(&mut self) -> io::Result<Option<&[u8]>> {
        self.skip_zeros()?;
        self.line.clear();
        match self.reader.by_ref().take(MAX_LINE).read_until(b'\n', &mut self.line)? as u64 {
            0 => return Ok(None),
            MAX_LINE if !self.line.ends_with(b"\n") => _ = self.reader.skip_until(b'\n')?,
            _ => {}
        }
        self.number += 1;
        Ok(Some(self.line.trim_ascii()))
    }

    /// A log that was truncated while its server went on writing has zeros where its old lines were.
    fn skip_zeros(&mut self) -> io::Result<()> {
        loop {
            let zeros = self.reader.fill_buf()?.iter().take_while(|&&byte| byte == 0).count();
            if zeros == 0 {
                return Ok(());
            }
            self.reader.consume(zeros);
        }
    }
}
