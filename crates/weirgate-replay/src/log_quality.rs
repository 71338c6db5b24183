//! Signs that a log does not show what the rules need, or that its clients are not what they seem.

use std::collections::BTreeSet;
use std::net::IpAddr;

use weirgate::http::Head;
use weirgate_rules::config::Settings;
use weirgate_rules::rules::{Client, Target};

use super::log::{Record, Sender};

#[derive(Default)]
pub struct LogQuality {
    /// Requests whose client is itself a trusted proxy.
    pub from_proxies: u64,
    /// Requests whose forwarded address was ignored, because the peer is not trusted.
    pub forwarded_ignored: u64,
    pub without_path: u64,
    pub without_method: u64,
    pub without_status: u64,
    pub without_bytes: u64,
    pub has_queries: bool,
    /// The headers that the rules read, and no record has had.
    pub unseen: BTreeSet<String>,
    /// A sample of the untrusted peers that forwarded an address.
    untrusted: Sample<IpAddr>,
    /// A sample of the addresses that they forwarded.
    forwarded: Sample<Vec<u8>>,
}

struct Sample<T>(BTreeSet<T>);

impl<T> Default for Sample<T> {
    fn default() -> Self {
        Self(BTreeSet::new())
    }
}

impl<T: Ord> Sample<T> {
    fn add(&mut self, item: impl FnOnce() -> T) {
        if self.0.len() < 100 {
            self.0.insert(item());
        }
    }
}

impl LogQuality {
    pub fn new(headers: BTreeSet<String>) -> Self {
        Self { unseen: headers, ..Self::default() }
    }

    pub fn add(
        &mut self,
        record: &Record,
        client: &Client,
        target: &Target<'_>,
        settings: &Settings,
    ) {
        let is_trusted = |address| settings.clients.is_trusted(address);
        if let (&Sender::Address(peer), None, false) =
            (&record.sender, record.proxy, client.via_proxy)
            && let Some(list) = record.header_lines(settings.client_ip_header.as_str()).next_back()
            // If the peer is in the list, the server has already resolved the client behind its
            // proxies.
            && list.split(|&byte| byte == b',').all(|it| Sender::address(it.trim_ascii()) != Some(peer))
        {
            self.forwarded_ignored += 1;
            self.untrusted.add(|| peer);
            self.forwarded.add(|| Sender::last_of(list).into());
        }
        self.from_proxies += u64::from(client.via_proxy && client.address.is_some_and(is_trusted));
        self.without_path += u64::from(record.request().is_none());
        self.without_method += u64::from(matches!(record.request(), Some(([], _))));
        self.without_status += u64::from(record.status.is_none());
        self.without_bytes += u64::from(record.bytes.is_none());
        self.has_queries |= !target.query.is_empty();
        if !self.unseen.is_empty() {
            self.unseen.retain(|name| record.header_lines(name).next().is_none());
        }
    }

    /// Whether there are at least as many forwarded addresses as peers. If not, the field is
    /// probably an upstream's address, and trusting it would merge the clients.
    pub fn forwarding_tells_clients_apart(&self) -> bool {
        self.forwarded.0.len() >= self.untrusted.0.len()
    }
}
