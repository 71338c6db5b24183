//! `serve` with the memory store and no `state_file` setting.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::json;
use testkit::{Process, Request, assert_contains, eventually, free_port, get};

use crate::admin::{call, list, store_status};
use crate::command::*;

const PLAN: &str = "
[[rule]]
name = 'api'
key = 'header:X-Key'
limit = ['3/month', '9/1m']
tiers.pro = { limit = '50/month' }
ban = '1h'
";

/// `serve` in `home`, which is also the user's state folder.
fn serve(home: &Path, flags: &str) -> Command {
    let mut command = weirgate(&format!("serve {flags}"));
    command.current_dir(home).env("XDG_STATE_HOME", home);
    command
}

fn start(command: &mut Command) -> Process {
    let mut process = Process::spawn(command);
    eventually("it listens", || !process.is_running() || process.output().contains("listening"));
    assert!(process.is_running());
    process
}

fn state_files(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut names = Vec::from_iter(entries.map(|entry| entry.file_name().into_string().unwrap()));
    names.retain(|name| name.contains(".state"));
    names.sort();
    names
}

fn request(port: u16, key: &str) -> Request {
    get(port, "/").header("X-Key", key)
}

#[test]
fn a_month_an_override_and_a_ban_outlive_a_kill() {
    let mut server = Server::with_rules(PLAN, "");
    assert_eq!(request(server.port, "acme").statuses(), [200, 200, 200, 429]);
    call(&server, "/v1/overrides", json!({"key": "initech", "tier": "pro"}));
    call(&server, "/v1/bans", json!({"rule": "api", "key": "mallory", "ttl": "1h"}));

    server.restart();
    assert_eq!(["acme", "mallory"].map(|key| request(server.port, key).status()), [429; 2]);
    assert_eq!(request(server.port, "initech").statuses(), [200; 5]);
    assert_eq!(list(&server, "/v1/bans", "")["items"].as_array().unwrap().len(), 1);
    let file = server.folder.path().join(format!("{}.state", server.port));
    assert_eq!(store_status(&server)["state_file"], file.to_str().unwrap());
}

#[test]
fn a_file_is_written_only_where_there_is_something_to_keep() {
    for (flags, is_written) in [
        ("--limit 100/1m", false),
        ("--limit 100/23h --limit 5/1s", false),
        ("--limit 100/month --state-file none", false),
        ("--limit 100/30d --store redis://127.0.0.1:1", false),
        ("--limit 100/month --store redis://127.0.0.1:1 --state-file None", false),
        ("--limit 100/month", true),
        ("--limit 100/1d", true),
        ("--limit 100/1m --ban 1h", true),
        ("--limit 100/1m --admin 127.0.0.1:0", true),
    ] {
        let (home, port) = (folder(&[]), free_port());
        let mut process =
            start(&mut serve(home.path(), &format!("{flags} --listen 127.0.0.1:{port}")));
        assert_eq!(get(port, "/").status(), 200);
        process.signal("TERM");
        assert!(process.wait().success());
        let expected = Vec::from_iter(is_written.then(|| format!("{port}.state")));
        assert_eq!(state_files(&home.path().join("weirgate")), expected, "{flags}");
        assert_eq!(fs::read_dir(home.path()).unwrap().count(), expected.len(), "{flags}");
    }
}

#[test]
fn the_folder_is_the_services_or_else_the_users() {
    let (home, port) = (folder(&[]), free_port());
    let at = |name| home.path().join(name);
    let mut command = serve(home.path(), &format!("--limit 3/month --listen 127.0.0.1:{port}"));
    drop(start(command.env("XDG_STATE_HOME", "relative").env("HOME", at("home"))));
    drop(start(command.env("STATE_DIRECTORY", std::env::join_paths([at("a"), at("b")]).unwrap())));
    let found = ["home/.local/state/weirgate", "a", "b", "relative"]
        .map(|name| state_files(&at(name)).len());
    assert_eq!(found, [1, 1, 0, 0]);
}

#[test]
fn instances_on_one_host_have_a_file_each() {
    let (home, [one, other]) = (folder(&[]), [free_port(), free_port()]);
    let addresses =
        [format!("127.0.0.1:{one}"), format!("127.0.0.1:{other}"), format!("127.0.0.2:{one}")];
    let _running = addresses.map(|address| {
        start(&mut serve(home.path(), &format!("--limit 3/month --listen {address}")))
    });
    assert_eq!(state_files(&home.path().join("weirgate")).len(), 3);
    assert_eq!([one, other].map(|port| get(port, "/").statuses()), [[200, 200, 200, 429]; 2]);
}

