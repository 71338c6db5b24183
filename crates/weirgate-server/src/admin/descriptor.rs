//! Naming a client by a descriptor, in place of a rule and a key.

use http::StatusCode;
use serde_json::{Map, Value, json};
use weirgate::http::Clients;
use weirgate::{Key, Quota};
use weirgate_rules::descriptors::message::{Descriptor, Entry};
use weirgate_rules::descriptors::{
    self, Domains, Target, domain_named, for_sent_limits, key_of_value, network_error,
};
use weirgate_rules::engine::Live;
use weirgate_rules::engine::decision_json::id;
use weirgate_rules::rules::Match;
use weirgate_rules::web::problem::Problem;

/// What a descriptor says about a limit that Envoy sends with it.
pub struct SentLimit<'a> {
    /// The limit that came with the descriptor.
    pub quota: Option<Quota>,
    /// The counter that the descriptor uses when Envoy sends a limit, if that is another one.
    pub apart: Option<Match<'a>>,
}

/// Replaces each domain and descriptor in a call's body with a rule and a key. Returns the sent limit of the
/// top-level descriptor, if the body has one.
pub fn translate<'a>(body: &mut Value, live: &'a Live) -> Result<Option<SentLimit<'a>>, Problem> {
    let (Some(domains), Value::Object(members)) = (&live.domains, body) else { return Ok(None) };
    for item in items(members, "overrides") {
        replace(item, domains, live)?;
    }
    for item in items(members, "checks") {
        forbid_limit(replace(item, domains, live)?)?;
    }
    replace(members, domains, live)
}

/// Rejects a sent limit in a check, which would ignore it.
pub fn forbid_limit(sent: Option<SentLimit<'_>>) -> Result<(), Problem> {
    match sent.and_then(|sent| sent.quota) {
        Some(_) => {
            Err(Problem::bad_request("to check a descriptor with a limit, send it to /json"))
        }
        None => Ok(()),
    }
}

fn items<'a>(
    members: &'a mut Map<String, Value>,
    list: &str,
) -> impl Iterator<Item = &'a mut Map<String, Value>> + use<'a> {
    let items = members.get_mut(list).and_then(Value::as_array_mut).into_iter().flatten();
    items.filter_map(Value::as_object_mut)
}

fn replace<'a>(
    item: &mut Map<String, Value>,
    domains: &'a Domains,
    live: &'a Live,
) -> Result<Option<SentLimit<'a>>, Problem> {
    let Some(descriptor) = item.remove("descriptor") else { return Ok(None) };
    if ["rule", "key", "id"].iter().any(|name| item.contains_key(*name)) {
        return Err(Problem::bad_request("give either a descriptor, or a rule and a key"));
    }
    let descriptor =
        read(descriptor).map_err(|why| Problem::bad_request(format!("descriptor: {why}")))?;
    let unknown = |detail| Problem::new(StatusCode::NOT_FOUND, "unknown_rule", detail);
    let domain = match item.remove("domain") {
        Some(Value::String(name)) => domain_named(Some(&name), domains).map_err(unknown)?,
        Some(_) => return Err(Problem::bad_request("a domain is a text")),
        None => domain_named(None, domains).map_err(Problem::bad_request)?,
    };
    let clients = &live.settings.clients;
    descriptor.entries.iter().try_for_each(|entry| forbid_network(entry, clients))?;
    let Target { found, sent: quota, is_known, .. } =
        Target::of(&descriptor, domain, &live.rules, clients);
    let Some(found) = found else {
        let state = if is_known { "is exempt or unlimited" } else { "matches no limit" };
        return Err(unknown(format!(
            "this descriptor {state}, and weirgate check --descriptor shows why; if Envoy sends a \
             limit with it, give that too"
        )));
    };
    item.insert("rule".into(), found.rule.limiter.name().into());
    let entries = &descriptor.entries;
    let rate_limit = domain.top.find(entries).and_then(|node| node.rate_limit.as_ref());
    let Some(rate_limit) = rate_limit.filter(|_| !found.rule.limit.is_for_sent_limits()) else {
        item.insert("id".into(), id(&found.key).into());
        return Ok(Some(SentLimit { quota, apart: None }));
    };
    // The key is given by its values, so that the lists can show an address.
    let values = rate_limit.counted_by.iter().map(|part| String::from_utf8_lossy(part.of(entries)));
    item.insert("key".into(), values.collect());
    Ok(Some(SentLimit {
        quota,
        apart: Some(for_sent_limits(entries, domain, &live.rules, clients)),
    }))
}

/// Rejects a network as a value, unless it is one client under `--ipv6-prefix`.
fn forbid_network(Entry { key, value }: &Entry, clients: &Clients) -> Result<(), Problem> {
    let is_text = || key_of_value(value, clients) == Key::from(&value[..]);
    network_error(key, value)
        .filter(|_| is_text())
        .map_or(Ok(()), |why| Err(Problem::bad_request(why)))
}

fn read(descriptor: Value) -> Result<Descriptor, String> {
    match descriptor {
        Value::String(text) => descriptors::parse(&text),
        Value::Array(entries) => descriptors::read_descriptor(json!({"entries": entries})),
        message => descriptors::read_descriptor(message),
    }
}
