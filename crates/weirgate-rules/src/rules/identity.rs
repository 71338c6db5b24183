//! Who a request's key belongs to: its account, and how the usage record shows it.

use std::net::IpAddr;

use weirgate::{Account, Key, KeyDigest, Registry};

use super::key::Part;
use super::request::Client;
use super::value::{CLAIM_PREFIX, Value};

/// What is known of a client besides its key. Most have none of it.
#[derive(Default)]
pub struct Identity {
    pub account: Option<Account>,
    /// Set if the request has a key that has joined its account, and has yet to bring its use along.
    pub newcomer: Option<Newcomer>,
    /// A claim, or the parts of a key that has a claim or an account among them.
    pub label: Option<String>,
}

/// A key that has joined an account.
#[derive(Clone)]
pub struct Newcomer {
    pub digest: KeyDigest,
    /// The key under which it has been counted until then.
    pub own: Key,
    pub account: Account,
}

/// An account, the digest of one of its keys, and whether that key is new there.
pub type Member = (Account, KeyDigest, bool);

impl Part {
    /// The value as an account lists it. A text that a client sends never passes for a claim or an address.
    fn listed_as(&self, value: &Value<'_>, client: Option<&Client>) -> Option<KeyDigest> {
        match value {
            _ if matches!(self, Self::Global | Self::Path | Self::Entry(_) | Self::Descriptor) => {
                None
            }
            Value::Missing if self.address() == Some(&Self::Ip) => {
                Some(KeyDigest::of(client?.address?.to_string()))
            }
            Value::Missing => None,
            Value::Sent(text) if text.starts_with(CLAIM_PREFIX.as_bytes()) || is_address(text) => {
                None
            }
            Value::Sent(text) => Some(KeyDigest::of(text)),
            Value::Claimed(claim) => Some(digest_of_claim(claim)),
        }
    }

    /// Whether the value could be a user's name. A missing one is replaced by the client's address, and a header may
    /// hold an address too.
    pub(super) fn names_account(&self, value: &Value<'_>) -> bool {
        match value {
            Value::Missing => false,
            Value::Sent(text) => self.takes_sent() && !is_address(text),
            Value::Claimed(_) => true,
        }
    }

    /// The account that has this value.
    #[inline]
    pub fn account_of(
        &self,
        value: &Value<'_>,
        client: Option<&Client>,
        registry: Option<&Registry>,
    ) -> Option<Member> {
        let registry = registry.filter(|registry| registry.has_accounts())?;
        let digest = self.listed_as(value, client)?;
        registry.find_member(&digest).map(|(account, is_new)| (account, digest, is_new))
    }
}

fn is_address(text: &[u8]) -> bool {
    str::from_utf8(text).is_ok_and(|it| it.parse::<IpAddr>().is_ok())
}

pub fn digest_of_claim(claim: &[u8]) -> KeyDigest {
    KeyDigest::of([CLAIM_PREFIX.as_bytes(), claim].concat())
}
