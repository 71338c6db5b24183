//! Parses a line of JSON. Its members have the same names as the variables of a template.

use std::borrow::Cow;
use std::fmt;

use serde::de::value::SeqAccessDeserializer;
use serde::de::{DeserializeSeed, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

use super::fields::{self, Fields, Meaning, Slot};

pub const CADDY: &str = "Caddy's JSON";

/// Returns the name of the format, or of the wrapper.
pub fn read<'a>(text: &'a str, fields: &mut Fields<'a>) -> Option<&'static str> {
    let mut format = None;
    let object = Member { role: Role::Members, fields, format: &mut format };
    serde_json::Deserializer::from_str(text).deserialize_map(object).ok()?;
    Some(format.unwrap_or("JSON"))
}

/// Without `escape=json`, nginx writes a quote or a non-ASCII byte like `\x22`, which is not valid
/// JSON.
pub fn fix_escapes(text: Cow<'_, str>) -> Cow<'_, str> {
    if !text.contains('\\') || !text.contains("\\x") {
        return text;
    }
    let between_backslashes = text.split("\\\\").map(|piece| piece.replace("\\x", "\\u00"));
    between_backslashes.collect::<Vec<_>>().join("\\\\").into()
}

/// The format that a member named `name` identifies, if any.
fn format_of(name: &str) -> Option<&'static str> {
    Some(match name {
        "outcome" => "Weirgate's access log",
        "ClientAddr" | "ClientHost" => "Traefik's JSON",
        "ClientIP" => "Cloudflare's JSON",
        "httpRequest" => "Google Cloud's JSON",
        "textPayload" => "Google Cloud's entry",
        "c-ip" => "CloudFront's JSON",
        "response_code" => "Envoy's JSON",
        "time_iso8601" | "time_local" | "body_bytes_sent" => "nginx's JSON",
        "stream" => "Docker's JSON",
        "MESSAGE" => "the journal's JSON",
        _ => return None,
    })
}

/// What a JSON value holds.
#[derive(Clone, Copy)]
enum Role<'a> {
    Field(Meaning<&'a str>),
    /// An object with more fields.
    Members,
    /// An object with a request's headers.
    Headers,
}

fn role_of(name: &str) -> Role<'_> {
    Role::Field(match name {
        "headers" | "RequestHeaders" => return Role::Headers,
        "httpRequest" => return Role::Members,
        "log" | "MESSAGE" | "message" | "textPayload" => Meaning::Slot(Slot::Message),
        "msg" => Meaning::Slot(Slot::Event),
        "duration" => Meaning::Slot(Slot::Duration),
        _ => fields::named(name).0,
    })
}

struct Member<'a, 'f> {
    role: Role<'a>,
    fields: &'f mut Fields<'a>,
    format: &'f mut Option<&'static str>,
}

impl<'a> Member<'a, '_> {
    fn inner(&mut self, role: Role<'a>) -> Member<'a, '_> {
        Member { role, fields: self.fields, format: self.format }
    }

    fn keep<E>(self, value: Cow<'a, [u8]>) -> Result<(), E> {
        if let Role::Field(meaning) = self.role {
            self.fields.set(meaning, value);
        }
        Ok(())
    }
}

impl<'a> DeserializeSeed<'a> for Member<'a, '_> {
    type Value = ();

    fn deserialize<D: Deserializer<'a>>(self, deserializer: D) -> Result<(), D::Error> {
        match self.role {
            Role::Field(Meaning::Nothing) => {
                deserializer.deserialize_ignored_any(IgnoredAny).map(drop)
            }
            _ => deserializer.deserialize_any(self),
        }
    }
}

impl<'a> Visitor<'a> for Member<'a, '_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any value")
    }

    fn visit_map<A: MapAccess<'a>>(mut self, mut map: A) -> Result<(), A::Error> {
        // Caddy has an object where nginx has the request line.
        if let Role::Field(Meaning::Slot(Slot::RequestLine)) = self.role {
            *self.format = Some(CADDY);
            self.role = Role::Members;
        }
        while let Some(Name(name)) = map.next_key()? {
            let role = match (self.role, name) {
                (Role::Members, Cow::Borrowed(name)) => {
                    *self.format = self.format.or_else(|| format_of(name));
                    role_of(name)
                }
                (Role::Headers, Cow::Borrowed(name)) => Role::Field(Meaning::Header(name)),
                _ => Role::Field(Meaning::Nothing),
            };
            map.next_value_seed(self.inner(role))?;
        }
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'a>>(mut self, mut items: A) -> Result<(), A::Error> {
        // The journal writes a message that has colour codes as a list of bytes.
        if let Role::Field(Meaning::Slot(Slot::Message)) = self.role {
            let bytes = Vec::<u8>::deserialize(SeqAccessDeserializer::new(items))?;
            return self.keep(bytes.into());
        }
        while items.next_element_seed(self.inner(self.role))?.is_some() {}
        Ok(())
    }

    fn visit_borrowed_str<E: Error>(self, text: &'a str) -> Result<(), E> {
        self.keep(text.as_bytes().into())
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<(), E> {
        self.keep(text.as_bytes().to_vec().into())
    }

    fn visit_u64<E: Error>(self, number: u64) -> Result<(), E> {
        self.keep(number.to_string().into_bytes().into())
    }

    fn visit_i64<E: Error>(self, number: i64) -> Result<(), E> {
        self.keep(number.to_string().into_bytes().into())
    }

    /// The text keeps its fraction, even `.0`, because that can tell a duration's unit.
    fn visit_f64<E: Error>(self, number: f64) -> Result<(), E> {
        self.keep(serde_json::to_vec(&number).unwrap_or_default().into())
    }

    fn visit_bool<E: Error>(self, _: bool) -> Result<(), E> {
        Ok(())
    }

    fn visit_unit<E: Error>(self) -> Result<(), E> {
        Ok(())
    }
}

/// A member's name. It is borrowed unless it has escapes, which no known name does.
#[derive(Deserialize)]
#[serde(transparent)]
struct Name<'a>(#[serde(borrow)] Cow<'a, str>);
