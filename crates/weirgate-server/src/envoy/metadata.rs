//! The dynamic metadata of a response, in the form that envoyproxy/ratelimit uses.

use prost_types::value::Kind;
use prost_types::{ListValue, Struct};
use serde_json::{Map, Value, json};
use weirgate_rules::descriptors::message::{Descriptor, Entry, Request};

use super::verdict::Verdict;

pub fn of(request: &Request, verdict: &Verdict<'_>) -> Value {
    let descriptors: Vec<Value> = request.descriptors.iter().map(describe).collect();
    let mut all = json!({"domain": request.domain, "descriptors": descriptors});
    if request.hits_addend != 0 {
        all["hitsAddend"] = request.hits_addend.into();
    }
    let mut merged = Map::new();
    for status in verdict.statuses.iter().filter(|status| !status.is_over) {
        if let Some(limit) = status.target.rate_limit {
            merge(&mut merged, &limit.metadata);
        }
    }
    if !merged.is_empty() {
        all["metadata"] = merged.into();
    }
    all
}

fn describe(descriptor: &Descriptor) -> Value {
    let pair = |Entry { key, value }: &Entry| {
        format!("{}={}", String::from_utf8_lossy(key), String::from_utf8_lossy(value))
    };
    let mut described = json!({"entries": descriptor.entries.iter().map(pair).collect::<Vec<_>>()});
    if let Some(limit) = &descriptor.limit {
        let unit = limit.unit().name();
        described["limit"] =
            format!("requests_per_unit:{} unit:{unit}", limit.requests_per_unit).into();
    }
    if let Some(hits) = descriptor.hits_addend {
        described["hitsAddend"] = hits.into();
    }
    described
}

/// Merges maps recursively. For any other value, the first one wins.
fn merge(all: &mut Map<String, Value>, more: &Map<String, Value>) {
    for (name, value) in more {
        match (all.get_mut(name), value) {
            (Some(Value::Object(all)), Value::Object(more)) => merge(all, more),
            (Some(_), _) => {}
            (None, _) => _ = all.insert(name.clone(), value.clone()),
        }
    }
}

pub fn to_struct(value: Value) -> Option<Struct> {
    if let Kind::StructValue(members) = kind(value) { Some(members) } else { None }
}

fn kind(value: Value) -> Kind {
    match value {
        Value::Null => Kind::NullValue(0),
        Value::Bool(truth) => Kind::BoolValue(truth),
        Value::Number(number) => Kind::NumberValue(number.as_f64().unwrap_or_default()),
        Value::String(text) => Kind::StringValue(text),
        Value::Array(items) => Kind::ListValue(ListValue {
            values: items.into_iter().map(|item| kind(item).into()).collect(),
        }),
        Value::Object(members) => {
            let fields = members.into_iter().map(|(name, value)| (name, kind(value).into()));
            Kind::StructValue(Struct { fields: fields.collect() })
        }
    }
}
