//! `weirgate check --connect`.

use std::time::Duration;

use testkit::{
    Certificates, Cluster, Imitation, Redis, Relay, Sentinels, assert_contains, free_port,
};

use crate::application::Application;
use crate::command::*;

/// Runs `check --connect`. Unless the flags set a timeout, it uses one that a busy machine meets.
pub fn connect(flags: &str) -> Finished {
    let folder =
        folder(&[("rules.toml", b"store_timeout = '30s'\n[[rule]]\nname = 'api'\nlimit = '5/1m'")]);
    let mut command = weirgate(&format!("check rules.toml --connect {flags}"));
    let finished = finish(command.current_dir(folder.path()));
    assert!(!(finished.out.clone() + &finished.err).contains("hunter"), "{}", finished.out);
    finished
}

/// Asserts that the check passes, and returns its report.
#[track_caller]
pub fn passes(flags: &str) -> String {
    let Finished { code, out, err } = connect(flags);
    assert_eq!((code, &*err), (0, ""), "{out}");
    assert!(out.ends_with("Limits will hold.\n") && !out.contains("PROBLEM"), "{out}");
    out
}

#[track_caller]
pub fn fails(flags: &str) -> String {
    let Finished { code, out, err } = connect(flags);
    assert_eq!((code, &*err), (1, "error: limits would not hold\n"), "{out}");
    assert_contains!(out, "PROBLEM", "to fix");
    out
}

/// The only key left in Redis: the marker by which a loss of data is detected.
pub const MARKER: &str = "weirgate:1:{registry}:marker";

pub fn keys(redis: &Redis) -> Vec<String> {
    redis.query("KEYS *")
}

fn as_user(redis: &Redis) -> String {
    format!("--store redis://me:hunter2@127.0.0.1:{}", redis.port)
}

#[test]
fn a_healthy_server_is_described_and_keeps_no_counter() {
    let redis = Redis::on(free_port(), "maxmemory 64mb\nappendonly yes");
    let application = Application::start();
    let report = passes(&format!("--store {} {}", redis.url(), application.flag()));
    let version =
        [redis.info("valkey_version"), redis.info("redis_version")].into_iter().max().unwrap();
    assert_contains!(
        report,
        &version,
        "one server",
        "against a deadline of 30s",
        "of 64.00M",
        "noeviction"
    );
    assert_contains!(report, "none is missing", "HEAD /      200 OK");
    assert!(!report.contains("warning"), "{report}");
    assert_eq!((keys(&redis), application.requests()), (vec![MARKER.into()], 1));
    assert_contains!(passes(""), "each instance counts by itself");
}

#[test]
fn an_upstream_that_does_not_respond_fails_the_check() {
    let Finished { code, out, err } =
        connect(&format!("--upstream http://127.0.0.1:{}", free_port()));
    assert_eq!((code, &*err), (1, "error: the upstream does not respond\n"));
    assert_contains!(out, "refused", "to fix");
}

#[test]
fn each_missing_permission_is_named() {
    let redis = Redis::start();
    let acl = include_str!("../../../../docs/stores.md")
        .lines()
        .find(|line| line.starts_with("ACL SETUSER"));
    let documented = acl.unwrap().replace("weirgate on >PASSWORD", "me reset on >hunter2");
    redis.run(&documented);
    assert_contains!(passes(&as_user(&redis)), "none is missing");
    redis.run("ACL SETUSER me -info");
    assert_contains!(passes(&as_user(&redis)), "lacks +info");

    for (change, missing) in [
        ("-set -time", "+time +set"),
        ("-evalsha", "+evalsha"),
        ("-del", "+del"),
        ("-eval -mget", "+eval +mget"),
        ("resetkeys ~other:*", "~weirgate:*"),
    ] {
        redis.run(&format!("{documented} {change}"));
        assert_contains!(fails(&as_user(&redis)), &format!("ACL rights: {missing}\n"));
    }
}

