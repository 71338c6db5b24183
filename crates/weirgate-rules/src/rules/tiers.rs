//! A rule's tiers, and which one a request is in.

use std::net::IpAddr;

use ahash::AHashMap;
use weirgate::http::{Head, Network, Rejection};
use weirgate::{Key, KeyDigest, Quota};

use super::key::Part;
use super::lookup::AnyOf;
use super::request::{Client, Request};
use super::value::{CLAIM_PREFIX, Value, reserved_key};
use crate::jwt::Claims;

#[derive(Clone)]
pub struct Tier {
    pub name: String,
    pub quotas: Vec<Quota>,
    /// The key of the one counter that all its clients use, if they share one.
    pub shared: Option<Key>,
    /// Each client's share of the rule's capacity.
    pub weight: f32,
    /// The addresses that are in the tier.
    pub clients: AnyOf<Network>,
}

impl Tier {
    pub fn new(name: String, quotas: Vec<Quota>, is_shared: bool) -> Self {
        let shared = is_shared.then(|| reserved_key("tier:", name.to_ascii_lowercase().as_bytes()));
        Self { name, quotas, shared, weight: 1.0, clients: AnyOf::default() }
    }
}

#[derive(Clone, Default)]
pub struct Tiers {
    pub all: Vec<Tier>,
    /// The index into `all` of the tier that lists each key.
    pub by_digest: AHashMap<KeyDigest, usize>,
    /// The claim that names the tier, or the header in which a trusted proxy does.
    pub named_by: Option<Part>,
    /// The indexes into `all` of the tiers that have `clients` or a `clients_file`.
    pub by_address: Vec<usize>,
}

impl Tiers {
    pub fn named(&self, name: &[u8]) -> Option<&Tier> {
        self.all.iter().find(|tier| tier.name.as_bytes().eq_ignore_ascii_case(name))
    }

    /// The first tier whose `clients` have this address.
    pub fn at(&self, address: IpAddr) -> Option<&Tier> {
        let mut tiers = self.by_address.iter().map(|&at| &self.all[at]);
        tiers.find(|tier| tier.clients.any(&address, |network| network.contains(address)))
    }

    /// The tier whose shared counter has this key or id.
    pub fn sharing(&self, key: &Key) -> Option<&Tier> {
        self.all.iter().find(|tier| tier.shared.as_ref() == Some(key))
    }

    pub fn shared_keys(&self) -> impl Iterator<Item = Key> {
        self.all.iter().filter_map(|tier| tier.shared)
    }

    pub fn header(&self) -> Option<&str> {
        if let Some(Part::Header(name)) = &self.named_by { Some(name) } else { None }
    }

    /// The tier that the token names. If it names several, the first in the file wins.
    pub fn claimed_in(&self, claims: &Claims) -> Option<&Tier> {
        let names = claims.texts(self.named_by.as_ref()?.claim()?);
        self.all.iter().find(|tier| names.iter().any(|name| name.eq_ignore_ascii_case(&tier.name)))
    }

    pub(super) fn named_in(
        &self,
        request: &Request<'_, impl Head>,
    ) -> Result<Option<&Tier>, Rejection> {
        Ok(match &self.named_by {
            Some(Part::Header(name)) if request.client.via_proxy => {
                request.header(name)?.and_then(|name| self.named(name))
            }
            Some(Part::Claim(_)) => request.claims()?.and_then(|claims| self.claimed_in(claims)),
            _ => None,
        })
    }

    /// The tier whose `keys` list the client. `part` is the first part of the rule's key, and `value` is its
    /// value.
    pub fn listing(&self, part: &Part, value: &Value<'_>, client: &Client) -> Option<&Tier> {
        if self.by_digest.is_empty() {
            return None;
        }
        match (value, part.address()) {
            (Value::Missing, Some(Part::Ip)) => self.find(client.address?.to_string().as_bytes()),
            (Value::Missing, Some(_)) => self.find(part.key(value, client).to_string().as_bytes()),
            _ => self.listing_value(part, value),
        }
    }

    /// Like [`listing`](Self::listing), for a value that is not an address. A value that the client sends
    /// never matches a listed claim or address.
    pub fn listing_value(&self, part: &Part, value: &Value<'_>) -> Option<&Tier> {
        let prefix = CLAIM_PREFIX.as_bytes();
        let is_network =
            |text| str::from_utf8(text).is_ok_and(|text| text.parse::<Network>().is_ok());
        match value {
            Value::Missing => None,
            Value::Sent(text) if part.takes_claims() && text.starts_with(prefix) => None,
            Value::Sent(text) if part.address().is_some() && is_network(text) => None,
            Value::Sent(text) => self.find(text),
            Value::Claimed(text) => {
                let bare = || self.find(text).filter(|_| !part.takes_sent());
                self.find(&[prefix, text].concat()).or_else(bare)
            }
        }
    }

    fn find(&self, text: &[u8]) -> Option<&Tier> {
        self.by_digest.get(&KeyDigest::of(text)).map(|&at| &self.all[at])
    }
}
