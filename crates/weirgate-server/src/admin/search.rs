//! `POST /v1/search`: the bans, overrides or accounts that match a text, counted and in order.
//!
//! It is a POST because the text may be a secret, which must stay out of URLs.

use std::cmp::Reverse;
use std::net::IpAddr;
use std::time::Instant;

use serde::Deserialize;
use serde_json::{Value, json};
use weirgate::store::{Page, StoreError};
use weirgate::{Account, Ban, Key, Override, Pending};
use weirgate_rules::engine::Live;
use weirgate_rules::engine::decision_json::millis;
use weirgate_rules::rules::{self, CLAIM_PREFIX, Spelling, bearer_token};
use weirgate_rules::web::problem::Problem;

use super::slow::pause_after;
use super::{accounts, bans, overrides};
use crate::gateway::Gateway;

const MAX_ITEMS: usize = 1000;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Search {
    list: List,
    #[serde(default)]
    text: String,
    limit: Option<usize>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
enum List {
    Bans,
    Overrides,
    Accounts,
}

/// What a text could mean.
struct Needle {
    /// It is looked for within names. An address has none, or 192.0.2.1 would find 192.0.2.10.
    fragment: Option<String>,
    /// The keys that it would make, as a list shows them. Each may be one part of a longer key.
    shown: Vec<String>,
}

pub async fn run(gateway: &Gateway, live: &Live, search: Search) -> Result<Value, Problem> {
    let (start, limit) = (Instant::now(), search.limit.unwrap_or(10));
    if limit > MAX_ITEMS {
        return Err(Problem::bad_request(format!("limit is at most {MAX_ITEMS}")));
    }
    let registry = &gateway.engine.store.registry;
    let needle = Needle::new(search.text.trim(), gateway, live);
    let (total, items): (_, Vec<_>) = match search.list {
        List::Bans => {
            let rank = |ban: &Ban| {
                let name = bans::client_of(ban, gateway, live);
                // The bans that have just begun mostly end last.
                let ends = (!ban.is_permanent()).then(|| start.elapsed() + ban.ttl());
                let closeness = needle.find(&name, &ban.client())?;
                Some((
                    closeness,
                    Reverse(ends.map(|it| it.as_secs())),
                    name,
                    ban.limiter().to_owned(),
                ))
            };
            let (total, found) = first(limit, |after| registry.bans(None, after), rank).await?;
            (total, found.iter().map(|ban| bans::describe(ban, gateway, live)).collect())
        }
        List::Overrides => {
            let rank = |stored: &Override| {
                let name = overrides::client_of(stored, gateway, live);
                Some((
                    needle.find(&name, &stored.client())?,
                    name,
                    stored.limiter().map(str::to_owned),
                ))
            };
            let (total, found) =
                first(limit, |after| registry.overrides(None, after), rank).await?;
            (total, found.iter().map(|it| overrides::describe(it, gateway, live)).collect())
        }
        List::Accounts => {
            let rank = |account: &Account| {
                let name = account.name();
                Some((needle.find(name, &account.key().to_string())?, name.to_lowercase()))
            };
            let (total, found) = first(limit, |after| registry.accounts(after), rank).await?;
            (total, found.iter().map(accounts::describe).collect())
        }
    };
    let records = match search.list {
        List::Bans => registry.ban_count(),
        List::Overrides => registry.override_count(),
        List::Accounts => registry.account_record_count(),
    };
    Ok(json!({"total": total, "items": items, "refresh_ms": millis(pause_after(records))}))
}

/// How many items of a list have a rank, and the first `limit` of them by it.
async fn first<T: Send + 'static, R: Ord>(
    limit: usize,
    page: impl Fn(Option<&str>) -> Pending<Result<Page<T>, StoreError>>,
    rank: impl Fn(&T) -> Option<R>,
) -> Result<(usize, Vec<T>), StoreError> {
    let (mut total, mut best, mut after) = (0, Vec::new(), None::<String>);
    loop {
        let Page { items, next, .. } = page(after.as_deref()).await?;
        let before = best.len();
        best.extend(items.into_iter().filter_map(|item| Some((rank(&item)?, item))));
        total += best.len() - before;
        best.sort_by(|one, other| one.0.cmp(&other.0));
        best.truncate(limit);
        after = next;
        if after.is_none() {
            return Ok((total, best.into_iter().map(|(_, item)| item).collect()));
        }
    }
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Closeness {
    Whole,
    Start,
    Within,
}

impl Needle {
    fn new(text: &str, gateway: &Gateway, live: &Live) -> Self {
        let value = bearer_token(text.as_bytes()).unwrap_or(text.as_bytes());
        let claim = text.strip_prefix(CLAIM_PREFIX).unwrap_or(text).as_bytes();
        let mut keys = vec![Key::from(value), Key::from_account(text)];
        keys.extend(Spelling::Folded.apply(value.into()).map(|folded| Key::from(&*folded)));
        keys.extend(rules::Value::Claimed(claim.into()).key());
        keys.extend(gateway.engine.store.registry.find_account(value).map(|it| it.key()));
        let address = text.parse::<IpAddr>().ok();
        if let Some(address) = address {
            let client = rules::Client::at(address, &live.settings.clients);
            let parts = live.rules.limiting.iter().flat_map(|rule| &rule.limit.key);
            keys.push(client.key);
            keys.extend(parts.map(|part| part.key(&rules::Value::Missing, &client)));
        }
        let mut shown =
            Vec::from_iter(keys.iter().filter(|_| !text.is_empty()).map(Key::to_string));
        shown.sort_unstable();
        shown.dedup();
        Self { fragment: address.is_none().then(|| text.to_lowercase()), shown }
    }

    /// `stored` is the key as the store shows it, which has a digest where `name` may have a name.
    fn find(&self, name: &str, stored: &str) -> Option<Closeness> {
        if stored.split(' ').any(|part| self.shown.iter().any(|it| it == part)) {
            return Some(Closeness::Whole);
        }
        let (fragment, name) = (self.fragment.as_deref()?, name.to_lowercase());
        // A short text, such as `a`, is in most digests.
        let is_digest = fragment.starts_with('#') || fragment.len() == 8;
        let is_named = |at: &usize| {
            is_digest || !name[..*at].rsplit(' ').next().is_some_and(|it| it.starts_with('#'))
        };
        match name.match_indices(fragment).map(|(at, _)| at).find(is_named) {
            Some(_) if name == fragment => Some(Closeness::Whole),
            Some(0) => Some(Closeness::Start),
            Some(_) => Some(Closeness::Within),
            None => (is_digest && stored.contains(fragment)).then_some(Closeness::Within),
        }
    }
}
