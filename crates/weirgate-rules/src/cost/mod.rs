//! Reads a request's actual cost from its response, while the response streams through.

mod documents;
mod event_stream;
mod llm;
mod outcome;
mod pointer;
mod prices;
mod scanner;
mod source;

use std::io::Write;

use flate2::write::{MultiGzDecoder, ZlibDecoder};
use http::HeaderMap;
use http::header::{CONTENT_ENCODING, CONTENT_TYPE, HeaderName};

use self::documents::Documents;
pub use self::llm::Usage;
use self::llm::UsageReader;
pub use self::outcome::{Cost, Ending};
use self::pointer::PointerReader;
pub use self::prices::{Kind, Price, PriceList, read_litellm};
use self::scanner::{Parse, Sink, nanodollars, units};
pub use self::source::Source;

/// Reads the cost of one response, in bounded memory.
pub struct Reader(State);

enum State {
    Header(HeaderName, Parse, Option<u64>),
    Bytes(u64),
    Json(Decoder<PointerReader>),
    Llm(Box<Decoder<UsageReader>>),
}

impl Reader {
    /// `headers` are the response's headers.
    pub fn new(source: &Source, headers: &HeaderMap) -> Self {
        Self::with(source, headers, units)
    }

    /// Reads a header's or a pointer's number as dollars. The cost is then in billionths.
    pub fn of_dollars(source: &Source, headers: &HeaderMap) -> Self {
        Self::with(source, headers, nanodollars)
    }

    fn with(source: &Source, headers: &HeaderMap, parse: Parse) -> Self {
        let mut reader = Self(match source {
            Source::Header(name) => State::Header(name.clone(), parse, None),
            Source::Bytes => State::Bytes(0),
            Source::Json(pointer) => {
                State::Json(Decoder::new(PointerReader::new(pointer, parse), headers))
            }
            Source::Llm => State::Llm(Decoder::new(UsageReader::new(headers), headers).into()),
        });
        reader.read_headers(headers);
        reader
    }

    /// Reads headers or trailers. The last valid value wins.
    pub fn read_headers(&mut self, headers: &HeaderMap) {
        if let State::Header(name, parse, cost) = &mut self.0 {
            let mut lines = headers.get_all(&*name).iter().rev();
            *cost = lines.find_map(|line| parse(line.as_bytes())).or(*cost);
        }
    }

    pub fn read_data(&mut self, chunk: &[u8]) {
        match &mut self.0 {
            State::Header(..) => {}
            State::Bytes(bytes) => *bytes += chunk.len() as u64,
            State::Json(decoder) => decoder.feed(chunk),
            State::Llm(decoder) => decoder.feed(chunk),
        }
    }

    pub fn cost(&self, ending: Ending) -> Cost {
        match &self.0 {
            State::Header(_, _, cost) => cost.map_or(Cost::AtLeast(0), Cost::Exact),
            State::Bytes(bytes) => Cost::Exact(*bytes),
            State::Json(decoder) => decoder.cost(ending),
            State::Llm(decoder) => decoder.cost(ending),
        }
    }

    /// The service tier in which a language model says that it has worked, such as `priority`.
    pub fn service_tier(&self) -> Option<&str> {
        let State::Llm(decoder) = &self.0 else { return None };
        decoder.sink().ok()?.service_tier.as_deref()
    }

    /// The usage that a language model has reported so far, and the model's name.
    pub fn usage(&self) -> Option<(Usage, Option<&str>)> {
        let State::Llm(decoder) = &self.0 else { return None };
        decoder.sink().ok().map(|reader| (reader.usage(), reader.model()))
    }
}

/// Decompresses a body. The upstream is asked not to compress, but may do so anyway.
enum Decoder<S: Sink> {
    Plain(Documents<S>),
    Gzip(Box<MultiGzDecoder<Documents<S>>>),
    Deflate(Box<ZlibDecoder<Documents<S>>>),
    /// The body is in an unsupported coding, or is damaged. Holds the cost so far.
    Failed(u64),
}

impl<S: Sink> Decoder<S> {
    fn new(sink: S, headers: &HeaderMap) -> Self {
        let header = |name| headers.get(name).map_or(&[][..], |value| value.as_bytes());
        let documents = Documents::new(sink, &header(CONTENT_TYPE).to_ascii_lowercase());
        match &*header(CONTENT_ENCODING).to_ascii_lowercase() {
            b"" | b"identity" => Self::Plain(documents),
            b"gzip" | b"x-gzip" => Self::Gzip(Box::new(MultiGzDecoder::new(documents))),
            b"deflate" => Self::Deflate(Box::new(ZlibDecoder::new(documents))),
            _ => Self::Failed(0),
        }
    }

    fn feed(&mut self, chunk: &[u8]) {
        let decoder: &mut dyn Write = match self {
            Self::Plain(documents) => return documents.feed(chunk),
            Self::Gzip(decoder) => decoder,
            Self::Deflate(decoder) => decoder,
            Self::Failed(_) => return,
        };
        if decoder.write_all(chunk).and_then(|()| decoder.flush()).is_err() {
            let (Cost::Exact(so_far) | Cost::AtLeast(so_far)) = self.cost(Ending::Interrupted);
            *self = Self::Failed(so_far);
        }
    }

    /// If the body could not be decoded, the error is the cost so far.
    fn sink(&self) -> Result<&S, u64> {
        match self {
            Self::Plain(documents) => Ok(&documents.sink),
            Self::Gzip(decoder) => Ok(&decoder.get_ref().sink),
            Self::Deflate(decoder) => Ok(&decoder.get_ref().sink),
            Self::Failed(so_far) => Err(*so_far),
        }
    }

    fn cost(&self, ending: Ending) -> Cost {
        self.sink().map_or_else(Cost::AtLeast, |sink| sink.cost(ending))
    }
}

#[cfg(test)]
mod tests;
