//! Who the refused clients are, and what they asked for.

use std::cmp::Reverse;
use std::net::IpAddr;

use ahash::AHashMap;
use weirgate_rules::rules::{Match, Part, Request, Spelling, Value};
use weirgate_rules::text::printable;

use super::client_stats::ClientStats;
use super::log::{Record, Sender};

/// With more refused clients than this, the details of the least refused are dropped.
const MIN_KEPT: usize = 20_000;
/// The most paths, and the most user agents, to keep for one client.
const MAX_TEXTS: usize = 8;
const MAX_TEXT: usize = 512;

/// The headers whose values are safe to show. Most others may be secrets.
const PUBLIC_HEADERS: [&str; 5] =
    ["user-agent", "host", "origin", "accept-language", "cf-ipcountry"];

pub struct Refusals {
    /// By client number.
    by_client: AHashMap<usize, RefusedClient>,
    kept: usize,
}

pub struct RefusedClient {
    pub client: String,
    /// The time of the last refusal, in seconds since 1970.
    pub last: u64,
    pub paths: TopTexts,
    pub agents: TopTexts,
}

/// The most frequent texts. A count is never too high, and is exact while there are few texts.
#[derive(Default)]
pub struct TopTexts(Vec<(Box<[u8]>, u64)>);

impl Refusals {
    pub fn new(listed: usize) -> Self {
        Self { by_client: AHashMap::new(), kept: listed.max(MIN_KEPT) }
    }

    pub fn add(
        &mut self,
        number: usize,
        found: &Match<'_>,
        request: &Request<'_, Record>,
        clients: &[ClientStats],
    ) {
        let details = self.by_client.entry(number).or_insert_with(|| RefusedClient {
            client: name(found, request),
            last: 0,
            paths: TopTexts::default(),
            agents: TopTexts::default(),
        });
        details.last = details.last.max(request.head.time / 1_000_000);
        details.paths.add(request.target.shown_path());
        request.head.user_agent().into_iter().for_each(|agent| details.agents.add(agent));
        if self.by_client.len() == 2 * self.kept {
            let mut all: Vec<_> = self.by_client.drain().collect();
            all.select_nth_unstable_by_key(self.kept, |&(number, _)| {
                (Reverse(clients[number].refused), number)
            });
            self.by_client.extend(all.into_iter().take(self.kept));
        }
    }

    /// The `listed` most refused clients, most refused first.
    pub fn top<'a>(
        &'a self,
        listed: usize,
        clients: &[ClientStats],
    ) -> Vec<(ClientStats, &'a RefusedClient)> {
        let mut all: Vec<_> = self.by_client.iter().collect();
        all.sort_unstable_by_key(|&(&number, details)| {
            (Reverse(clients[number].refused), &details.client, number)
        });
        all.into_iter().take(listed).map(|(&number, details)| (clients[number], details)).collect()
    }
}

impl TopTexts {
    fn add(&mut self, text: &[u8]) {
        let text = &text[..text.len().min(MAX_TEXT)];
        if let Some((_, count)) = self.0.iter_mut().find(|(known, _)| **known == *text) {
            *count += 1;
        } else if self.0.len() < MAX_TEXTS {
            self.0.push((text.into(), 1));
        } else if let Some(rarest) = self.0.iter_mut().rev().min_by_key(|(_, count)| *count) {
            *rarest = (text.into(), 1);
        }
    }

    pub fn highest(&self) -> impl Iterator<Item = (&[u8], u64)> {
        let counts = self.0.iter().map(|(text, count)| (&**text, *count));
        weirgate_rules::top::highest(counts, MAX_TEXTS).into_iter()
    }
}

/// The client's key for display: as in the log, except for the parts that may be secrets.
fn name(found: &Match<'_>, request: &Request<'_, Record>) -> String {
    let limit = &found.rule.limit;
    if found.counter() != found.key || limit.key == [Part::Global] {
        return limit.show(&found.counter());
    }
    let of_part = |part: &Part| {
        let value = part.value(request, &found.rule.conditions, Spelling::Exact);
        match (part, value, &request.head.sender) {
            (Part::Path, ..) => printable(request.target.shown_path()),
            (_, Ok(Value::Sent(text)), _) if is_public(part, &text) => printable(&text),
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

fn is_public(part: &Part, value: &[u8]) -> bool {
    let is_public = |choice: &Part| {
        choice.is_address()
            || matches!(choice, Part::Header(name) if PUBLIC_HEADERS.contains(&&**name))
    };
    part.choices().iter().all(is_public)
        || str::from_utf8(value).is_ok_and(|text| text.parse::<IpAddr>().is_ok())
}
