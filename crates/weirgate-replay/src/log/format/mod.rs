//! Parses a log line into a record of one request.
//!
//! A template or a JSON object yields the line's [`Fields`], from which the [`Record`] is built.
//!
//! Each line is recognised by itself. This is where each format has the client, the forwarded address and the
//! headers that a rule can read:
//!
//! | Format | The client | The forwarded address | Headers |
//! |---|---|---|---|
//! | Common and Combined (Apache, nginx, Traefik), with other fields before or after | the field before the ident | a quoted field after the user agent, or an address beside the client | referer, user agent |
//! | nginx's JSON, with its variables' names as members | `remote_addr` | `http_x_forwarded_for` | `host`, `http_*` |
//! | Caddy's JSON and console form, with each of its time and duration formats | `client_ip`, else `remote_ip` | the logged header | host, and all that are not redacted |
//! | Traefik's JSON | `ClientAddr` | `ClientHost` | host, `request_*` |
//! | Nginx Proxy Manager | `[Client …]` | none | host, referer, user agent |
//! | HAProxy's `httplog` | the first field | none | none |
//! | Envoy's default | the last address of `X-Forwarded-For` | the others | host, user agent |
//! | Istio's default; Envoy's JSON | `downstream_remote_address` | `X-Forwarded-For` | host, user agent |
//! | AWS ALB and Classic Load Balancer | `client:port` | none | host, user agent |
//! | AWS S3 | the remote IP | none | host, referer, user agent |
//! | W3C, as IIS, CloudFront and other CDNs write it; CloudFront's JSON | `c-ip` | `x-forwarded-for` | host, `cs(…)` |
//! | IIS's own format | the first field | none | none |
//! | Google Cloud's `httpRequest` | `remoteIp` | none | host, referer, user agent |
//! | Cloudflare's Logpush JSON | `ClientIP` | none | host, referer, user agent |
//! | Weirgate's access log | `client` | already resolved | host, user agent. It has no queries |
//!
//! Up to three wrappers are taken off. One may split a long line, as Docker does at 16 KiB, and the parts are
//! not joined again.
//!
//! | Wrapper | Looks like |
//! |---|---|
//! | Docker's JSON file | `{"log":"LINE\n","stream":"stdout"}` |
//! | Compose | `web-1  \| LINE` |
//! | Kubernetes | `2026-03-05T10:00:00.1Z stdout F LINE`, or `[pod/web/nginx] LINE` |
//! | `--timestamps` of `docker logs` or `kubectl logs` | `2026-03-05T10:00:00.1Z LINE` |
//! | syslog | `<190>1 2026-03-05T10:00:00Z web1 nginx - - - LINE`, or `Mar  5 10:00:00 web1 nginx: LINE` |
//! | Google Cloud | `{"textPayload":"LINE"}` |
//! | the journal | `journalctl` with `-o short`, `short-iso`, `short-full`, `cat`, `json` or `export` |

mod apache;
mod custom;
mod escapes;
mod fields;
mod json;
mod known;
mod layout;
mod record;
mod sender;
mod shape;
mod template;
mod time;
mod w3c;

use std::cell::{Cell, RefCell};

use smallvec::SmallVec;

pub use self::custom::layout as custom_layout;
use self::fields::{Fields, Meaning, Slot};
use self::layout::Caveats;
pub use self::layout::Layout;
pub use self::record::{MAX_USER_AGENT, Record, Wanted};
pub use self::sender::Sender;
use self::time::{SECOND, TimeParser};

/// The most wrappers around one line.
const MAX_DEPTH: usize = 3;

const NAMES: &str = "gave a name for the client and no address, so each name counts as one client; \
    if that field is not the client, name the right one in --format";
const UNIT_GUESSED: &str = "had a whole number as Caddy's duration, which was taken as milliseconds \
    below 10,000 and as nanoseconds from there on";
const UNKNOWN_STATUS: &str =
    "had a status that HTTP does not know, so it may be another field; give --format";

