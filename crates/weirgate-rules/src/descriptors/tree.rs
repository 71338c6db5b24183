//! The tree of configured descriptors, and how a request's descriptor is matched against it.

use ahash::AHashMap;
use serde_json::{Map, Value};

use super::message::Entry;
use crate::rules::{Case, Wildcard};
use crate::text::suggestion;

/// The domains by name.
pub type Domains = AHashMap<String, Domain>;

/// Finds a domain for an operator, who may omit the name if there is only one domain.
pub fn domain_named<'a>(name: Option<&str>, domains: &'a Domains) -> Result<&'a Domain, String> {
    match name {
        Some(name) => domains.get(name).ok_or_else(|| {
            let hint = suggestion(name, domains.keys().map(String::as_str));
            format!("there is no domain {name:?}{hint}")
        }),
        None if let (Some(only), 1) = (domains.values().next(), domains.len()) => Ok(only),
        None => Err("there are several domains, so name one".into()),
    }
}

pub struct Domain {
    pub top: Level,
    /// The index in `Rules::limiting` of the rule for the limits that Envoy sends.
    pub for_sent_limits: usize,
}

/// The descriptors that have the same parent.
#[derive(Default)]
pub struct Level {
    by_key: AHashMap<Box<[u8]>, Choices>,
    /// The descriptors with a `*` in their key, in the order of the file.
    wildcard_keys: Vec<WildcardKey>,
    len: usize,
}

/// The descriptors that have the same key.
#[derive(Default)]
struct Choices {
    exact: AHashMap<Box<[u8]>, Node>,
    /// In the order of the file.
    wildcards: Vec<Pattern>,
    any: Option<Node>,
}

struct Pattern {
    wildcard: Wildcard,
    /// The descriptor's position in its level. The first wildcard that matches wins.
    position: usize,
    node: Node,
}

/// A descriptor with a `*` in its key. As in envoyproxy/ratelimit, the pattern is matched against
/// an entry's key and value, joined by `_`.
struct WildcardKey {
    pattern: Pattern,
    key: String,
    has_value: bool,
}

pub struct Node {
    pub rate_limit: Option<RateLimit>,
    pub below: Level,
}

pub struct RateLimit {
    /// The rule's index in `Rules::limiting`. `None` if the descriptor is unlimited.
    pub rule: Option<usize>,
    pub counted_by: Vec<Counted>,
    /// Whether the values of some wildcard share a counter.
    pub is_shared: bool,
    /// Whether the descriptor itself sets `shadow_mode`.
    pub is_shadow: bool,
    pub is_quota: bool,
    pub name: String,
    pub replaces: Vec<String>,
    pub metadata: Map<String, Value>,
}

/// A part of a limit's key: the key or the value of the entry at this index.
#[derive(Clone, Copy)]
pub enum Counted {
    Key(usize),
    Value(usize),
}

impl Counted {
    pub fn of(self, entries: &[Entry]) -> &[u8] {
        match self {
            Self::Key(at) => &entries[at].key,
            Self::Value(at) => &entries[at].value,
        }
    }
}

impl Level {
    /// `value` is empty if any value matches.
    pub fn insert(&mut self, key: &str, value: &str, node: Node) {
        let position = self.len;
        self.len += 1;
        let pattern = |text: &str, node| {
            let Ok(wildcard) = text.parse();
            Pattern { wildcard, position, node }
        };
        if key.contains('*') {
            let has_value = !value.is_empty();
            let text = if has_value { &format!("{key}_{value}") } else { key };
            let pattern = pattern(text, node);
            return self.wildcard_keys.push(WildcardKey { pattern, key: key.into(), has_value });
        }
        let choices = self.by_key.entry(key.as_bytes().into()).or_default();
        match value {
            "" => choices.any = Some(node),
            _ if value.contains('*') => choices.wildcards.push(pattern(value, node)),
            _ => _ = choices.exact.insert(value.as_bytes().into(), node),
        }
    }

    /// The nodes that `entries` match, level by level. There is no backtracking.
    pub fn walk<'a>(&'a self, entries: &[Entry]) -> impl Iterator<Item = &'a Node> {
        entries.iter().scan(self, |level, entry| {
            let node = level.choose(entry)?;
            *level = &node.below;
            Some(node)
        })
    }

    /// The node that the last entry matches. Only that node's limit applies.
    pub fn find(&self, entries: &[Entry]) -> Option<&Node> {
        self.walk(entries).nth(entries.len().checked_sub(1)?)
    }

    /// Whether the first entry that fails to match has an unknown key, rather than an unknown
    /// value.
    pub fn has_unknown_key(&self, entries: &[Entry]) -> bool {
        let below = self.walk(entries).map(|node| &node.below);
        let (depth, level) = below.fold((0, self), |(depth, _), level| (depth + 1, level));
        entries.get(depth).is_some_and(|entry| !level.has_key(&entry.key))
    }

    /// Whether a descriptor in this level has `key`, with any value.
    pub fn has_key(&self, key: &[u8]) -> bool {
        self.by_key.contains_key(key) || self.wildcard_keys.iter().any(|it| it.may_match(key))
    }

    pub fn keys(&self) -> impl Iterator<Item = &str> {
        let plain = self.by_key.keys().filter_map(|key| str::from_utf8(key).ok());
        plain.chain(self.wildcard_keys.iter().map(|it| &*it.key))
    }

    fn choose(&self, entry: &Entry) -> Option<&Node> {
        let choices = self.by_key.get(&entry.key[..]);
        let wildcard = || {
            let by_value =
                choices.and_then(|it| it.wildcards.iter().find(|it| it.matches(&entry.value)));
            let matching = by_value.into_iter().chain(self.choose_wildcard_key(entry));
            matching.min_by_key(|pattern| pattern.position).map(|pattern| &pattern.node)
        };
        choices
            .and_then(|choices| choices.exact.get(&entry.value[..]))
            .or_else(wildcard)
            .or_else(|| choices?.any.as_ref())
            // envoyproxy/ratelimit looks up `key_value`, so a file may rely on that.
            .or_else(|| self.by_key.get(&joined(entry)[..])?.any.as_ref())
    }

    fn choose_wildcard_key(&self, entry: &Entry) -> Option<&Pattern> {
        if self.wildcard_keys.is_empty() {
            return None;
        }
        let joined = joined(entry);
        // The key is tried alone too, or `*-id` would match no `user-id`.
        let matches = |WildcardKey { pattern, has_value, .. }: &&WildcardKey| {
            pattern.matches(&joined) || (!has_value && pattern.matches(&entry.key))
        };
        self.wildcard_keys.iter().find(matches).map(|it| &it.pattern)
    }
}

impl Pattern {
    fn matches(&self, text: &[u8]) -> bool {
        self.wildcard.matches(text, Case::Exact)
    }
}

impl WildcardKey {
    /// Whether an entry with `key` could match, given the right value.
    fn may_match(&self, key: &[u8]) -> bool {
        let (start, _) = self.pattern.wildcard.ends();
        key.starts_with(start) || start.strip_prefix(key).is_some_and(|rest| rest.starts_with(b"_"))
    }
}

fn joined(Entry { key, value }: &Entry) -> Vec<u8> {
    [key, &b"_"[..], value].concat()
}
