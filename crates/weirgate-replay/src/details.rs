//! Who the clients that may be listed are, and what they asked for.

use std::cmp::Reverse;
use std::net::IpAddr;

use ahash::{AHashMap, RandomState};
use weirgate_rules::rules::Request;
use weirgate_rules::top::highest;

use super::client_name;
use super::log::Record;
use super::traffic::ClientStats;

/// With twice as many clients as this, the details of the lower ranked half are dropped.
const MIN_KEPT: usize = 20_000;
const MAX_PATHS: usize = 32;
const MAX_PATH: usize = 256;
pub const MAX_USER_AGENTS: usize = 8;

pub struct Details {
    /// By client number.
    by_client: AHashMap<usize, ClientDetails>,
    kept: usize,
    /// The highest rank that has been dropped.
    floor: u64,
}

pub struct ClientDetails {
    name: String,
    name_with_address: Option<String>,
    pub address: Option<IpAddr>,
    /// The time of the last request that was added, in seconds since 1970.
    pub last: u64,
    pub paths: TopTexts<MAX_PATHS>,
    pub agents: TopTexts<MAX_USER_AGENTS>,
}

/// The most frequent texts, by the Space-Saving method. A count is never too high, and is exact up to `N` texts.
#[derive(Default)]
pub struct TopTexts<const N: usize>(Vec<Counted>);

struct Counted {
    /// Comparing this first is much quicker, since paths often start alike.
    hash: u32,
    text: Vec<u8>,
    /// Since the text was last taken in.
    count: u64,
    /// The most that it can have had before then. A new text inherits this, so that the next does not replace it.
    earlier: u64,
}

impl Details {
    /// `listed` is how many clients the report will list.
    pub fn new(listed: usize) -> Self {
        Self { by_client: AHashMap::new(), kept: listed.max(MIN_KEPT), floor: 0 }
    }

    /// `rank` gives each client's claim to be listed, by its number. It must never fall.
    pub fn add(
        &mut self,
        number: usize,
        request: &Request<'_, Record>,
        name: impl FnOnce() -> String,
        rank: impl Fn(usize) -> u64,
    ) {
        if rank(number) <= self.floor && !self.by_client.contains_key(&number) {
            return;
        }
        let details =
            self.by_client.entry(number).or_insert_with(|| ClientDetails::new(name(), request));
        details.last = details.last.max(request.head.time / 1_000_000);
        let path = request.target.shown_path();
        details.paths.add(&path[..path.len().min(MAX_PATH)]);
        request.head.user_agent().into_iter().for_each(|agent| details.agents.add(&agent));
        if self.by_client.len() == 2 * self.kept {
            let mut all: Vec<_> = self.by_client.drain().collect();
            all.select_nth_unstable_by_key(self.kept, |&(number, _)| {
                (Reverse(rank(number)), number)
            });
            self.floor = rank(all[self.kept].0);
            self.by_client.extend(all.into_iter().take(self.kept));
        }
    }

    /// The numbers and details of the `len` clients that rank highest.
    pub fn top<R: Ord>(
        &self,
        len: usize,
        rank: impl Fn(usize) -> R,
    ) -> Vec<(usize, &ClientDetails)> {
        let mut all =
            Vec::from_iter(self.by_client.iter().map(|(&number, details)| (number, details)));
        all.sort_unstable_by_key(|&(number, details)| {
            (Reverse(rank(number)), &details.name, number)
        });
        all.truncate(len);
        all
    }
}

impl ClientDetails {
    fn new(name: String, request: &Request<'_, Record>) -> Self {
        Self {
            name_with_address: client_name::with_address(&name, request),
            name,
            address: request.client.address,
            last: 0,
            paths: TopTexts::default(),
            agents: TopTexts::default(),
        }
    }

    /// An IPv6 client is named by its network only if it has used several addresses.
    pub fn name(&self, stats: &ClientStats) -> String {
        self.name_with_address
            .as_ref()
            .filter(|_| stats.has_one_address())
            .unwrap_or(&self.name)
            .clone()
    }
}

impl<const N: usize> TopTexts<N> {
    fn add(&mut self, text: &[u8]) {
        let hash = RandomState::with_seeds(0, 0, 0, 0).hash_one(text) as u32;
        if let Some(known) =
            self.0.iter_mut().find(|known| known.hash == hash && known.text == text)
        {
            known.count += 1;
        } else if self.0.len() < N {
            self.0.push(Counted { hash, text: text.into(), count: 1, earlier: 0 });
        } else if let Some(rarest) = self.0.iter_mut().min_by_key(|it| it.count + it.earlier) {
            (rarest.hash, rarest.earlier, rarest.count) = (hash, rarest.count + rarest.earlier, 1);
            text.clone_into(&mut rarest.text);
        }
    }

    /// At most eight, the most frequent first.
    pub fn highest(&self) -> impl Iterator<Item = (&[u8], u64)> {
        highest(self.0.iter().map(|known| (&*known.text, known.count)), 8).into_iter()
    }
}
