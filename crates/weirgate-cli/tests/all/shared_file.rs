//! Several instances on one shared file.

use testkit::assert_contains;

use crate::command::*;
use crate::multi_instance::admitted_of_600;

const RULES: &str = "[[rule]]\nname = 'api'\nkey = 'header:X-Key'\nlimit = '200/month'\n";

#[test]
fn three_instances_admit_exactly_the_limit() {
    let folder = folder(&[]);
    let flags = store_flags(&folder.path().join("limits.db").display().to_string());
    assert_eq!(admitted_of_600(&[(); 3].map(|()| Server::with_rules(RULES, &flags))), 200);
}

#[test]
fn a_path_in_the_rules_starts_at_their_folder_and_one_that_cannot_be_used_says_why() {
    let rules = format!("store = 'limits.db'\n{RULES}");
    let folder = folder(&[("rules.toml", rules.as_bytes()), ("notes.db", b"mine")]);
    let run = |words: &str| {
        finish(&mut weirgate(&words.replace("DIR", &folder.path().display().to_string())))
    };
    assert_contains!(run("usage -c DIR/rules.toml").err, "there is no file", "limits.db");
    assert_contains!(run("check DIR/rules.toml --connect").out, "limits.db", "Limits will hold");
    assert!(folder.path().join("limits.db").exists());

    let foreign = run("check DIR/rules.toml --connect --store DIR/notes.db");
    assert_contains!(foreign.out, "PROBLEM", "not a shared file");
    let foreign = run("serve -c DIR/rules.toml --listen 127.0.0.1:0 --store DIR/notes.db");
    assert_contains!(foreign.err, "not a shared file");
    assert_contains!(run("check DIR/rules.toml --store-prefix a").err, "with a shared file");
}
