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

pub fn file(path: &str) -> Option<Response<Body>> {
    let script = |text: &'static str| whole("text/javascript; charset=utf-8", text);
    Some(match path {
        "/" => whole("text/html; charset=utf-8", asset!("status.html")),
        "/status.css" => {
            whole("text/css; charset=utf-8", [PAGE_CSS, asset!("status.css")].concat())
        }
        "/status.js" => script(asset!("status.js")),
        "/status/actions.js" => script(asset!("status/actions.js")),
        "/status/api.js" => script(asset!("status/api.js")),
        "/status/capacity.js" => script(asset!("status/capacity.js")),
        "/status/dom.js" => script(asset!("status/dom.js")),
        "/status/health.js" => script(asset!("status/health.js")),
        "/status/lists.js" => script(asset!("status/lists.js")),
        "/status/lookup.js" => script(asset!("status/lookup.js")),
        "/status/rules.js" => script(asset!("status/rules.js")),
        "/status/rule-status.js" => script(asset!("status/rule-status.js")),
        "/status/summary.js" => script(asset!("status/summary.js")),
        "/status/format.js" => script(asset!("status/format.js")),
        _ => return None,
    })
}
