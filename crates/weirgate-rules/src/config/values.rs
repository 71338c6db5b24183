//! The values of settings, as people type them.

use std::net::{SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use bytesize::ByteSize;
use http::HeaderValue;

use super::upstream::{Protocol, Upstream};
use crate::rules::WrittenQuota;

/// A whole number from `MIN` to `MAX`.
pub(super) struct Number<const MIN: u64, const MAX: u64>(pub u64);

impl<const MIN: u64, const MAX: u64> FromStr for Number<MIN, MAX> {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let number =
            text.replace('_', "").parse().ok().filter(|number| (MIN..=MAX).contains(number));
        number
            .map(Self)
            .ok_or_else(|| format!("{text:?} is not a whole number from {MIN} to {MAX}"))
    }
}

pub(super) struct Switch(pub bool);

impl FromStr for Switch {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text.to_lowercase().parse().map(Self).map_err(|_| format!("{text:?} is not true or false"))
    }
}

pub struct Time(pub Duration);

impl FromStr for Time {
    type Err = String;

    /// A time is written as a quota's period is.
    fn from_str(text: &str) -> Result<Self, String> {
        match format!("1/{text}").parse() {
            Ok(WrittenQuota { quota, names_algorithm: false, .. })
                if !quota.is_calendar()
                    && let Some(period) = quota.period() =>
            {
                Ok(Self(period))
            }
            _ => Err(format!("{text:?} is not a time from 1ms to 366d, such as 250ms, 10s or 5m")),
        }
    }
}

/// The length of a lease. A shorter one would expire during an ordinary stall.
pub(super) struct Lease(pub Duration);

impl FromStr for Lease {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.parse()? {
            Time(time) if time >= Duration::from_millis(100) => Ok(Self(time)),
            Time(_) => Err(format!(
                "{text:?} is too short to be renewed in time; a lease is at least 100ms"
            )),
        }
    }
}

/// Whole days, for a time that may be longer than a [`Time`].
pub(super) struct Days(pub u32);

impl FromStr for Days {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let lower = text.to_lowercase();
        let digits = ["d", "day", "days"].iter().find_map(|unit| lower.strip_suffix(unit));
        let days = digits.and_then(|it| it.trim().parse::<Number<1, 36_500>>().ok());
        days.map(|days| Self(days.0 as u32))
            .ok_or_else(|| format!("{text:?} is not a number of days from 1d to 36500d"))
    }
}

/// A time that may be zero.
pub(super) struct TimeOrZero(pub Duration);

impl FromStr for TimeOrZero {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let is_zero = ["0", "0ms", "0s", "0m"].contains(&&*text.to_lowercase().replace(' ', ""));
        if is_zero { Ok(Self(Duration::ZERO)) } else { text.parse().map(|Time(time)| Self(time)) }
    }
}

/// A number of bytes from `MIN` to `MAX`.
pub(super) struct Size<const MIN: u64, const MAX: u64>(pub u64);

impl<const MIN: u64, const MAX: u64> FromStr for Size<MIN, MAX> {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.parse() {
            Ok(ByteSize(bytes)) if (MIN..=MAX).contains(&bytes) => Ok(Self(bytes)),
            _ => {
                let [min, max] =
                    [MIN, MAX].map(|bytes| ByteSize(bytes).to_string().replace(".0 ", ""));
                Err(format!("{text:?} is not a size from {min} to {max}"))
            }
        }
    }
}

/// The headers in which a proxy describes the request that it asks about.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum ForwardAuthHeaders {
    #[default]
    XForwarded,
    XOriginal,
    /// The proxy's request has the method, host and path of the client's.
    None,
}

impl FromStr for ForwardAuthHeaders {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match &*text.to_lowercase().replace('_', "-") {
            "x-forwarded" => Ok(Self::XForwarded),
            "x-original" => Ok(Self::XOriginal),
            "none" => Ok(Self::None),
            _ => Err(format!(
                "{text:?} is not a set of headers; use x-forwarded for X-Forwarded-Uri, x-original \
                 for X-Original-URL, or none"
            )),
        }
    }
}

pub(super) struct Address(pub SocketAddr);

impl FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let first = text.to_socket_addrs().ok().and_then(|found| found.min());
        first.map(Self).ok_or_else(|| {
            format!("{text:?} is not an address and port, such as 127.0.0.1:8080 or [::]:8080")
        })
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LogFormat {
    Text,
    Json,
}

impl FromStr for LogFormat {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match &*text.to_lowercase() {
            "text" => Ok(Self::Text),
            "json" => Ok(Self::Json),
            _ => Err(format!("{text:?} is not a log format; use text or json")),
        }
    }
}

/// Where the access log goes.
#[derive(Clone, PartialEq, Eq)]
pub enum LogTarget {
    StandardOutput,
    File(PathBuf),
}

#[derive(Clone)]
pub enum Origin {
    Any,
    Exactly(String),
}

impl Origin {
    pub fn is(&self, origin: &HeaderValue) -> bool {
        matches!(self, Self::Exactly(text) if text.as_bytes().eq_ignore_ascii_case(origin.as_bytes()))
    }
}

impl FromStr for Origin {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.parse::<Upstream>() {
            _ if text == "*" => Ok(Self::Any),
            // Browsers leave a default port out.
            Ok(url) if !text.contains('*') && url.to_string().starts_with("http") => {
                let default_port = if url.protocol == Protocol::Https { ":443" } else { ":80" };
                Ok(Self::Exactly(url.to_string().trim_end_matches(default_port).into()))
            }
            _ => Err(format!("{text:?} is not an origin such as https://app.example.com, or *")),
        }
    }
}

/// The setting `state_file`.
#[derive(Clone, PartialEq, Eq)]
pub enum StateFile {
    /// A file in the state folder, if there is something to keep.
    Default,
    None,
    At(PathBuf),
}
