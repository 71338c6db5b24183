//! The part of a response that reports its cost.

use std::fmt;
use std::str::FromStr;

use http::HeaderName;

use super::scanner::MAX_TEXT;

#[derive(Clone, PartialEq, Eq)]
pub enum Source {
    /// A header, or a trailer.
    Header(HeaderName),
    /// A JSON pointer into the body, or into each event of a stream.
    Json(String),
    Bytes,
    Llm,
}

impl Source {
    /// Whether the body is parsed, so that the upstream should not compress it.
    pub fn parses_body(&self) -> bool {
        matches!(self, Self::Json(_) | Self::Llm)
    }
}

impl FromStr for Source {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (kind, name) = text.split_once(':').unwrap_or((text, ""));
        match (&*kind.trim().to_lowercase(), name.trim()) {
            ("bytes", "") => Ok(Self::Bytes),
            ("llm", "") => Ok(Self::Llm),
            ("header", name) if let Ok(name) = name.parse() => Ok(Self::Header(name)),
            ("json", pointer) if pointer.starts_with('/') && pointer.len() < MAX_TEXT => {
                Ok(Self::Json(pointer.into()))
            }
            ("json", _) => Err(format!(
                "{text:?} needs a JSON pointer of under {MAX_TEXT} bytes, as in json:/usage/credits"
            )),
            _ => Err(format!(
                "{text:?} is not a source of costs; use header:NAME, json:POINTER, bytes or llm"
            )),
        }
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Header(name) => write!(f, "header:{name}"),
            Self::Json(pointer) => write!(f, "json:{}", pointer.escape_debug()),
            Self::Bytes => f.write_str("bytes"),
            Self::Llm => f.write_str("llm"),
        }
    }
}
