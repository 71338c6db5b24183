//! Accounts, the usage record, credits, prices, webhooks, export and import.

mod accounts;
mod money;
mod receiver;
#[cfg(feature = "test-sdks")]
mod scene;
mod transfer;
mod usage;
mod webhooks;

use serde_json::{Value, json};
use testkit::Request;

use crate::admin::{call, list};
use crate::command::*;

const PLANS: &str = "
[[rule]]
name = 'api'
key = 'header:X-Key'
limit = '100/month'
tiers.pro.limit = '1000/month'
";

fn with_key(server: &Server, key: &str) -> Request {
    server.get("/").header("X-Key", key)
}

/// How many of `requests` pass.
fn passes(server: &Server, key: &str, requests: usize) -> usize {
    (0..requests).filter(|_| with_key(server, key).status() == 200).count()
}

fn account(server: &Server, name: &str, keys: &[&str]) {
    call(server, "/v1/accounts", json!({"name": name, "keys": keys}));
}

/// These members of each item of a report.
fn report(server: &Server, query: &str, members: &[&str]) -> Value {
    let items = list(server, "/v1/usage", query)["items"].take();
    items
        .as_array()
        .unwrap()
        .iter()
        .map(|item| Value::from_iter(members.iter().map(|it| item[it].clone())))
        .collect()
}

fn requests(server: &Server) -> Value {
    report(server, "from=2000-01-01", &["client", "requests"])
}

/// Runs a subcommand in the server's folder, with its default state file.
fn beside(server: &Server, words: &str) -> Finished {
    let folder = server.folder.path();
    let listen = format!("127.0.0.1:{}", server.port);
    finish(
        weirgate(words)
            .current_dir(folder)
            .env("STATE_DIRECTORY", folder)
            .env("WEIRGATE_LISTEN", listen),
    )
}

fn sha256(key: &str) -> String {
    weirgate::KeyDigest::of(key).to_string()
}
