//! Finds fields in a request's body, in every way that an application might read them.
//!
//! Applications are lenient in different ways, and a client picks the spelling that suits it. So a
//! body is read in every format that it could pass for, and names match loosely. A field that
//! cannot be read with certainty is marked as ambiguous, and never treated as missing.
//!
//! - A body that starts with `{` is read as JSON, whatever its `Content-Type`.
//! - A body is read as a form, unless it is declared as JSON or multipart. `;` may end a pair, as `&` does.
//! - A field's name matches in any letter case.
//! - A dot, a space or an unclosed `[` in a name matches `_`.
//! - A query parameter of the same name counts as the field.
//!
//! A multipart body of any subtype is in doubt if one of its parts has no name, or has a `Content-ID` that
//! names the field. Rack would read such a part as the field.
//!
//! The field's value must be UTF-8. In a Latin-1 body, it must be ASCII. A multipart form may have up to
//! 1,000 parts. A JSON body may have up to 16 top-level values in a row.

mod field;
mod form;
mod found;
mod json;
mod media_type;
mod multipart;
mod prompt;

use bytes::Bytes;
use http::HeaderMap;
use http::header::{CONTENT_ENCODING, CONTENT_TYPE};
use mime::Mime;

pub use self::field::Field;
pub use self::found::Found;
use self::found::{Certainty, FieldCollector};
pub use self::media_type::Unsupported;
use self::media_type::{is_legacy, parse_type};
pub use self::prompt::{Prompt, with_usage_option};

/// The format of a body, as its request's headers declare it.
pub struct Format {
    kind: Kind,
    /// Whether the body's charset agrees with UTF-8 only on ASCII.
    is_legacy: bool,
}

#[derive(PartialEq, Eq)]
enum Kind {
    Json,
    Form,
    Multipart(Mime),
    Other,
}

impl Format {
    pub fn of(headers: &HeaderMap) -> Result<Self, Unsupported> {
        let mut codings = headers.get_all(CONTENT_ENCODING).iter();
        if codings.any(|coding| !coding.as_bytes().eq_ignore_ascii_case(b"identity")) {
            return Err(Unsupported("the body is compressed; send it without Content-Encoding"));
        }
        let mut types = headers.get_all(CONTENT_TYPE).iter();
        let first = types.next();
        if types.any(|other| Some(other) != first) {
            return Err(Unsupported("the request has more than one Content-Type"));
        }
        let plain = |kind| Ok(Self { kind, is_legacy: false });
        let text = match first.map(|value| value.as_bytes()) {
            None | Some(b"") => return plain(Kind::Other),
            Some(b"application/json") => return plain(Kind::Json),
            Some(b"application/x-www-form-urlencoded") => return plain(Kind::Form),
            Some(text) => text,
        };
        let media = parse_type(text).ok_or(Unsupported("the Content-Type cannot be read"))?;
        let is_legacy = is_legacy(&media)?;
        let kind = match (media.type_(), media.subtype(), media.suffix()) {
            (mime::MULTIPART, ..) => Kind::Multipart(media),
            (_, mime::JSON, _) | (_, _, Some(mime::JSON)) => Kind::Json,
            (_, mime::WWW_FORM_URLENCODED, _) => Kind::Form,
            _ => Kind::Other,
        };
        Ok(Self { kind, is_legacy })
    }
}

/// The fields that the rules read, as found in one body. The default is for a request with no body.
#[derive(Default)]
pub struct Content {
    /// Set only if a rule counts a language model's tokens.
    pub prompt: Option<Prompt>,
    found: Vec<(Field, Found)>,
}

impl Content {
    pub fn read(body: &Bytes, format: &Format, fields: &[Field]) -> Self {
        let mut collector = FieldCollector::new(fields);
        let declared =
            |kind| if format.kind == kind { Certainty::Declared } else { Certainty::Possible };
        if json::looks_like_object(body)
            || (format.kind == Kind::Json && !body.trim_ascii().is_empty())
        {
            json::read(body, declared(Kind::Json), &mut collector);
        }
        match &format.kind {
            Kind::Multipart(media) => multipart::read(body, media, &mut collector),
            Kind::Form | Kind::Other => form::read(body, declared(Kind::Form), &mut collector),
            Kind::Json => {}
        }
        if format.is_legacy {
            collector.mark_non_ascii_ambiguous();
        }
        Self { prompt: None, found: collector.into_found() }
    }

    /// Also reads `body` as a request to a language model.
    pub fn with_prompt(self, body: &[u8], format: &Format) -> Self {
        let is_upload = matches!(format.kind, Kind::Multipart(_)) || str::from_utf8(body).is_err();
        Self { prompt: Some(Prompt::read(body, is_upload)), ..self }
    }

    /// Looks up `field` in the body, and not in the query string.
    pub fn get(&self, field: &Field) -> Option<&Found> {
        self.found.iter().find(|(known, _)| known == field).map(|(_, found)| found)
    }
}

/// Looks up `field` in a query string. Many frameworks merge its parameters with the body's.
pub fn in_query(query: &[u8], field: &Field) -> Option<Found> {
    if query.is_empty() {
        return None;
    }
    let mut collector = FieldCollector::new(std::slice::from_ref(field));
    form::read(query, Certainty::Possible, &mut collector);
    collector.into_found().pop().map(|(_, found)| found)
}
