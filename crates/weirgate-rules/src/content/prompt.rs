//! Reads a request to a language model: its text, its media, and the options that affect metering.

use std::fmt;
use std::ops::Range;

use memchr::memchr;
use serde::de::{DeserializeSeed, Error, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use super::json::{self, Name};

/// The JSON members whose string value can be an image, a sound or a file, or a link to one.
const MEDIA_NAMES: [&str; 14] = [
    "url",
    "image_url",
    "audio_url",
    "video_url",
    "file_url",
    "file_id",
    "file_data",
    "file_uri",
    "fileUri",
    "data",
    "bytes",
    "image",
    "images",
    "base64",
];

const STREAM_OPTIONS: &str = "stream_options";

#[derive(Clone, Copy, Default)]
pub struct Prompt {
    /// The body's size, without its media.
    pub text_bytes: usize,
    /// The number of images, sounds and files.
    pub media: u64,
    /// Whether the request asks the server to respond before it has done the work.
    pub is_background: bool,
    /// Whether the body starts like JSON, but does not parse.
    pub is_malformed: bool,
    /// Whether the request asks for a stream without `stream_options.include_usage`.
    pub lacks_usage_option: bool,
}

impl Prompt {
    /// A body that is not JSON counts as one file if `is_upload` is set, and else as text.
    pub(super) fn read(body: &[u8], is_upload: bool) -> Self {
        let mut prompt = Self { text_bytes: body.len(), ..Self::default() };
        let Some(members) = Members::of(body) else {
            // A lenient server may still parse the body, and find options that were not seen here.
            prompt.is_malformed = json::looks_like_object(body);
            return if is_upload { Self { text_bytes: 0, media: 1, ..prompt } } else { prompt };
        };
        for (Name(name), value) in &members.0 {
            // A value that is nested too deeply to parse counts as text.
            _ = Media { prompt: &mut prompt, name }.deserialize(*value);
        }
        prompt.is_background = members.is_on("background") || members.is_on("deferred");
        let mut options = members.named(STREAM_OPTIONS).peekable();
        let has_option = options.peek().is_some()
            && options.all(|value| object(value).get("include_usage") == Some(&true.into()));
        prompt.lacks_usage_option = members.is_on("stream") && !has_option;
        prompt
    }
}

/// The body with `stream_options.include_usage` turned on. Every other byte stays as it is.
pub fn with_usage_option(body: &[u8]) -> Option<Vec<u8>> {
    let members = Members::of(body)?;
    let span = |value: &RawValue| -> Range<usize> {
        let start = value.get().as_ptr().addr() - body.as_ptr().addr();
        start..start + value.get().len()
    };
    let mut edits = Vec::from_iter(members.named(STREAM_OPTIONS).map(|value| {
        let mut options = object(value);
        options.insert("include_usage".into(), true.into());
        (span(value), Value::Object(options).to_string())
    }));
    if edits.is_empty() {
        let end = span(members.0.last()?.1).end;
        edits.push((end..end, format!(r#","{STREAM_OPTIONS}":{{"include_usage":true}}"#)));
    }
    let mut edited = Vec::with_capacity(body.len() + 64);
    let mut copied = 0;
    for (span, text) in edits {
        edited.extend_from_slice(&body[copied..span.start]);
        edited.extend_from_slice(text.as_bytes());
        copied = span.end;
    }
    edited.extend_from_slice(&body[copied..]);
    Some(edited)
}

/// Parses the value of `stream_options`. That is always small, so a large value counts as empty.
fn object(value: &RawValue) -> Map<String, Value> {
    let text = Some(value.get()).filter(|text| text.len() <= 4096);
    text.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
}

/// The members of the body's top-level object, in order and with any duplicates.
struct Members<'a>(Vec<(Name<'a>, &'a RawValue)>);

const MAX_MEMBERS: usize = 1000;

impl<'a> Members<'a> {
    fn of(body: &'a [u8]) -> Option<Self> {
        let body = body.strip_prefix(b"\xef\xbb\xbf").unwrap_or(body);
        serde_json::Deserializer::from_slice(body).deserialize_map(Self(Vec::new())).ok()
    }

    /// The values of the member `wanted`, in any letter case, as servers in Go read names.
    fn named(&self, wanted: &str) -> impl Iterator<Item = &'a RawValue> {
        let found = self.0.iter().filter(|(Name(name), _)| name.eq_ignore_ascii_case(wanted));
        found.map(|&(_, value)| value)
    }

    /// Whether a flag is set. Servers in Python also take a number or a word for true. Other values
    /// are false, since `background` is a colour in a request for images.
    fn is_on(&self, name: &str) -> bool {
        self.named(name).any(|value| {
            let word = String::deserialize(value).unwrap_or_else(|_| value.get().into());
            ["true", "t", "yes", "y", "on"].iter().any(|on| word.eq_ignore_ascii_case(on))
                || word.parse::<f64>().is_ok_and(|number| number != 0.0)
        })
    }
}

impl<'a> Visitor<'a> for Members<'a> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(mut self, mut members: A) -> Result<Self, A::Error> {
        while let Some(member) = members.next_entry()? {
            if self.0.len() == MAX_MEMBERS {
                return Err(A::Error::custom("too many members"));
            }
            self.0.push(member);
        }
        Ok(self)
    }
}

/// Counts the media in the value of the member `name`.
struct Media<'p> {
    prompt: &'p mut Prompt,
    name: &'p str,
}

impl<'de> DeserializeSeed<'de> for Media<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, parser: D) -> Result<(), D::Error> {
        parser.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Media<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<(), A::Error> {
        while let Some(Name(name)) = members.next_key()? {
            members.next_value_seed(Media { prompt: self.prompt, name: &name })?;
        }
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        while items.next_element_seed(Media { prompt: self.prompt, name: self.name })?.is_some() {}
        Ok(())
    }

    /// A string with spaces is a plain-text document, not Base64 or a URL, so it counts as text.
    fn visit_str<E: Error>(self, text: &str) -> Result<(), E> {
        if MEDIA_NAMES.contains(&self.name)
            && !text.is_empty()
            && memchr(b' ', text.as_bytes()).is_none()
        {
            self.prompt.media += 1;
            self.prompt.text_bytes = self.prompt.text_bytes.saturating_sub(text.len());
        }
        Ok(())
    }

    fn visit_u64<E: Error>(self, _: u64) -> Result<(), E> {
        Ok(())
    }

    fn visit_i64<E: Error>(self, _: i64) -> Result<(), E> {
        Ok(())
    }

    fn visit_f64<E: Error>(self, _: f64) -> Result<(), E> {
        Ok(())
    }

    fn visit_bool<E: Error>(self, _: bool) -> Result<(), E> {
        Ok(())
    }

    fn visit_unit<E: Error>(self) -> Result<(), E> {
        Ok(())
    }
}
