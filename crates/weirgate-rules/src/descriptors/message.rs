//! The messages of `envoy.service.ratelimit.v3`, with only the fields that Weirgate uses.
//!
//! They are declared for `prost` by hand, so that the build needs no `protoc`. The tests hold them to a
//! client that is generated from Envoy's definitions.

use bytes::Bytes;
use prost::{Enumeration, Message};
use prost_types::{Duration, Struct};

use super::unit::Unit;
use super::{MAX_DESCRIPTORS, MAX_ENTRIES};

/// A message up to this size is decoded without counting its parts first, since it cannot grow
/// much.
const MAX_UNCOUNTED_BYTES: usize = 4 << 10;

#[derive(Message)]
pub struct Request {
    #[prost(string, tag = "1")]
    pub domain: String,
    #[prost(message, repeated, tag = "2")]
    pub descriptors: Vec<Descriptor>,
    #[prost(uint32, tag = "3")]
    pub hits_addend: u32,
}

#[derive(Message)]
pub struct Descriptor {
    #[prost(message, repeated, tag = "1")]
    pub entries: Vec<Entry>,
    #[prost(message, optional, tag = "2")]
    pub limit: Option<Limit>,
    #[prost(message, optional, tag = "3")]
    pub hits_addend: Option<u64>,
    #[prost(bool, tag = "4")]
    pub is_negative_hits: bool,
}

/// The protocol declares strings, but they are read as bytes. If invalid UTF-8 were an error, Envoy
/// would let the request through.
#[derive(Message)]
pub struct Entry {
    #[prost(bytes = "bytes", tag = "1")]
    pub key: Bytes,
    #[prost(bytes = "bytes", tag = "2")]
    pub value: Bytes,
}

/// A limit in a response, or one that Envoy sends with a descriptor. The latter has no name.
#[derive(Message)]
pub struct Limit {
    #[prost(uint32, tag = "1")]
    pub requests_per_unit: u32,
    #[prost(enumeration = "Unit", tag = "2")]
    pub unit: i32,
    #[prost(string, tag = "3")]
    pub name: String,
}

#[derive(Message)]
pub struct Response {
    #[prost(enumeration = "Code", tag = "1")]
    pub overall_code: i32,
    #[prost(message, repeated, tag = "2")]
    pub statuses: Vec<Status>,
    #[prost(message, repeated, tag = "3")]
    pub response_headers_to_add: Vec<Header>,
    #[prost(message, optional, tag = "6")]
    pub dynamic_metadata: Option<Struct>,
}

#[derive(Message)]
pub struct Status {
    #[prost(enumeration = "Code", tag = "1")]
    pub code: i32,
    #[prost(message, optional, tag = "2")]
    pub current_limit: Option<Limit>,
    #[prost(uint32, tag = "3")]
    pub limit_remaining: u32,
    #[prost(message, optional, tag = "4")]
    pub duration_until_reset: Option<Duration>,
}

#[derive(Message)]
pub struct Header {
    #[prost(string, tag = "1")]
    pub key: String,
    #[prost(string, tag = "2")]
    pub value: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
pub enum Code {
    Unknown = 0,
    Ok = 1,
    OverLimit = 2,
}

/// A request reduced to what is needed to count its parts. A `Vec<()>` takes no memory.
#[derive(Message)]
struct Outline<D: Message + Default + std::fmt::Debug> {
    #[prost(message, repeated, tag = "2")]
    descriptors: Vec<D>,
}

#[derive(Message)]
struct DescriptorOutline {
    #[prost(message, repeated, tag = "1")]
    entries: Vec<()>,
}

impl Request {
    /// Decodes and validates a request. The error is a message for the client.
    pub fn read(bytes: Bytes) -> Result<Self, String> {
        let malformed = |error| format!("this is not a RateLimitRequest: {error}");
        if bytes.len() > MAX_UNCOUNTED_BYTES {
            let outline = Outline::<()>::decode(&*bytes).map_err(malformed)?;
            check_descriptors(outline.descriptors.len())?;
            let outline = Outline::<DescriptorOutline>::decode(&*bytes).map_err(malformed)?;
            outline.descriptors.iter().try_for_each(|each| check_entries(each.entries.len()))?;
        }
        Self::decode(bytes).map_err(malformed)?.checked()
    }

    pub fn checked(self) -> Result<Self, String> {
        if self.domain.is_empty() {
            return Err("rate limit domain must not be empty".into());
        }
        check_descriptors(self.descriptors.len())?;
        for descriptor in &self.descriptors {
            check_entries(descriptor.entries.len())?;
            if descriptor.limit.as_ref().is_some_and(|limit| limit.unit() == Unit::Unknown) {
                return Err("the limit that is sent with a descriptor needs a unit".into());
            }
        }
        Ok(self)
    }

    pub fn cost_of(&self, descriptor: &Descriptor) -> u64 {
        descriptor.hits_addend.unwrap_or(self.hits_addend.max(1).into())
    }
}

fn check_descriptors(count: usize) -> Result<(), String> {
    match count {
        0 => Err("rate limit descriptor list must not be empty".into()),
        1..=MAX_DESCRIPTORS => Ok(()),
        _ => Err(format!("a request has at most {MAX_DESCRIPTORS} descriptors")),
    }
}

fn check_entries(count: usize) -> Result<(), String> {
    match count {
        0..=MAX_ENTRIES => Ok(()),
        _ => Err(format!("a descriptor has at most {MAX_ENTRIES} entries")),
    }
}
