//! The status page and the replay report, in a browser. Starting one is slow, so a test may visit several servers.

mod actions;
mod bans;
mod finding;
mod health;
mod live_updates;
mod overview;
mod report;

use serde_json::json;
use testkit::{assert_contains, eventually};

use crate::admin::call;
use crate::browser::{Browser, ENTER, ESCAPE, TAB};
use crate::command::*;

const MARKUP: &str = "<img/src=x/onerror=alert><script>alert</script>";

fn address_of(server: &Server) -> String {
    format!("http://127.0.0.1:{}/", server.admin)
}

fn open(server: &Server) -> Browser {
    Browser::open(&address_of(server))
}

fn find(browser: &Browser, text: &str) {
    browser.type_in("#find input", &format!("{text}{ENTER}"));
}

/// Waits for the dialog to say `effect`, confirms it, and waits for the page to say `done`.
#[track_caller]
fn confirm(browser: &Browser, effect: &str, done: &str) {
    browser.await_text(effect);
    browser.click("dialog .primary");
    browser.await_text(done);
}

fn value_of(browser: &Browser, field: &str) -> serde_json::Value {
    browser.evaluate(&format!("document.querySelector('dialog [name={field}]').value"))
}

/// The names in a list.
fn names_in(browser: &Browser, section: &str) -> serde_json::Value {
    browser.evaluate(&format!("[...document.querySelectorAll('{section} li:not(.gone) .name')].map((it) => it.textContent)"))
}

fn sha256(key: &str) -> String {
    weirgate::KeyDigest::of(key).to_string()
}