#[test]
fn a_wrong_url_gets_its_fix() {
    let certificates = Certificates::generate();
    let (redis, tls_port) = Redis::with_tls(&certificates);
    let port = redis.port;
    let locked = Redis::on(free_port(), "requirepass hunter2");
    let replica = Redis::on(free_port(), &format!("replicaof 127.0.0.1 {port}"));
    for (url, fix) in [
        (format!("redis://127.0.0.1:{}", free_port()), "that the server is running"),
        (format!("redis://127.0.0.1:{tls_port}"), "start the URL with rediss"),
        (format!("rediss://127.0.0.1:{port} --store-timeout 1s"), "in place of rediss"),
        (format!("rediss://127.0.0.1:{tls_port}"), "--store-ca"),
        (format!("redis+cluster://127.0.0.1:{port}"), "take +cluster out"),
        (format!("redis+sentinel://127.0.0.1:{port}/main"), "this is no sentinel"),
        (format!("redis://:hunter2@127.0.0.1:{port}"), "take the password out"),
        (format!("redis://127.0.0.1:{port}/99"), "database's number"),
        (locked.url(), "add the password"),
        (format!("redis://:hunter3@127.0.0.1:{}", locked.port), "check the user and the password"),
        (replica.url(), "name the primary"),
    ] {
        assert_contains!(fails(&format!("--store {url}")), fix);
    }
}

#[test]
fn tls_settings_reach_the_store() {
    let certificates = Certificates::self_signed();
    let (redis, port) = Redis::with_tls(&certificates);
    redis.run("CONFIG SET tls-auth-clients yes");
    let (certificate, key) = certificates.client();
    let store =
        format!("--store rediss://localhost:{port} --store-ca {}", certificates.ca.display());
    assert_contains!(fails(&store), "client certificate");
    passes(&format!(
        "{store} --store-cert {} --store-key {}",
        certificate.display(),
        key.display()
    ));

    let both = [key, certificate].map(|file| std::fs::read(file).unwrap()).concat();
    let folder = folder(&[("both.pem", &both)]);
    let identity = format!("--store-cert {}", folder.path().join("both.pem").display());
    let report = passes(&format!("--store rediss://localhost:{port}#insecure {identity}"));
    assert_contains!(report, "warning     the certificate is not verified");
}

#[test]
fn a_distant_server_is_held_to_the_deadline() {
    let redis = Redis::start();
    let relay = Relay::to(redis.port, Duration::from_millis(300));
    let report = fails(&format!("--store {} --store-timeout 250ms", relay.url()));
    assert_contains!(report, "longer than the deadline", "set --store-timeout to");
}

#[test]
fn eviction_is_a_warning_and_a_full_server_a_problem() {
    let redis = Redis::on(free_port(), "maxmemory 64mb\nmaxmemory-policy volatile-lru");
    let store = format!("--store {}", redis.url());
    assert_contains!(passes(&store), "warning     once full, volatile-lru drops counters");
    redis.run("CONFIG SET maxmemory 1");
    assert_contains!(fails(&store), "OOM", "more memory");
}

#[test]
fn endpoints_that_route_by_key_are_told_from_servers() {
    let redis = Redis::start();
    for provider in [Imitation::needing_keys(redis.port), Imitation::with_hidden_shards(redis.port)]
    {
        assert_contains!(passes(&format!("--store {}", provider.url())), "routes by key");
    }
    assert_eq!(keys(&redis), [MARKER]);
}

#[test]
fn each_node_of_a_cluster_is_tried() {
    let mut cluster = Cluster::with_patient_replicas();
    let seed = format!("--store redis+cluster://127.0.0.1:{}", cluster.nodes[0].port);
    // A replica is listed once it has been sent something.
    testkit::eventually("the replicas are listed", || passes(&seed).contains("replicas: 3"));
    let report = passes(&format!("{seed} --store-across-slots"));
    for node in &cluster.nodes {
        assert_contains!(report, &format!(" 127.0.0.1:{}\n", node.port));
    }
    assert_eq!(report.matches("may go across slots").count(), 3, "{report}");
    assert_contains!(fails(&format!("--store {}", cluster.nodes[0].url())), "redis+cluster://");

    cluster.nodes[4].process.kill();
    assert_contains!(passes(&seed), "warning");
    cluster.nodes[1].process.kill();
    assert_contains!(
        fails(&seed),
        &format!("primary 127.0.0.1:{}\n  PROBLEM", cluster.nodes[1].port)
    );
}

#[test]
fn the_sentinels_and_their_primary_are_tried() {
    let mut servers = Sentinels::start();
    let store = format!("--store {}", servers.url());
    assert_contains!(fails(&store.replace("/main", "/mian")), "sentinel monitor");
    assert_contains!(
        fails(&format!("--store {}", servers.sentinels[0].url())),
        "redis+sentinel://"
    );
    servers.sentinels[0].process.kill();
    assert_contains!(
        passes(&store),
        "2 of 3",
        "warning",
        &format!("primary 127.0.0.1:{}", servers.primary.port)
    );
}
