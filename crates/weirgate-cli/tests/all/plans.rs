//! Plans, slots and bans together: on one Redis, on Cluster, and with a state file.

use std::net::TcpStream;

use serde_json::{Value, json};
use testkit::{Cluster, Redis, Request, Response, eventually, post};

use crate::admin::{call, list};
use crate::application::Application;
use crate::command::*;

const RULES: &str = "
[[rule]]
name = 'api'
path = '/api/**'
key = 'header:X-API-Key'
limit = ['10/1s', '10000/month in America/New_York', '4 at once']
tiers.pro.limit = ['100/1s', '1000000/month in America/New_York', '32 at once']
usage_path = '/usage'

[[rule]]
name = 'login'
methods = 'POST'
path = '/login'
limit = '5/1m'
count_on = '401'
ban = ['1m', '1h', '1d']
";

fn start(flags: &str) -> Server {
    let flags = format!("{} --lease 2s {flags}", Application::start().flag());
    Server::with_rules(RULES, &flags)
}

fn as_acme(server: &Server, path: &str) -> Request {
    server.get(path).header("X-API-Key", "acme")
}

/// The tier, the month's usage and limit, and the concurrency slots in use.
fn usage(server: &Server) -> Value {
    let usage = as_acme(server, "/usage").send().json();
    let [_, month, slots] = &usage["quotas"].as_array().unwrap()[..] else { panic!("{usage}") };
    json!([usage["tier"], month["used"], month["limit"], slots["used"]])
}

fn open_streams(server: &Server) -> [TcpStream; 4] {
    [(); 4].map(|()| {
        let mut stream = as_acme(server, "/api/events").header("X-Endless", "yes").open();
        assert_eq!(Response::read_head(&mut stream).status, 200);
        stream
    })
}

fn upgrade(server: &Server) {
    call(server, "/v1/overrides", json!({"key": "acme", "tier": "pro", "ttl": "7d"}));
}

fn log_in(server: &Server, status: &str) -> Request {
    post(server.port, "/login", "text/plain", "").header("X-Status", status)
}

fn guess_until_banned(server: &Server) {
    assert_eq!(log_in(server, "401").statuses(), [401; 5]);
    assert_eq!(log_in(server, "200").send().json()["code"], "banned");
}

/// Returns the only ban in the list.
fn listed_ban(server: &Server) -> Value {
    let page = list(server, "/v1/bans", "");
    let [ban] = &page["items"].as_array().unwrap()[..] else { panic!("{page}") };
    assert_eq!([&ban["rule"], &ban["client"]], ["login", "127.0.0.1"]);
    ban.clone()
}

fn lift(server: &Server, ban: &Value) {
    let lifted = call(server, "/v1/bans/remove", json!({"rule": "login", "id": ban["id"]}));
    assert_eq!(lifted["removed"], true);
}

fn two_instances_share_everything(url: &str) {
    let [mut one, other] = [(); 2].map(|()| start(&store_flags(url)));
    let _streams = open_streams(&one);
    assert_eq!(as_acme(&other, "/api/items").status(), 429);
    assert_eq!(usage(&other), json!([null, 4, 10_000, 4]));

    upgrade(&one);
    eventually("the other obeys", || usage(&other) == json!(["pro", 4, 1_000_000, 4]));
    assert_eq!(as_acme(&other, "/api/items").status(), 200);

    guess_until_banned(&one);
    let ban = listed_ban(&other);
    assert_eq!(log_in(&other, "200").send().json()["code"], "banned");
    lift(&other, &ban);
    eventually("the first obeys", || log_in(&one, "200").status() == 200);

    one.process.kill();
    eventually("the slots are released", || usage(&other) == json!(["pro", 5, 1_000_000, 0]));
}

#[test]
fn on_one_redis() {
    let redis = Redis::start();
    two_instances_share_everything(&redis.url());
}

#[test]
fn on_cluster() {
    let cluster = Cluster::start();
    two_instances_share_everything(&cluster.url());
}

#[test]
fn with_a_state_file() {
    let home = folder(&[]);
    let flags = format!("--state-file {}", home.path().join("state").display());
    let mut server = start(&flags);
    let _streams = open_streams(&server);
    assert_eq!(as_acme(&server, "/api/items").status(), 429);
    guess_until_banned(&server);
    upgrade(&server);
    assert_eq!(usage(&server), json!(["pro", 4, 1_000_000, 4]));

    server.process.kill();
    let server = start(&flags);
    assert_eq!(usage(&server), json!(["pro", 4, 1_000_000, 0]));
    assert_eq!(log_in(&server, "200").status(), 429);
    lift(&server, &listed_ban(&server));
    guess_until_banned(&server);
}

#[test]
fn usage_is_the_callers_own_and_costs_only_other_rules() {
    let rules = "
        [[rule]]
        name = 'api'
        key = 'header:X-API-Key'
        limit = '1/month'
        usage_path = '/my/usage'
        [[rule]]
        name = 'addresses'
        limit = '5/1h'";
    let application = Application::start();
    let server = Server::with_rules(rules, &application.flag());
    assert_eq!(as_acme(&server, "/").statuses(), [200, 429]);

    let own = as_acme(&server, "/my/usage?fresh=1").send();
    assert_eq!((own.status, &*own.field("cache-control")), (200, "no-store"));
    let month = &own.json()["quotas"][0];
    assert_eq!(
        json!([month["quota"], month["used"], month["remaining"]]),
        json!(["1/month", 1, 0])
    );
    let other = server.get("/my/usage").header("X-API-Key", "initech");
    assert_eq!(other.send().json()["quotas"][0]["used"], 0);
    assert_eq!(other.statuses(), [200, 200, 429]);
    assert_eq!(application.requests(), 1);
}

#[test]
fn usage_is_not_guessed_while_the_store_fails() {
    let server = start(&store_flags(&format!("redis://127.0.0.1:{}", testkit::free_port())));
    assert_eq!(as_acme(&server, "/usage").status(), 503);
}
