//! Checks the documentation against the real command.

use std::process::Command;

use serde_json::json;
use testkit::{assert_contains, get, post};

use crate::application::Application;
use crate::command::*;
use crate::envoy::Service;

pub fn document(name: &str) -> String {
    std::fs::read_to_string(repository().join("docs").join(name)).unwrap()
}

pub fn block(document: &str, language: &str) -> String {
    document.split(&format!("```{language}\n")).nth(1).unwrap().split("```").next().unwrap().into()
}

#[test]
fn the_guides_rules_and_python_work() {
    let guide = document("gateway.md");
    let server = Server::with_rules(&block(&guide, "toml"), &Application::start().flag());
    assert_eq!(server.get("/").status(), 200);
    let script = block(&guide, "python").replace("9090", &server.admin.to_string());
    let run = finish(
        Command::new(testkit::program(&["python3"])).args(["-c", &script]).env("no_proxy", "*"),
    );
    assert_eq!(run.out, "your model streams here\n996 tokens left\n", "{}", run.err);
}

#[test]
fn the_reference_has_every_flag_and_metric() {
    let (reference, help) = (document("reference.md"), finish(&mut weirgate("serve --help")).out);
    let flags: Vec<_> = help
        .split_whitespace()
        .filter(|word| word.starts_with("--") && *word != "--help")
        .collect();
    let server = Server::start("--limit 1/1m");
    let exposition = get(server.admin, "/metrics").send().body;
    let metrics: Vec<_> = exposition
        .lines()
        .filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next())
        .collect();
    assert!(flags.len() > 30 && metrics.len() > 8);
    flags
        .into_iter()
        .chain(metrics)
        .for_each(|name| assert_contains!(reference, &format!("`{name}")));
}

#[test]
fn the_envoy_page_has_that_commands_flags_and_its_examples_work() {
    let page = document("envoy.md");
    let known = page.clone() + &document("reference.md");
    let help = finish(&mut weirgate("envoy --help")).out;
    let is_flag = |word: &&str| word.starts_with("--") && *word != "--help";
    help.split_whitespace()
        .filter(is_flag)
        .for_each(|flag| assert_contains!(known, &format!("`{flag}")));

    let yaml = block(&page, "yaml").replace("unit: day", "unit: year");
    let service = Service::in_folder(folder(&[("edge.yaml", yaml.as_bytes())]), "");
    let mut bodies = page.lines().filter_map(|line| {
        Some((line.split('\'').nth(1).filter(|body| body.starts_with("{\""))?, line))
    });
    let (call, _) = bodies.next().unwrap();
    assert_eq!(post(service.server.port, "/json", "text/plain", call).statuses(), [200, 200, 429]);
    let statuses = bodies.map(|(body, line)| {
        let route = line.split("9090").nth(1).unwrap();
        post(service.server.admin, route, "application/x-www-form-urlencoded", body).status()
    });
    assert_eq!(Vec::from_iter(statuses), [200; 4]);
}

#[test]
fn the_login_guides_rules_ban_a_name_from_any_address() {
    let server =
        Server::with_rules(&block(&document("logins.md"), "toml"), &Application::start().flag());
    let log_in = |from: usize, name: &str, status: &str| {
        let request = post(
            server.port,
            "/login",
            "application/x-www-form-urlencoded",
            format!("username={name}"),
        );
        request.from(&format!("127.0.0.{from}")).header("X-Status", status).send()
    };
    for (from, name) in (2..).zip(["alice", "ALICE", "+Alice", "%61lice", "ａlice"]) {
        assert_eq!(
            [log_in(from, name, "200").status, log_in(from, name, "401").status],
            [200, 401]
        );
    }
    assert_eq!(log_in(9, "alice", "200").json()["code"], "banned");
    assert_eq!(log_in(2, "bob", "200").status, 200);

    server.call("/v1/bans/remove", json!({"rule": "login", "key": "Alice"}));
    assert_eq!(log_in(9, "alice", "200").status, 200);
}

#[test]
fn the_rules_in_the_other_guides_are_valid() {
    let files: [(&str, &[u8]); 6] = [
        ("webhook.secret", b"whsec_MDEyMzQ1Njc4OWFiY2RlZjAx"),
        ("slow-down.html", b"<p>"),
        ("drop.txt", b"192.0.2.0/24"),
        ("googlebot.json", br#"{"prefixes": [{"ipv4Prefix": "192.0.2.0/27"}]}"#),
        ("provider.key", b"key"),
        ("prices.json", br#"{"a": {"input_cost_per_token": 1e-6, "output_cost_per_token": 1e-6}}"#),
    ];
    for guide in ["billing.md", "crawlers.md", "keys.md", "logins.md", "models.md", "overload.md"] {
        for rules in document(guide).split("```toml\n").skip(1) {
            let run = check(
                rules.split("```").next().unwrap(),
                &files,
                &["--upstream", "http://127.0.0.1:1"],
            );
            assert_eq!(run.code, 0, "{guide}: {}", run.err);
        }
    }
}

#[test]
fn the_replay_guide_shows_what_its_commands_print() {
    let (guide, home) = (document("replay.md"), folder(&[]));
    let script = block(&guide, "sh") + "weirgate replay --limit 10/1m access.log";
    let script =
        script.replace("weirgate replay", &format!("{} replay", env!("CARGO_BIN_EXE_weirgate")));
    let run = finish(Command::new("sh").args(["-c", &script]).current_dir(home.path()));
    let words = |text: &str| Vec::from_iter(text.split_whitespace()).join(" ");
    let printed = words(&run.out);
    let shown = ["```text\n", "```toml\n"].into_iter().flat_map(|fence| guide.split(fence).skip(1));
    for line in shown.flat_map(|rest| rest.split("```").next().unwrap().lines()) {
        assert_contains!(printed, &words(line));
    }
}