#[test]
fn a_file_that_is_needed_and_cannot_be_made_stops_the_start() {
    let home =
        folder(&[("weirgate", b"a file"), ("rules.toml", b"[[rule]]\nname='a'\nlimit='3/month'")]);
    let listen = format!("--listen 127.0.0.1:{}", free_port());
    let run = finish(&mut serve(home.path(), &format!("-c rules.toml {listen}")));
    assert_contains!(run.err, "for the state file", "set --state-file", "or to none");
    assert_eq!(run.code, 1);

    let mut check = weirgate("check rules.toml --connect");
    let run = finish(check.current_dir(home.path()).env("XDG_STATE_HOME", home.path()));
    assert_contains!(run.out, "PROBLEM", "set --state-file");
    drop(start(&mut serve(home.path(), &format!("--limit 100/1m {listen}"))));
}

#[test]
fn a_monthly_quota_added_by_a_reload_is_saved_too() {
    let rules = |limit| {
        format!(
            "[[rule]]\nname='short'\npath='/short'\nlimit='1/1h'\n[[rule]]\nname='plan'\npath='/plan'\nlimit='{limit}'"
        )
    };
    let (home, port) = (folder(&[("rules.toml", rules("9/1h").as_bytes())]), free_port());
    let mut command = serve(home.path(), &format!("-c rules.toml --listen 127.0.0.1:{port}"));
    let mut process = start(&mut command);
    assert_eq!(get(port, "/short").status(), 200);

    fs::write(home.path().join("rules.toml"), rules("2/month")).unwrap();
    process.await_output("reloaded");
    assert_eq!((get(port, "/short").status(), get(port, "/plan").statuses()), (429, [200; 2]));
    process.signal("TERM");
    process.wait();
    let _process = start(&mut command);
    assert_eq!(get(port, "/plan").status(), 429);
}

#[test]
fn random_keys_evict_no_customer_and_max_keys_leaves_the_byte_cap() {
    for (period, used) in [("month", 10), ("30d", 90)] {
        let rules = format!(
            "[[rule]]\nname='api'\nkey='custom'\nlimit='15/{period}'\ntiers.pro={{limit='9999/{period}'}}"
        );
        let mut server = Server::with_rules(&rules, "--max-keys 100");
        let customer = json!({"rule": "api", "key": "acme", "tier": "pro", "cost": used});
        call(&server, "/v1/check", customer.clone());
        for batch in 0..10 {
            let check = |key| json!({"rule": "api", "key": 50 * batch + key, "cost": 15});
            server.call("/v1/check", json!({"checks": Vec::from_iter((0..50).map(check))}));
        }
        server.process.signal("TERM");
        server.process.wait();
        server.restart();
        assert_eq!(call(&server, "/v1/peek", customer)["quotas"][0]["used"], used);
        let store = store_status(&server);
        assert_eq!([&store["keys"], &store["max_bytes"]], [100, 256 << 20]);
    }
}

#[test]
fn a_key_that_has_just_been_upgraded_keeps_its_use_in_a_flood() {
    let rules =
        "[[rule]]\nname='api'\nkey='custom'\nlimit='15/month'\ntiers.pro={limit='999/month'}";
    let server = Server::with_rules(rules, "--max-keys 20");
    call(&server, "/v1/check", json!({"rule": "api", "key": "acme", "cost": 10}));
    call(&server, "/v1/overrides", json!({"key": "acme", "tier": "pro"}));
    for key in 0..60 {
        server.call("/v1/check", json!({"rule": "api", "key": key, "cost": 15}));
    }
    assert_eq!(server.used("api", "acme"), 10);
}

#[test]
fn a_start_waits_for_the_previous_process_to_drain() {
    let upstream = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let (home, port) = (folder(&[]), free_port());
    let flags = format!(
        "--limit 1/month --listen 127.0.0.1:{port} --upstream http://{}",
        upstream.local_addr().unwrap()
    );
    let mut command = serve(home.path(), &flags);
    let last = start(&mut command);
    assert_contains!(finish(&mut serve(home.path(), &flags)).err, "another process has it open");
    let (_client, application) = (get(port, "/").open(), crate::proxy::take_request(&upstream));
    last.signal("TERM");
    last.await_output("draining");

    let next = Process::spawn(&mut command);
    next.await_output("waiting for another process");
    drop(application);
    next.await_output("listening");
    assert_eq!(get(port, "/").status(), 429);
}
