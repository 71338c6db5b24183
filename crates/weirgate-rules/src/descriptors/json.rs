//! Envoy's messages in protobuf's JSON encoding.

use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::message::{Code, Descriptor, Entry, Limit, Request, Response, Status};
use super::unit::Unit;

/// A member may be absent or null, and its name may be in snake case or camel case.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct JsonRequest {
    domain: Option<String>,
    descriptors: Option<Vec<JsonDescriptor>>,
    #[serde(alias = "hitsAddend")]
    hits_addend: Option<Unsigned>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct JsonDescriptor {
    entries: Option<Vec<JsonEntry>>,
    limit: Option<JsonLimit>,
    #[serde(alias = "hitsAddend")]
    hits_addend: Option<Unsigned>,
    #[serde(alias = "isNegativeHits")]
    is_negative_hits: Option<bool>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct JsonEntry {
    key: Option<String>,
    value: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct JsonLimit {
    #[serde(alias = "requestsPerUnit")]
    requests_per_unit: Option<Unsigned>,
    unit: Option<Value>,
}

/// An unsigned integer, which may be in quotes.
#[derive(Deserialize)]
#[serde(try_from = "Value")]
struct Unsigned(u64);

impl TryFrom<Value> for Unsigned {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, &'static str> {
        let number = value.as_u64().or_else(|| value.as_str()?.parse().ok());
        number.map(Self).ok_or("expected a whole number that is not negative")
    }
}

fn to_u32(number: Option<Unsigned>, name: &str) -> Result<u32, String> {
    let number = number.map_or(0, |Unsigned(number)| number);
    number.try_into().map_err(|_| format!("{name} is at most {}", u32::MAX))
}

pub fn read_request(bytes: &[u8]) -> Result<Request, String> {
    let request: JsonRequest = serde_json::from_slice(bytes)
        .map_err(|error| format!("this is not a RateLimitRequest: {error}"))?;
    let descriptors = request.descriptors.into_iter().flatten().map(JsonDescriptor::into_message);
    let request = Request {
        domain: request.domain.unwrap_or_default(),
        descriptors: descriptors.collect::<Result<_, _>>()?,
        hits_addend: to_u32(request.hits_addend, "hitsAddend")?,
    };
    request.checked()
}

pub fn read_descriptor(value: Value) -> Result<Descriptor, String> {
    JsonDescriptor::deserialize(value).map_err(|error| error.to_string())?.into_message()
}

impl JsonDescriptor {
    fn into_message(self) -> Result<Descriptor, String> {
        let entries = self.entries.into_iter().flatten().map(|entry| Entry {
            key: entry.key.unwrap_or_default().into(),
            value: entry.value.unwrap_or_default().into(),
        });
        Ok(Descriptor {
            entries: entries.collect(),
            limit: self.limit.map(JsonLimit::into_message).transpose()?,
            hits_addend: self.hits_addend.map(|Unsigned(hits)| hits),
            is_negative_hits: self.is_negative_hits.unwrap_or(false),
        })
    }
}

impl JsonLimit {
    fn into_message(self) -> Result<Limit, String> {
        let unit = match self.unit.unwrap_or_default() {
            Value::String(name) => name.parse::<Unit>()?.into(),
            number => number.as_i64().and_then(|number| number.try_into().ok()).unwrap_or(0),
        };
        let requests_per_unit = to_u32(self.requests_per_unit, "requestsPerUnit")?;
        Ok(Limit { requests_per_unit, unit, name: String::new() })
    }
}

impl Response {
    /// `metadata` takes the place of the response's `dynamic_metadata`.
    pub fn to_json(&self, metadata: Option<Value>) -> Value {
        let headers = self.response_headers_to_add.iter();
        let headers = headers.map(|header| json!({"key": header.key, "value": header.value}));
        without_defaults([
            ("overallCode", code(self.overall_code())),
            ("statuses", self.statuses.iter().map(status).collect()),
            ("responseHeadersToAdd", headers.collect()),
            ("dynamicMetadata", metadata.into()),
        ])
    }
}

fn status(status: &Status) -> Value {
    let reset = status.duration_until_reset.map(|time| format!("{}s", time.seconds));
    without_defaults([
        ("code", code(status.code())),
        ("currentLimit", status.current_limit.as_ref().map(limit).into()),
        ("limitRemaining", status.limit_remaining.into()),
        ("durationUntilReset", reset.into()),
    ])
}

fn limit(limit: &Limit) -> Value {
    let unit = Some(limit.unit()).filter(|&unit| unit != Unit::Unknown);
    without_defaults([
        ("name", limit.name.clone().into()),
        ("requestsPerUnit", limit.requests_per_unit.into()),
        ("unit", unit.map(Unit::name).into()),
    ])
}

fn code(code: Code) -> Value {
    match code {
        Code::Unknown => Value::Null,
        Code::Ok => "OK".into(),
        Code::OverLimit => "OVER_LIMIT".into(),
    }
}

fn without_defaults<const N: usize>(members: [(&str, Value); N]) -> Value {
    let defaults = [Value::Null, json!(0), json!(""), json!([])];
    let set = members.into_iter().filter(|(_, value)| !defaults.contains(value));
    set.map(|(name, value)| (name.into(), value)).collect::<Map<_, _>>().into()
}
