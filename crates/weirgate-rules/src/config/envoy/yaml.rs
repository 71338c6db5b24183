//! Parses YAML into a tree whose nodes keep their locations, for error messages.

use std::collections::HashMap;
use std::rc::Rc;

use granit_parser::{Event, Parser, ScalarStyle, ScanError, Span};

use crate::config::error::{ConfigError, Location};
use crate::descriptors::MAX_ENTRIES;

/// Each level of descriptors is a list and a map. The rest is for metadata.
const MAX_DEPTH: usize = 2 * MAX_ENTRIES + 16;
/// This cap and `MAX_BYTES` apply with every alias expanded.
const MAX_NODES: usize = 1_000_000;
const MAX_BYTES: usize = 16 << 20;

#[derive(Clone)]
pub(super) struct Node {
    pub value: Value,
    pub location: Location,
}

#[derive(Clone)]
pub(super) enum Value {
    /// An unquoted scalar, which may be a number, a boolean or null.
    Plain(Rc<str>),
    Quoted(Rc<str>),
    List(Rc<[Node]>),
    Map(Rc<[(Node, Node)]>),
}

impl Node {
    pub fn is_null(&self) -> bool {
        matches!(&self.value, Value::Plain(text) if ["", "~", "null", "Null", "NULL"].contains(&&**text))
    }

    pub fn scalar(&self) -> Option<&str> {
        match &self.value {
            Value::Plain(text) | Value::Quoted(text) => Some(text),
            Value::List(_) | Value::Map(_) => None,
        }
    }

    /// envoyproxy/ratelimit reads YAML 1.1, which has many words for true and false.
    pub fn boolean(&self) -> Option<bool> {
        match &*self.scalar()?.to_lowercase() {
            "true" | "yes" | "y" | "on" => Some(true),
            "false" | "no" | "n" | "off" => Some(false),
            _ => None,
        }
    }

    /// The value of an unquoted, finite number.
    pub fn number(&self) -> Option<f64> {
        let Value::Plain(text) = &self.value else { return None };
        let has_digit = text.starts_with(|c: char| c.is_ascii_digit() || "+-.".contains(c));
        text.replace('_', "").parse().ok().filter(|number: &f64| has_digit && number.is_finite())
    }

    pub fn error(&self, message: impl ToString) -> ConfigError {
        self.location.error(message)
    }
}

/// The size of a node, with its aliases expanded.
#[derive(Clone, Copy, Default)]
struct Size {
    nodes: usize,
    bytes: usize,
    depth: usize,
}

/// Reads files, and caps their total size.
#[derive(Default)]
pub(super) struct Reader {
    so_far: Size,
    anchors: HashMap<usize, (Node, Size)>,
}

type Events<'a> = dyn Iterator<Item = Result<(Event<'a>, Span), ConfigError>> + 'a;

impl Reader {
    /// Returns the documents in `text` that are not empty.
    pub fn read(&mut self, text: &str) -> Result<Vec<Node>, ConfigError> {
        let mut events =
            Parser::new_from_str(text).map(|event| event.map_err(|error| not_yaml(&error, text)));
        let documents = self.nodes(&mut events, 0)?.0;
        self.anchors.clear();
        Ok(documents.into_iter().filter(|node| !node.is_null()).collect())
    }

