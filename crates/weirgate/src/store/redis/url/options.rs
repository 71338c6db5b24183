//! What follows the `?` of a URL. The names are those that providers and other clients write.

use percent_encoding::percent_decode_str;

use super::parts::{Family, Topology, Url};

/// A static message, so that it cannot contain a password.
pub(super) type UrlError = &'static str;

const NAMES: [&str; 12] = [
    "db",
    "user",
    "username",
    "pass",
    "password",
    "protocol",
    "family",
    "ssl",
    "tls",
    "ssl_cert_reqs",
    "sentinel_user",
    "sentinel_password",
];

pub(super) const UNKNOWN: UrlError = "the options are db, user, password, protocol, family, ssl, \
    ssl_cert_reqs, sentinel_user and sentinel_password, and #insecure may end the URL";

/// Splits the options off. Passwords are often pasted without escapes, so a `?` starts the options
/// only if a known name follows.
pub(super) fn split(text: &str) -> (&str, &str) {
    let is_known = |option: &str| {
        let name = option.split_once('=').map(|(name, _)| name);
        name.is_some_and(|name| NAMES.iter().any(|known| known.eq_ignore_ascii_case(name)))
    };
    let starts_options = |&at: &usize| {
        let up_to_next = text[at + 1..].split('?').next().unwrap_or_default();
        up_to_next.split('&').any(is_known)
    };
    match text.match_indices('?').map(|(at, _)| at).find(starts_options) {
        Some(at) => (&text[..at], &text[at + 1..]),
        None => (text.strip_suffix('?').unwrap_or(text), ""),
    }
}

pub(super) fn apply(options: &str, url: &mut Url) -> Result<(), UrlError> {
    for option in options.split('&').filter(|option| !option.is_empty()) {
        let (name, value) = option.split_once('=').ok_or(UNKNOWN)?;
        let name = name.to_ascii_lowercase();
        if name.starts_with("sentinel_") && !matches!(url.topology, Topology::Sentinel(_)) {
            return Err("sentinel_user and sentinel_password need redis+sentinel://");
        }
        let word = value.to_ascii_lowercase();
        match (name.as_str(), word.as_str()) {
            ("db", _) => {
                let named = database(value)?;
                if ![0, named].contains(&url.login.database) {
                    return Err("it names two databases");
                }
                url.login.database = named;
            }
            ("user" | "username", _) => set_once(&mut url.login.user, value)?,
            ("pass" | "password", _) => set_once(&mut url.login.password, value)?,
            ("sentinel_user", _) => url.sentinel_login.user = decode(value)?,
            ("sentinel_password", _) => url.sentinel_login.password = decode(value)?,
            // The store needs only RESP2, which every RESP3 server speaks too.
            ("protocol", "2" | "3" | "resp2" | "resp3") => {}
            ("protocol", _) => return Err("protocol must be 2 or 3"),
            ("family", "0") => url.family = Family::Any,
            ("family", "4") => url.family = Family::V4,
            ("family", "6") => url.family = Family::V6,
            ("family", _) => return Err("family must be 0, 4 or 6"),
            ("ssl" | "tls", "true") => url.tls = true,
            ("ssl" | "tls", "false") if !url.tls => {}
            ("ssl" | "tls", _) => return Err("ssl must be true, or false after redis://"),
            ("ssl_cert_reqs", "none" | "cert_none") => url.skips_verification = true,
            ("ssl_cert_reqs", "required" | "cert_required" | "optional" | "cert_optional") => {}
            ("ssl_cert_reqs", _) => return Err("ssl_cert_reqs must be required or none"),
            _ => return Err(UNKNOWN),
        }
    }
    Ok(())
}

fn set_once(part: &mut Option<String>, value: &str) -> Result<(), UrlError> {
    let value = decode(value)?;
    if part.is_some() && *part != value {
        return Err("it names two users, or two passwords");
    }
    *part = value;
    Ok(())
}

pub(super) fn database(number: &str) -> Result<u32, UrlError> {
    match number {
        "" => Ok(0),
        _ => number.parse().map_err(|_| "the database must be a number, as in redis://host/2"),
    }
}

pub(super) fn decode(text: &str) -> Result<Option<String>, UrlError> {
    let decoded = percent_decode_str(text).decode_utf8().map_err(|_| "an escape is not UTF-8")?;
    Ok((!decoded.is_empty()).then(|| decoded.into_owned()))
}
