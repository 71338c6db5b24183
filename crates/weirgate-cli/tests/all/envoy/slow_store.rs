//! A Redis that takes longer than the caller waits.

use prost::Message;
use testkit::Redis;

use super::*;

/// Sends Envoy's `grpc-timeout` but does not enforce it, so a busy machine cannot cancel the call.
fn ask(service: &Service, descriptor: Descriptor) -> RateLimitResponse {
    let message = request([descriptor]).encode_to_vec();
    let (_, body) = service.send_bytes(METHOD, "20m", framed(&message));
    RateLimitResponse::decode(&body[5..]).unwrap()
}

#[test]
fn the_failure_policy_decides_within_the_callers_timeout() {
    let redis = Redis::start();
    let policies = [("allow", [true, true]), ("local", [true, false]), ("deny", [false, false])];
    let services = policies.map(|(policy, _)| {
        let flags = format!("{} --on-store-failure {policy}", store_flags(&redis.url()));
        Service::start(&format!("- {{ key: user, {} }}", yearly(1)), &flags)
    });
    redis.process.signal("STOP");
    for (service, (policy, expected)) in services.iter().zip(policies) {
        let ask = |descriptor| ask(service, descriptor);
        let responses = [(); 2].map(|()| ask(descriptor(&format!("user={policy}"))));
        assert_eq!(responses.each_ref().map(is_ok), expected, "{policy}");
        assert_eq!(responses[0].statuses[0].current_limit.is_some(), policy == "local");
        assert_eq!(wait(&responses[0]), (policy == "deny").then_some(1));
        let late = format!("user=late-{policy}");
        assert_eq!([(); 2].map(|()| is_ok(&ask(costing(&late, 1)))), expected, "{policy}");
    }
    let server = &services[0].server;
    assert_eq!(server.metric(r#"store_failures_total{cause="late"}"#), 4.0);
    assert_eq!(server.metric("store_up"), 1.0);
    server.process.await_output("grpc-timeout");

    redis.process.signal("CONT");
    assert_eq!(services[0].passes(&["user=allow"]), [false], "what passed has been charged");
}

#[test]
fn a_ban_that_timed_out_says_that_it_may_have_been_stored() {
    let redis = Redis::start();
    let flags = format!("--store {} --store-timeout 100ms", redis.url());
    let service = Service::start(&format!("- {{ key: user, {} }}", yearly(1)), &flags);
    redis.process.signal("STOP");
    let ban = serde_json::json!({"descriptor": "user=a", "ttl": "1h"});
    let response = service.server.call("/v1/bans", ban);
    redis.process.signal("CONT");
    assert_eq!(response.status, 503);
    testkit::assert_contains!(response.body, "may have been stored");
    service.server.process.await_output("may have been stored");
}
