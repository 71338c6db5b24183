//! A client's key for display: as in the log, except for the parts that may be secrets.

use std::net::IpAddr;

use weirgate_rules::rules::{Match, Part, Request, Spelling, Value};
use weirgate_rules::text::{printable, printable_up_to};

use super::log::{MAX_USER_AGENT, Record, Sender};

/// The headers whose values are safe to show. Most others may be secrets.
const PUBLIC_HEADERS: [&str; 5] =
    ["user-agent", "host", "origin", "accept-language", "cf-ipcountry"];

/// The name of the request's sender, whatever the rule counts by.
pub fn of_sender(request: &Request<'_, Record>) -> String {
    match &request.head.sender {
        Sender::Name(name) => name.to_string(),
        Sender::Address(_) => request.client.key.to_string(),
    }
}

pub fn of_match(found: &Match<'_>, request: &Request<'_, Record>) -> String {
    let limit = &found.rule.limit;
    if found.counter() != found.key || limit.key == [Part::Global] {
        return limit.show(&found.counter());
    }
    let of_part = |part: &Part| {
        let value = part.value(request, &found.rule.conditions, Spelling::Exact);
        match (part, value, &request.head.sender) {
            (Part::Path, ..) => printable(request.target.shown_path()),
            (_, Ok(Value::Sent(text)), _) if is_public(part, &text) => {
                printable_up_to(MAX_USER_AGENT, &text)
            }
            (_, Ok(Value::Missing), Sender::Name(name)) => name.to_string(),
            _ => {
                let value = part.value(request, &found.rule.conditions, limit.spelling);
                part.key(&value.unwrap_or(Value::Missing), &request.client).to_string()
            }
        }
    };
    let parts = limit.key.iter().filter(|part| **part != Part::Global);
    parts.map(of_part).collect::<Vec<_>>().join(" ")
}

/// `name` with the request's own IPv6 address, in place of the network that it is counted as.
pub fn with_address(name: &str, request: &Request<'_, Record>) -> Option<String> {
    let address = request.client.address.filter(IpAddr::is_ipv6)?;
    Some(name.replace(&request.client.key.to_string(), &address.to_string()))
}

fn is_public(part: &Part, value: &[u8]) -> bool {
    let is_public = |choice: &Part| {
        choice.is_address()
            || matches!(choice, Part::Header(name) if PUBLIC_HEADERS.contains(&&**name))
    };
    part.choices().iter().all(is_public)
        || str::from_utf8(value).is_ok_and(|text| text.parse::<IpAddr>().is_ok())
}
