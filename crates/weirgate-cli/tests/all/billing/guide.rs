//! The guide to selling plans, with its own rules and commands.

use std::process::Command;

use serde_json::json;
use testkit::{Redis, assert_contains, eventually};

use super::receiver::{Receiver, SECRET};
use super::*;
use crate::application::Application;
use crate::docs::{block, document};

#[test]
fn each_command_prints_what_the_guide_shows() {
    let (guide, redis, receiver) = (document("plans.md"), Redis::start(), Receiver::start(200));
    let rules = block(&guide, "toml").replace("http://127.0.0.1:3000/webhooks", &receiver.url());
    let flags = format!("{} {}", Application::start().flag(), store_flags(&redis.url()));
    let files: [(&str, &[u8]); 1] = [("webhook.secret", SECRET.as_bytes())];
    let [one, other] = [(); 2].map(|()| Server::with_files(&rules, &flags, &files));
    let month = jiff::Timestamp::now().in_tz("America/New_York").unwrap().date();
    let month = month.saturating_sub(jiff::Span::new().days(16)).strftime("%Y-%m").to_string();
    let changes = [
        (":8081", format!(":{}", one.port)),
        (":8082", format!(":{}", other.port)),
        (":9091", format!(":{}", one.admin)),
        (":9092", format!(":{}", other.admin)),
        ("localhost", "127.0.0.1".into()),
        ("curl ", "curl -s ".into()),
        ("weirgate ", format!("{} ", env!("CARGO_BIN_EXE_weirgate"))),
        ("--config plans.toml", format!("--admin 127.0.0.1:{}", one.admin)),
        ("2026-11", month),
    ];
    let sessions = guide.split("```console\n").skip(1).filter_map(|it| it.split("```").next());
    let steps =
        Vec::from_iter(sessions.flat_map(|it| it.strip_prefix("$ ").unwrap().split("\n$ ")));
    assert!(steps.len() > 12);
    for step in steps {
        let (command, shown) = step.split_once('\n').unwrap_or((step, ""));
        let command =
            changes.iter().fold(command.to_owned(), |text, (from, to)| text.replace(from, to));
        let run = finish(
            Command::new("bash")
                .args(["-c", &command])
                .env("no_proxy", "*")
                .current_dir(one.folder.path()),
        );
        assert_eq!(run.code, 0, "{command}: {}", run.err);
        shown.trim_end().split('…').for_each(|part| assert_contains!(run.out, part));
        // A reader types more slowly than the instances tell each other.
        for server in [&one, &other] {
            list(server, "/v1/usage", "");
        }
    }
    eventually("both events come", || receiver.calls().len() == 2);
    assert_eq!(
        receiver.events(&["client", "threshold"]),
        json!([["acme", "100%"], ["acme", "80%"]])
    );
}
