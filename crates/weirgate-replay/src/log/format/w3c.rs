//! W3C's extended format, which IIS, CloudFront and other CDNs write. A log names its own fields.

use std::borrow::Cow;
use std::cell::Cell;

use jiff::civil::{Date, Time};
use memchr::memchr;

use super::escapes::Escapes;
use super::fields::{self, Fields, Meaning, Slot};
use super::known::LOCAL_TIME;
use super::layout::Caveats;

const MAX_FIELDS: usize = 256;

/// What the directives so far have said.
#[derive(Default)]
pub struct Directives {
    fields: Vec<Meaning<Box<str>>>,
    is_cloudfront: bool,
    has_local_time: bool,
    /// For lines that have only the time of day: the day, and the last time on it.
    clock: Cell<Option<(Date, Time)>>,
}

impl Directives {
    /// `line` follows a `#`.
    pub fn take(&mut self, line: &str) {
        let Some((name, value)) = line.split_once(':') else { return };
        match &*name.to_ascii_lowercase() {
            "fields" => self.set_fields(&Vec::from_iter(value.split_whitespace().take(MAX_FIELDS))),
            "date" | "start-date" => {
                let day = value.split_whitespace().next().unwrap_or_default();
                let day = day.parse().or_else(|_| Date::strptime("%d-%b-%Y", day));
                self.clock.set(day.ok().map(|day| (day, Time::MIN)));
            }
            _ => {}
        }
    }

    fn set_fields(&mut self, names: &[&str]) {
        let has = |wanted: &str| names.iter().any(|name| name.eq_ignore_ascii_case(wanted));
        self.is_cloudfront = names.iter().any(|name| name.starts_with("x-edge-"));
        self.has_local_time = has("time-local") && !has("time");
        let meaning = |name: &&str| {
            let lower = name.to_ascii_lowercase();
            match &*lower {
                "date-local" if self.has_local_time => Meaning::Slot(Slot::Date),
                "time-local" if self.has_local_time => Meaning::Slot(Slot::Time),
                "cs(host)" => Meaning::Slot(Slot::ServerName),
                _ if fields::named(name).0 != Meaning::Nothing => {
                    fields::named(name).0.map(Box::from)
                }
                lower => fields::named(lower).0.map(Box::from),
            }
        };
        self.fields = names.iter().map(meaning).collect();
    }

    pub fn has_fields(&self) -> bool {
        !self.fields.is_empty()
    }

    /// Returns the name of the format. `None` if the line has fewer values than there are fields.
    pub fn fit<'a>(
        &'a self,
        line: &'a [u8],
        fields: &mut Fields<'a>,
        caveats: &mut Caveats,
    ) -> Option<&'static str> {
        let separator = if memchr(b'\t', line).is_some() { b'\t' } else { b' ' };
        let escapes = if self.is_cloudfront { Escapes::Percent } else { Escapes::Plus };
        let mut rest = line;
        for meaning in &self.fields {
            let meaning = meaning.as_deref();
            let value = match next_value(&mut rest, separator)? {
                Value::Bare(text) => escapes.undo(meaning, text),
                Value::Quoted(text) => text,
            };
            fields.set(meaning, value);
        }
        if fields.get(Slot::Date).is_none()
            && let Some(day) = self.day_of(fields)
        {
            fields.set(Meaning::Slot(Slot::Date), day.to_string().into_bytes().into());
        }
        caveats.extend(self.has_local_time.then_some(LOCAL_TIME));
        Some(if self.is_cloudfront { "CloudFront" } else { "W3C" })
    }

    /// A log may run on past midnight, and a line that is a little late may be from before it.
    fn day_of(&self, fields: &Fields<'_>) -> Option<Date> {
        let (day, last) = self.clock.get()?;
        let time: Time = str::from_utf8(fields.get(Slot::Time)?).ok()?.parse().ok()?;
        match time.duration_since(last).as_hours() {
            23.. if last != Time::MIN => day.yesterday().ok(),
            hours => {
                let day = if hours < 0 { day.tomorrow().ok()? } else { day };
                self.clock.set(Some((day, time)));
                Some(day)
            }
        }
    }
}

enum Value<'a> {
    Bare(&'a [u8]),
    Quoted(Cow<'a, [u8]>),
}

/// Takes a value off the start of `rest`. Within quotes, a quote is written twice.
fn next_value<'a>(rest: &mut &'a [u8], separator: u8) -> Option<Value<'a>> {
    let text = Some(rest.trim_ascii_start()).filter(|text| !text.is_empty())?;
    if let Some(quoted) = text.strip_prefix(b"\"") {
        let mut end = 0;
        while let Some(at) = memchr(b'"', &quoted[end..]) {
            end += at;
            match quoted.get(end + 1) {
                Some(b'"') => end += 2,
                Some(next) if !next.is_ascii_whitespace() => end += 1,
                _ => {
                    *rest = &quoted[end + 1..];
                    let value = &quoted[..end];
                    let unquoted =
                        || String::from_utf8_lossy(value).replace("\"\"", "\"").into_bytes().into();
                    return Some(Value::Quoted(if value.contains(&b'"') {
                        unquoted()
                    } else {
                        value.into()
                    }));
                }
            }
        }
    }
    let value;
    (value, *rest) = text.split_at(memchr(separator, text).unwrap_or(text.len()));
    Some(Value::Bare(value.trim_ascii_end()))
}