    /// Reads nodes up to the end of the enclosing collection. Also returns their greatest depth.
    fn nodes(
        &mut self,
        events: &mut Events<'_>,
        depth: usize,
    ) -> Result<(Vec<Node>, usize), ConfigError> {
        let mut nodes = Vec::new();
        let mut deepest = 0;
        while let Some((event, span)) = events.next().transpose()? {
            let location = span.byte_range().map_or(Location::Nowhere, Location::File);
            let anchor = event.anchor_id();
            let before = self.so_far;
            let (value, own) = match event {
                Event::SequenceEnd { .. } | Event::MappingEnd { .. } => break,
                Event::Scalar { value, style, tag, .. } => {
                    // A wildcard is stored as the pieces between its stars, so each piece counts.
                    let nodes = 1 + value.matches('*').count();
                    let own = Size { nodes, bytes: value.len(), depth: 0 };
                    let is_plain = matches!(style, ScalarStyle::Plain { .. })
                        && !tag.is_some_and(|tag| tag.is_yaml_core_schema_tag("str"));
                    (
                        if is_plain {
                            Value::Plain(value.into())
                        } else {
                            Value::Quoted(value.into())
                        },
                        own,
                    )
                }
                Event::Alias { anchor_id, .. } => match self.anchors.get(&anchor_id) {
                    Some((node, size)) => (node.value.clone(), *size),
                    None => return Err(location.error("this alias is inside its own anchor")),
                },
                Event::SequenceStart { .. } | Event::MappingStart { .. } if depth >= MAX_DEPTH => {
                    return Err(too_deep(&location));
                }
                Event::SequenceStart { .. } | Event::MappingStart { .. } => {
                    let (inner, below) = self.nodes(events, depth + 1)?;
                    let is_list = matches!(event, Event::SequenceStart { .. });
                    let value = if is_list { Value::List(inner.into()) } else { map(&inner)? };
                    (value, Size { nodes: 1, bytes: 0, depth: below + 1 })
                }
                _ => continue,
            };
            self.count(own, depth, &location)?;
            deepest = deepest.max(own.depth);
            let node = Node { value, location };
            if let Some(anchor) = anchor {
                let nodes = self.so_far.nodes - before.nodes;
                let bytes = self.so_far.bytes - before.bytes;
                self.anchors.insert(anchor, (node.clone(), Size { nodes, bytes, ..own }));
            }
            nodes.push(node);
        }
        Ok((nodes, deepest))
    }

    fn count(&mut self, more: Size, depth: usize, location: &Location) -> Result<(), ConfigError> {
        self.so_far.nodes += more.nodes;
        self.so_far.bytes += more.bytes;
        if self.so_far.nodes > MAX_NODES || self.so_far.bytes > MAX_BYTES {
            let max = format!("{MAX_NODES} values or {} MiB", MAX_BYTES >> 20);
            return Err(
                location.error(format!("with their aliases, the files are larger than {max}"))
            );
        }
        if depth + more.depth > MAX_DEPTH { Err(too_deep(location)) } else { Ok(()) }
    }
}

/// Builds a map from alternating keys and values. The map's own keys override those merged by `<<`.
fn map(nodes: &[Node]) -> Result<Value, ConfigError> {
    let is_merge = |key: &Node| matches!(&key.value, Value::Plain(text) if &**text == "<<");
    let pairs = nodes.as_chunks().0.iter().map(|[key, value]| (key.clone(), value.clone()));
    let (merges, mut pairs): (Vec<_>, Vec<_>) = pairs.partition(|(key, _)| is_merge(key));
    if merges.is_empty() {
        return Ok(Value::Map(pairs.into()));
    }
    let name = |(key, _): &(Node, Node)| key.scalar().map(str::to_owned);
    let mut taken: std::collections::HashSet<_> = pairs.iter().map(name).collect();
    for (_, value) in &merges {
        let sources = match &value.value {
            Value::List(maps) => maps,
            _ => std::slice::from_ref(value),
        };
        for source in sources {
            let Value::Map(more) = &source.value else {
                return Err(source.error("<< takes a map, or a list of maps"));
            };
            pairs.extend(more.iter().filter(|pair| taken.insert(name(pair))).cloned());
        }
    }
    Ok(Value::Map(pairs.into()))
}

fn too_deep(location: &Location) -> ConfigError {
    location
        .error(format!("this is nested too deeply; descriptors have at most {MAX_ENTRIES} levels"))
}

fn not_yaml(error: &ScanError, text: &str) -> ConfigError {
    let cause = error.kind().to_string();
    let mut at = text.floor_char_boundary(error.marker().byte_offset().unwrap_or(0));
    // The parser points at the value before the tab.
    if cause.ends_with("a tab") {
        at += text[at..].find('\t').unwrap_or(0);
    }
    Location::File(at..at).error(format!("this is not valid YAML: {cause}"))
}
