//! Who the refused clients are, and what they asked for.

use std::cmp::Reverse;
use std::net::IpAddr;

use ahash::AHashMap;
use weirgate_rules::rules::{Match, Part, Request, Spelling, Value};
use weirgate_rules::text::printable;

use super::client_stats::Use;
use super::log::{Record, Sender};

/// With more refused clients than this, the details of the least refused are dropped.
const MIN_KEPT: usize = 20_000;
/// The most paths, and the most user agents, to keep for one client.
const MAX_KINDS: usize = 8;
const MAX_TEXT: usize = 512;

/// The headers whose values are safe to show. Most others may be secrets.
const PUBLIC_HEADERS: [&str; 5] =
    ["user-agent", "host", "origin", "accept-language", "cf-ipcountry"];

pub struct Refusals {
    /// By client number.
    stories: AHashMap<usize, Story>,
    kept: usize,
}

pub struct Story {
    pub client: String,
    /// The time of the last refusal, in seconds since 1970.
    pub last: u64,
    pub paths: Kinds,
    pub agents: Kinds,
}

/// The most frequent texts. A count is never too high, and is exact while there are few texts.
#[derive(Default)]
pub struct Kinds(Vec<(Box<[u8]>, u64)>);

impl Refusals {
    pub fn new(listed: usize) -> Self {
        Self { stories: AHashMap::new(), kept: listed.max(MIN_KEPT) }
    }

    pub fn add(
        &mut self,
        number: usize,
        found: &Match<'_>,
        request: &Request<'_, Record>,
        clients: &[Use],
    ) {
        let story = self.stories.entry(number).or_insert_with(|| Story {
            client: name(found, request),
            last: 0,
            paths: Kinds::default(),
            agents: Kinds::default(),
        });
        story.last = story.last.max(request.head.time / 1_000_000);
        story.paths.add(request.target.shown_path());
        request.head.user_agent().into_iter().for_each(|agent| story.agents.add(agent));
        if self.stories.len() == 2 * self.kept {
            let mut all: Vec<_> = self.stories.drain().collect();
            all.select_nth_unstable_by_key(self.kept, |&(number, _)| {
                (Reverse(clients[number].refused), number)
            });
            self.stories.extend(all.into_iter().take(self.kept));
        }
    }

    /// The `listed` most refused clients, most refused first.
    pub fn top<'a>(&'a self, listed: usize, clients: &[Use]) -> Vec<(Use, &'a Story)> {
        let mut all: Vec<_> = self.stories.iter().collect();
        all.sort_unstable_by_key(|&(&number, story)| {
            (Reverse(clients[number].refused), &story.client, number)
        });
        all.into_iter().take(listed).map(|(&number, story)| (clients[number], story)).collect()
    }
}

impl Kinds {
    fn add(&mut self, text: &[u8]) {
        let text = &text[..text.len().min(MAX_TEXT)];
        if let Some((_, count)) = self.0.iter_mut().find(|(known, _)| **known == *text) {
            *count += 1;
        } else if self.0.len() < MAX_KINDS {
            self.0.push((text.into(), 1));
        } else if let Some(rarest) = self.0.iter_mut().rev().min_by_key(|(_, count)| *count) {
            *rarest = (text.into(), 1);
        }
    }

    pub fn highest(&self) -> impl Iterator<Item = (&[u8], u64)> {
        let counts = self.0.iter().map(|(text, count)| (&**text, *count));
        weirgate_rules::top::highest(counts, MAX_KINDS).into_iter()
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