pub struct ParsedLine {
    pub record: Record,
    /// The name of the format, and then the names of the wrappers around it.
    pub format: SmallVec<[&'static str; MAX_DEPTH + 1]>,
    pub caveats: Caveats,
}

/// Reads the lines of one log.
pub struct Parser<'a> {
    wanted: &'a Wanted,
    /// The layout from `--format`. If it is set, only wrappers are tried besides.
    pub given: Option<&'a Layout>,
    directives: w3c::Directives,
    /// For each depth, the known format or wrapper that matched last. It is tried first.
    likely: [Cell<Option<&'static Layout>>; MAX_DEPTH + 1],
    times: RefCell<TimeParser>,
}

impl<'a> Parser<'a> {
    pub fn new(wanted: &'a Wanted, given: Option<&'a Layout>) -> Self {
        Self {
            wanted,
            given,
            directives: w3c::Directives::default(),
            likely: Default::default(),
            times: RefCell::default(),
        }
    }

    /// Whether `line` is a W3C directive or the journal's metadata, and so not a request. A
    /// `#Fields` directive sets the layout of the lines after it.
    pub fn take_remark(&mut self, line: &[u8]) -> bool {
        if let Some(directive) = line.strip_prefix(b"#") {
            self.directives.take(&String::from_utf8_lossy(directive));
        }
        match line {
            [b'#', b'A'..=b'Z' | b'a'..=b'z', ..] | [b'-', b'-', b' ', .., b' ', b'-', b'-'] => {
                true
            }
            [b'_' | b'A'..=b'Z', b'_' | b'A'..=b'Z', ..] => {
                known::JOURNAL_FIELDS.iter().any(|start| line.starts_with(start.as_bytes()))
            }
            _ => false,
        }
    }

    /// `None` if the line has no client or no time.
    pub fn parse(&self, line: &[u8]) -> Option<ParsedLine> {
        self.read(line, 0)
    }

    fn read(&self, line: &[u8], depth: usize) -> Option<ParsedLine> {
        if depth > MAX_DEPTH {
            return None;
        }
        let own = match self.given {
            Some(layout) => self.read_as(layout, line, depth),
            None => self.read_as_declared(line),
        };
        match own {
            // What looks like the client's name may be the first word of a wrapper.
            Some(parsed) if matches!(parsed.record.sender, Sender::Name(_)) => {
                self.read_as_known(line, depth).or(Some(parsed))
            }
            Some(parsed) => Some(parsed),
            None => self.read_as_known(line, depth),
        }
    }

    fn read_as_declared(&self, line: &[u8]) -> Option<ParsedLine> {
        if !self.directives.has_fields() {
            return None;
        }
        let (mut fields, mut caveats) = (Fields::default(), Caveats::new());
        let name = self.directives.fit(line, &mut fields, &mut caveats)?;
        self.build_record(name, &fields, caveats)
    }

    fn read_as_known(&self, line: &[u8], depth: usize) -> Option<ParsedLine> {
        if line.starts_with(b"{")
            && let Some(parsed) = self.read_json(line, None, depth)
        {
            return Some(parsed);
        }
        let likely = &self.likely[depth];
        if let Some(parsed) = likely.get().and_then(|layout| self.read_as(layout, line, depth)) {
            return Some(parsed);
        }
        let formats = if self.given.is_some() { &[][..] } else { &known::FORMATS };
        for layout in formats.iter().chain(&*known::WRAPPERS) {
            if let Some(parsed) = self.read_as(layout, line, depth) {
                likely.set(Some(layout));
                return Some(parsed);
            }
        }
        let is_connection =
            || !line.contains(&b'"') && self.read_as(&known::CONNECTION, line, depth).is_some();
        if self.given.is_some() || is_connection() {
            return None;
        }
        self.read_as(&known::COMBINED_WITH_EXTRAS, line, depth)
    }

    fn read_as(&self, layout: &Layout, line: &[u8], depth: usize) -> Option<ParsedLine> {
        let mut fields = Fields::default();
        let mut caveats = Caveats::new();
        let name = layout.fit(line, &mut fields, &mut caveats)?;
        if let Some(message) = fields.get(Slot::Message) {
            return self.unwrap(name, message, depth);
        }
        if let Some(json) = fields.get(Slot::Json) {
            let mut parsed = self.read_json(json, fields.get(Slot::Time), depth)?;
            parsed.format[0] = name;
            return Some(parsed);
        }
        let mut parsed = self.build_record(name, &fields, caveats)?;
        if self.given.is_none() && parsed.record.status.is_some_and(is_unknown_status) {
            parsed.caveats.push(UNKNOWN_STATUS);
        }
        Some(parsed)
    }

