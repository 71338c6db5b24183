//! The documents, held to the command.

use std::process::Command;

use testkit::{assert_contains, get};

use crate::application::Application;
use crate::command::*;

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
