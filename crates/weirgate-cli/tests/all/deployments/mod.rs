//! The files in `deploy/` for Docker, Kubernetes, systemd and Prometheus, against the real programs.

mod api_server;
mod container;
mod docker;
mod kubernetes;
mod monitoring;
mod pod;
mod systemd;

use std::process::Command;

use serde_json::Value;

use crate::command::finish;

/// Asserts that the command succeeds, and returns its output.
fn succeed(command: &mut Command) -> String {
    let run = finish(command);
    assert_eq!(run.code, 0, "{}{}", run.out, run.err);
    run.out + &run.err
}

fn text(value: &Value) -> String {
    value.as_str().unwrap().into()
}

/// An absent list is empty.
fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

fn find<'a>(list: &'a Value, member: &str, value: &str) -> &'a Value {
    let found = items(list).iter().find(|item| item[member] == value);
    found.unwrap_or_else(|| panic!("no {value} in {list}"))
}
