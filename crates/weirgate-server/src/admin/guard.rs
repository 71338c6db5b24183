//! Who may call `/v1`.

use std::net::IpAddr;

use http::StatusCode;
use http::header::{AUTHORIZATION, HOST, ORIGIN};
use http::request::Parts;
use http::uri::Authority;
use sha2::{Digest, Sha256};
use weirgate_rules::rules::bearer_token;
use weirgate_rules::web::problem::Problem;

pub fn admit(head: &Parts, token: Option<&str>) -> Result<(), Problem> {
    let forbid = |detail| Err(Problem::new(StatusCode::FORBIDDEN, "forbidden", detail));
    let host = head
        .uri
        .authority()
        .cloned()
        .or_else(|| head.headers.get(HOST)?.as_bytes().try_into().ok());
    if is_from_another_site(head, host.as_ref()) {
        return forbid("pages of other origins may not call this");
    }
    let Some(token) = token else {
        // Prevents DNS rebinding: an attacker can point a name of their own at this machine.
        return if host.is_some_and(is_ours) {
            Ok(())
        } else {
            forbid("without an admin token, call this by its address or as localhost")
        };
    };
    let offered = head.headers.get(AUTHORIZATION).and_then(|value| bearer_token(value.as_bytes()));
    // Digests are compared, so that the time taken says nothing of the token.
    if offered.map(Sha256::digest) == Some(Sha256::digest(token)) {
        return Ok(());
    }
    Err(Problem::new(
        StatusCode::UNAUTHORIZED,
        "unauthorized",
        "send the admin token as Authorization: Bearer",
    ))
}

fn is_from_another_site(head: &Parts, host: Option<&Authority>) -> bool {
    let site = head.headers.get("sec-fetch-site");
    let is_own = |origin: &http::HeaderValue| {
        origin
            .to_str()
            .ok()
            .and_then(|text| text.split_once("://"))
            .is_some_and(|(_, rest)| host.is_some_and(|host| host == rest))
    };
    site.is_some_and(|site| site != "same-origin" && site != "none")
        || !head.headers.get_all(ORIGIN).iter().all(is_own)
}

fn is_ours(host: Authority) -> bool {
    host.host().eq_ignore_ascii_case("localhost")
        || host.host().trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
}
