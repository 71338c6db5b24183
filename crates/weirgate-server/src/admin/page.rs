//! The files of the status page.
//!
//! They are plain JavaScript modules, with no build step. `dom.js` changes elements in place, so that
//! the focus and selections hold.

use http::Response;
use weirgate_rules::text::PAGE_CSS;
use weirgate_rules::web::body::{Body, whole};

pub const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; \
    connect-src 'self'; img-src data:; frame-ancestors 'none'";

macro_rules! asset {
    ($name:literal) => {
        include_str!(concat!("../../assets/", $name))
    };
}

macro_rules! modules {
    ($($name:literal),*) => {
        [$((concat!("/status/", $name, ".js"), include_str!(concat!("../../assets/status/", $name, ".js")))),*]
    };
}

#[rustfmt::skip]
const MODULES: &[(&str, &str)] = &modules![
    "actions", "api", "client", "dialog", "dom", "format", "health", "lists", "overload",
    "poll", "rows", "rule-card", "rules", "standouts", "usage", "verdict"
];

pub fn file(path: &str) -> Option<Response<Body>> {
    let script = |text: &'static str| whole("text/javascript; charset=utf-8", text);
    Some(match path {
        "/" => whole("text/html; charset=utf-8", asset!("status.html")),
        "/status.css" => {
            whole("text/css; charset=utf-8", [PAGE_CSS, asset!("status.css")].concat())
        }
        "/status.js" => script(asset!("status.js")),
        _ => script(MODULES.iter().find(|module| module.0 == path)?.1),
    })
}
