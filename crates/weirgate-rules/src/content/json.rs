//! Searches JSON without building a tree. Only the values on the path to a field are examined.

use std::borrow::Cow;
use std::fmt;

use serde::de::{DeserializeSeed, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};
use smallvec::SmallVec;

use super::field::{PathMatch, Position};
use super::found::{Certainty, FieldCollector, NOT_TEXT};

/// The most top-level values to read from one body. The parser passes over the whole body for each.
const MAX_VALUES: usize = 16;

/// Whether `body` starts like a JSON object, in any of the encodings that Python's parser detects.
pub(super) fn looks_like_object(body: &[u8]) -> bool {
    let is_padding =
        |byte: &u8| byte.is_ascii_whitespace() || b"\0\xef\xbb\xbf\xfe\xff".contains(byte);
    body.iter().find(|byte| !is_padding(byte)) == Some(&b'{')
}

pub(super) fn read(body: &[u8], certainty: Certainty, collector: &mut FieldCollector<'_>) {
    let body = body.strip_prefix(b"\xef\xbb\xbf").unwrap_or(body);
    let mut parser = serde_json::Deserializer::from_slice(body);
    let mut certainty = certainty;
    // Some parsers stop after the first value, and some go on.
    for _ in 0..MAX_VALUES {
        let candidates: Candidates =
            (0..collector.fields.len()).map(|field| (field, PathMatch::START)).collect();
        if (Search { candidates: &candidates, certainty, collector })
            .deserialize(&mut parser)
            .is_err()
        {
            // A more lenient parser may accept NaN, comments, or a trailing comma.
            break;
        }
        if parser.end().is_ok() {
            return;
        }
        certainty = Certainty::Possible;
    }
    collector.mark_all_ambiguous("cannot be read, since the body is not valid JSON");
}

/// The fields that may be at or within a value, each with its index in the findings.
type Candidates = SmallVec<[(usize, PathMatch); 4]>;

struct Search<'s, 'a> {
    candidates: &'s [(usize, PathMatch)],
    certainty: Certainty,
    collector: &'s mut FieldCollector<'a>,
}

impl<'a> Search<'_, 'a> {
    fn add<E>(self, value: &str) -> Result<(), E> {
        for &(field, matched) in self.candidates {
            self.collector.add(field, matched, self.certainty, value.as_bytes());
        }
        Ok(())
    }

    /// Enters a list or an object. Returns the fields that may be within it.
    fn open(&mut self) -> Candidates {
        let mut inward = Candidates::new();
        for &(field, matched) in self.candidates {
            match self.collector.fields[field].position(matched) {
                Position::Above => inward.push((field, matched)),
                Position::At | Position::Below => self.collector.mark_ambiguous(field, NOT_TEXT),
            }
        }
        inward
    }

    fn follow(&self, candidates: &Candidates, name: &str) -> Candidates {
        let mut onward = Candidates::new();
        for &(at, matched) in candidates {
            let field = &self.collector.fields[at];
            if field.may_follow(matched, name) {
                onward.extend(field.follow(matched, name).map(|matched| (at, matched)));
            }
        }
        onward
    }

    fn along<'s>(&'s mut self, candidates: &'s Candidates) -> Search<'s, 'a> {
        Search { candidates, certainty: self.certainty, collector: self.collector }
    }
}

impl<'de> DeserializeSeed<'de> for Search<'_, '_> {
    type Value = ();

    fn deserialize<D: serde::Deserializer<'de>>(self, parser: D) -> Result<(), D::Error> {
        if self.candidates.is_empty() {
            parser.deserialize_ignored_any(IgnoredAny).map(drop)
        } else {
            parser.deserialize_any(self)
        }
    }
}

#[derive(serde::Deserialize)]
pub(super) struct Name<'a>(#[serde(borrow)] pub Cow<'a, str>);

impl<'de> Visitor<'de> for Search<'_, '_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut members: A) -> Result<(), A::Error> {
        let inward = self.open();
        while let Some(Name(name)) = members.next_key()? {
            let candidates = self.follow(&inward, &name);
            members.next_value_seed(self.along(&candidates))?;
        }
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<(), A::Error> {
        let inward = self.open();
        for index in 0_usize.. {
            let candidates = self.follow(&inward, &index.to_string());
            if items.next_element_seed(self.along(&candidates))?.is_none() {
                break;
            }
        }
        Ok(())
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<(), E> {
        self.add(text)
    }

    fn visit_u64<E: Error>(self, number: u64) -> Result<(), E> {
        self.add(&number.to_string())
    }

    fn visit_i64<E: Error>(self, number: i64) -> Result<(), E> {
        self.add(&number.to_string())
    }

    /// `42.0` and `4.2e1` come out as `42`.
    fn visit_f64<E: Error>(self, number: f64) -> Result<(), E> {
        self.add(&number.to_string())
    }

    fn visit_bool<E: Error>(self, value: bool) -> Result<(), E> {
        self.add(if value { "true" } else { "false" })
    }

    fn visit_unit<E: Error>(self) -> Result<(), E> {
        Ok(())
    }
}
