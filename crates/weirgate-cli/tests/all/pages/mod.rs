//! The status page and the replay report, in a browser.

mod actions;
mod capacity;
mod health;
mod live_updates;
mod report;

use serde_json::json;
use testkit::eventually;

use crate::browser::{Browser, ENTER, ESCAPE, TAB};
use crate::command::*;

const MARKUP: &str = "<img/src=x/onerror=alert><script>alert</script>";

fn open(server: &Server) -> Browser {
    let browser = Browser::open(&format!("http://127.0.0.1:{}/", server.admin));
    browser.await_text("Weirgate");
    browser
}

fn look_up(browser: &Browser, text: &str) {
    browser.type_in("[name=first]", &format!("{text}{ENTER}"));
}
