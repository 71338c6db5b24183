//! What `INFO` says about a server. Limits do not need the command, and many providers block it.

use redis::InfoDict;

use super::test_connection::TestConnection;
use crate::store::remote::{Section, Severity};

/// A compatible server reports its own version beside a Redis version, so Redis comes last.
const PRODUCTS: [(&str, &str); 4] = [
    ("Valkey", "valkey_version"),
    ("Dragonfly", "dragonfly_version"),
    ("Upstash", "upstash_version"),
    ("Redis", "redis_version"),
];

const NO_EVICTION: &str = "noeviction";

/// Takes the connection, since a proxy may hang up on `INFO`.
pub(super) async fn report(mut connection: TestConnection<'_>, section: &mut Section) {
    let reply = connection.request(redis::cmd("INFO")).await.ok();
    let Some(info) = reply.and_then(|reply| redis::from_redis_value::<InfoDict>(reply).ok()) else {
        section
            .note("version", "not known: the server does not answer INFO, or the user lacks +info");
        section.note("eviction", "not known; it should be noeviction");
        return;
    };
    let get = |name| info.get::<String>(name);
    let version =
        PRODUCTS.iter().find_map(|(product, name)| Some(format!("{product} {}", get(name)?)));
    section.note("version", version.as_deref().unwrap_or("not known"));

    let cap = get("maxmemory")
        .filter(|bytes| bytes != "0")
        .map(|bytes| get("maxmemory_human").unwrap_or(bytes));
    if let Some(used) = get("used_memory_human") {
        let cap = cap.as_ref().map_or("and no maxmemory".into(), |cap| format!("of {cap}"));
        section.note("memory", format_args!("{used} used {cap}"));
    }
    match get("aof_enabled").as_deref() {
        Some("1") => section.note("persistence", "an append-only file"),
        Some(_) => report_snapshots(connection, section).await,
        None => {}
    }
    let policy = get("maxmemory_policy");
    section.note("eviction", policy.as_deref().unwrap_or("not known; it should be noeviction"));
    if let Some(policy) = policy.filter(|policy| policy != NO_EVICTION) {
        let evicted = get("evicted_keys").unwrap_or_else(|| "0".into());
        section.advise(
            Severity::Volatile,
            format_args!(
                "once full, {policy} drops counters, which resets their quotas; keys evicted so far: {evicted}"
            ),
            "set maxmemory-policy to noeviction",
        );
    }
}

/// Reports the persistence of a server that has no append-only file.
async fn report_snapshots(mut connection: TestConnection<'_>, section: &mut Section) {
    let reply = connection.request(redis::cmd("CONFIG").arg("GET").arg("save").take()).await.ok();
    match reply.and_then(|reply| redis::from_redis_value::<(String, String)>(reply).ok()) {
        Some((_, schedule)) if schedule.is_empty() => section.advise(
            Severity::Volatile,
            "it has no persistence, so a restart resets every quota",
            "set appendonly to yes",
        ),
        Some(_) => {
            section.note("persistence", "snapshots, so a crash loses the use since the last one");
        }
        None => section.note("persistence", "no append-only file; snapshots are not known"),
    }
}
