//! Typed access to the maps in a YAML file.

use serde_json::{Map, Value as Json};

use super::warnings::Warnings;
use super::yaml::{Node, Value};
use crate::config::error::{ConfigError, Location};
use crate::config::table::{self, Assignment, Item, Table};
use crate::text::nearest;

/// A kind of map, with the keys that it allows.
pub(super) struct Schema {
    /// Where such a map is, in words that complete "KEY belongs …".
    location: &'static str,
    keys: &'static [&'static str],
}

pub(super) const FILE: Schema =
    Schema { location: "at the top of the file", keys: &["domain", "descriptors"] };
pub(super) const DESCRIPTOR: Schema = Schema {
    location: "in a descriptor, beside its key",
    keys: &[
        "key",
        "value",
        "rate_limit",
        "descriptors",
        "shadow_mode",
        "quota_mode",
        "share_threshold",
        "detailed_metric",
        "value_to_metric",
        "metadata",
    ],
};
pub(super) const RATE_LIMIT: Schema = Schema {
    location: "under rate_limit",
    keys: &[
        "unit",
        "requests_per_unit",
        "unlimited",
        "name",
        "replaces",
        "limit",
        "algorithm",
        "burst",
    ],
};
pub(super) const REPLACED: Schema = Schema { location: "under replaces", keys: &["name"] };

/// The keys of a `rate_limit` that envoyproxy/ratelimit does not have.
pub(super) const EXTENSION_KEYS: [&str; 3] = ["limit", "algorithm", "burst"];

pub(super) struct Mapping<'a> {
    /// Each key in its canonical spelling, with its location and its value.
    all: Vec<(&'static str, &'a Location, &'a Node)>,
    location: &'a Location,
}

impl<'a> Mapping<'a> {
    /// envoyproxy/ratelimit ignores a known key in the wrong map. So such a key only gets a
    /// warning, unless ignoring it would lose a limit.
    pub fn of(
        node: &'a Node,
        schema: &Schema,
        warnings: &mut Warnings,
    ) -> Result<Self, ConfigError> {
        let Value::Map(pairs) = &node.value else {
            return Err(node.error(format!("this must be a map, as in {}: …", schema.keys[0])));
        };
        let mut all = Vec::new();
        for (key, value) in pairs.iter() {
            let written = key.scalar().ok_or_else(|| key.error("a key must be a text"))?;
            let canonical = written.to_lowercase().replace('-', "_");
            let find =
                |schema: &Schema| schema.keys.iter().copied().find(|known| *known == canonical);
            let owner =
                [&DESCRIPTOR, &RATE_LIMIT, &FILE].into_iter().find(|schema| find(schema).is_some());
            match (find(schema), owner) {
                (Some(name), _) if all.iter().any(|&(seen, _, _)| seen == name) => {
                    return Err(key.error(format!("{name} is set twice; keep one")));
                }
                (Some(name), _) => all.push((name, &key.location, value)),
                (None, Some(owner))
                    if EXTENSION_KEYS.contains(&&*canonical)
                        || holds_a_limit(&canonical, value) =>
                {
                    return Err(key.error(format!("{canonical} belongs {}", owner.location)));
                }
                (None, Some(owner)) => {
                    warnings.add(
                        &key.location,
                        format!("{canonical} has no effect here; it belongs {}", owner.location),
                    );
                }
                (None, None) => return Err(key.error(unknown(written, &canonical, schema))),
            }
        }
        Ok(Self { all, location: &node.location })
    }

