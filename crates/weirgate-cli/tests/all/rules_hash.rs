//! Telling whether instances run the same rules.

use serde_json::json;
use testkit::{Redis, eventually};

use crate::admin::{list, status};
use crate::command::*;

const RULES: &str = "[[rule]]\nname = 'api'\nlimit = '5/1m'\nclients_file = 'list'\n";

#[test]
fn the_hash_follows_the_rules_and_their_lists_and_not_their_spelling() {
    let hash = |rules: &str, list: &str| {
        let server = Server::with_files(rules, "", &[("list", list.as_bytes())]);
        let hash = status(&server)["rules_hash"].as_str().unwrap().to_owned();
        assert_eq!(server.metric(&format!("rules_info{{hash=\"{hash}\"}}")), 1.0);
        hash
    };
    let first = hash(RULES, "10.0.0.1\n10.0.0.2");
    let respelled =
        "workers = 1 # ours\r\n[[rule]]\r\nclients_file='list'\r\nlimit = [\"5/1m\"]\r\nname='api'";
    assert_eq!(hash(respelled, r#"["10.0.0.2", "10.0.0.1/32"]"#), first);
    assert_ne!(hash(RULES, "10.0.0.1\n10.0.0.3"), first);
    assert_ne!(hash(&RULES.replace('5', "6"), "10.0.0.1\n10.0.0.2"), first);
}

#[test]
fn instances_are_counted_by_their_rules_as_they_start_reload_and_stop() {
    let redis = Redis::start();
    let rules = |limit| format!("[[rule]]\nname = 'api'\nlimit = '{limit}/1m'");
    let [here, mut there] =
        [5, 6].map(|limit| Server::with_rules(&rules(limit), &store_flags(&redis.url())));
    let comes_to = |all, same| {
        eventually("the counts agree", || {
            list(&here, "/v1/instances", "") == json!({"instances": all, "with_same_rules": same})
        });
    };
    comes_to(2, 1);
    there.reload(&rules(5));
    comes_to(2, 2);
    there.process.signal("TERM");
    there.process.wait();
    comes_to(1, 1);
}