    /// `time` is the timestamp that preceded the JSON, if any.
    fn read_json(&self, json: &[u8], time: Option<&[u8]>, depth: usize) -> Option<ParsedLine> {
        let (json, _) = encoding_rs::UTF_8.decode_without_bom_handling(json);
        let json = json::fix_escapes(json);
        let mut fields = Fields::default();
        fields.set(Meaning::Slot(Slot::Time), time.unwrap_or_default().into());
        let name = json::read(&json, &mut fields)?;
        // Caddy's error log repeats the request.
        let is_other_event = name == json::CADDY
            && fields.get(Slot::Event).is_some_and(|it| !matches!(it, b"handled request" | b"NOP"));
        if self.given.is_none()
            && !is_other_event
            && let Some(parsed) = self.build_record(name, &fields, Caveats::new())
        {
            return Some(parsed);
        }
        self.unwrap(name, fields.get(Slot::Message)?, depth)
    }

    fn unwrap(&self, wrapper: &'static str, message: &[u8], depth: usize) -> Option<ParsedLine> {
        let message = message.strip_prefix("\u{feff}".as_bytes()).unwrap_or(message);
        let mut parsed = self.read(message.trim_ascii(), depth + 1)?;
        parsed.format.push(wrapper);
        Some(parsed)
    }

    fn build_record(
        &self,
        name: &'static str,
        fields: &Fields<'_>,
        mut caveats: Caveats,
    ) -> Option<ParsedLine> {
        let record = Record::new(|| self.arrival(name, fields, &mut caveats), fields, self.wanted)?;
        if matches!(record.sender, Sender::Name(_)) {
            caveats.push(NAMES);
        }
        Some(ParsedLine { record, format: SmallVec::from_buf_and_len([name; _], 1), caveats })
    }

    fn arrival(&self, format: &str, fields: &Fields<'_>, caveats: &mut Caveats) -> Option<i64> {
        if let Some(start) = fields.get(Slot::Start) {
            return self.time(start, fields);
        }
        let text = fields.get(Slot::Time)?;
        let end = self.time(text, fields)?;
        Some(match duration(format, fields, caveats).filter(|&duration| duration > 0) {
            None => end,
            // Subtracting a fraction from a time in whole seconds would make it a second early.
            Some(duration) if end % SECOND == 0 && !text.contains(&b'.') => {
                end.saturating_sub(duration / SECOND * SECOND)
            }
            Some(duration) => end.saturating_sub(duration),
        })
    }

    fn time(&self, text: &[u8], fields: &Fields<'_>) -> Option<i64> {
        match (fields.time_pattern, fields.get(Slot::Date)) {
            (Some(pattern), _) => time::read_like(pattern, text),
            (None, Some(date)) if text.get(2) == Some(&b':') => {
                self.times.borrow_mut().read(&[date, b" ", text].concat())
            }
            (None, _) => self.times.borrow_mut().read(text),
        }
    }
}

fn duration(format: &str, fields: &Fields<'_>, caveats: &mut Caveats) -> Option<i64> {
    if format == json::CADDY {
        let (duration, is_guess) = time::caddy_duration(fields.get(Slot::Duration)?)?;
        caveats.extend(is_guess.then_some(UNIT_GUESSED));
        return Some(duration);
    }
    let of_w3c = || time::time_taken(fields.get(Slot::TimeTaken)?);
    fields.get(Slot::Seconds).and_then(time::seconds).or_else(of_w3c)
}

/// Whether `status` is neither standard, nor one that a well-known server or load balancer uses.
fn is_unknown_status(status: u16) -> bool {
    let is_known =
        http::StatusCode::from_u16(status).is_ok_and(|it| it.canonical_reason().is_some());
    !is_known && !matches!(status, 419 | 440..=464 | 494..=499 | 509 | 520..=530 | 561 | 598 | 599)
}