    /// `None` if the key is absent or null.
    pub fn get(&self, key: &str) -> Option<&'a Node> {
        let (_, _, node) = self.all.iter().find(|(name, _, _)| *name == key)?;
        Some(*node).filter(|node| !node.is_null())
    }

    /// Whether the key is present, even if it is null.
    pub fn has(&self, key: &str) -> bool {
        self.all.iter().any(|(name, _, _)| *name == key)
    }

    /// The location of `key`, or of the map if the key is absent.
    pub fn location(&self, key: &str) -> &'a Location {
        self.all
            .iter()
            .find(|(name, _, _)| *name == key)
            .map_or(self.location, |(_, location, _)| location)
    }

    pub fn error(&self, key: &str, message: impl ToString) -> ConfigError {
        self.location(key).error(message)
    }

    /// The key's scalar value, or an empty string if the key is absent.
    pub fn text(&self, key: &str) -> Result<&'a str, ConfigError> {
        let Some(node) = self.get(key) else { return Ok("") };
        match node.scalar() {
            Some(text) if node.number().is_some() && text.contains(['.', 'e', 'E']) => {
                Err(node.error("YAML reads this as a fraction; put it in quotes"))
            }
            Some(text) => Ok(text),
            None => Err(self.error(key, format!("{key} takes one value, not a list or a map"))),
        }
    }

    pub fn is_on(&self, key: &str) -> Result<bool, ConfigError> {
        let boolean = |node: &Node| {
            node.boolean().ok_or_else(|| node.error(format!("{key} is true or false")))
        };
        self.get(key).map_or(Ok(false), boolean)
    }

    pub fn list(&self, key: &str) -> Result<&'a [Node], ConfigError> {
        match self.get(key).map(|node| &node.value) {
            None => Ok(&[]),
            Some(Value::List(items)) => Ok(items),
            Some(_) => {
                Err(self.error(key, format!("{key} takes a list, with a - before each item")))
            }
        }
    }

    pub fn json(&self, key: &str) -> Result<Map<String, Json>, ConfigError> {
        match self.get(key).map(to_json).transpose()? {
            None => Ok(Map::new()),
            Some(Json::Object(members)) => Ok(members),
            Some(_) => Err(self.error(key, format!("{key} takes a map"))),
        }
    }

    /// Converts `keys` into a table, as a rule in a rules file would have them.
    pub fn table(&self, keys: &[&str]) -> Table {
        let item = |node: &Node| Item {
            value: node
                .scalar()
                .map_or(table::Value::Other, |text| table::Value::Text(text.into())),
            location: node.location.clone(),
        };
        let assignments = keys.iter().filter_map(|&key| {
            let node = self.get(key)?;
            let items = match &node.value {
                Value::List(items) => items.iter().map(item).collect(),
                _ => vec![item(node)],
            };
            Some(Assignment { key: key.into(), location: self.location(key).clone(), items })
        });
        Table { assignments: assignments.collect(), location: self.location.clone() }
    }
}

fn holds_a_limit(key: &str, value: &Node) -> bool {
    match (key, &value.value) {
        ("requests_per_unit", _) | ("rate_limit", Value::Map(_)) => true,
        ("descriptors", Value::List(items)) => !items.is_empty(),
        _ => false,
    }
}

fn unknown(written: &str, canonical: &str, schema: &Schema) -> String {
    let fix = match nearest(canonical, schema.keys.iter().copied()) {
        _ if ["apiversion", "kind"].contains(&canonical) => {
            "this looks like a ConfigMap, so give the file that is in its data".into()
        }
        Some(near) => format!("did you mean {near}?"),
        None => format!("the keys here are {}", schema.keys.join(", ")),
    };
    format!("unknown key {written:?}; {fix}")
}

fn to_json(node: &Node) -> Result<Json, ConfigError> {
    Ok(match &node.value {
        _ if node.is_null() => Json::Null,
        Value::Plain(text) => match (node.boolean(), node.number()) {
            (Some(boolean), _) => boolean.into(),
            (_, Some(number)) => text.parse::<i64>().map_or(number.into(), Json::from),
            _ => (**text).into(),
        },
        Value::Quoted(text) => (**text).into(),
        Value::List(items) => items.iter().map(to_json).collect::<Result<_, _>>()?,
        Value::Map(pairs) => {
            let member = |(key, value): &(Node, Node)| {
                let name = key.scalar().ok_or_else(|| key.error("a key must be a text"))?;
                Ok((name.to_owned(), to_json(value)?))
            };
            Json::Object(pairs.iter().map(member).collect::<Result<_, _>>()?)
        }
    })
}
