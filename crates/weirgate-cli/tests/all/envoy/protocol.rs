//! Bad calls, the JSON route, and health.

use prost::Message;
use serde_json::{Value, json};
use testkit::{assert_contains, get, post};
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;

use super::*;

fn service(flags: &str) -> Service {
    Service::start(&format!("- {{ key: user, {} }}", yearly(1)), flags)
}

#[test]
fn a_request_past_a_limit_gets_an_error_that_names_it() {
    let service = service("");
    let user = || descriptor("user=a");
    let long = descriptor(&vec!["user=a"; 33].join(","));
    let huge = descriptor(&format!("user={}", "x".repeat(1 << 20)));
    for (request, code, message) in [
        (
            RateLimitRequest { domain: String::new(), ..request([user()]) },
            3,
            "domain must not be empty",
        ),
        (request([]), 3, "descriptor list must not be empty"),
        (request(vec![user(); 257]), 3, "at most 256 descriptors"),
        (request(vec![Descriptor::default(); 500_000]), 3, "at most 256 descriptors"),
        (request([user(), long.clone()]), 3, "at most 32 entries"),
        (request(vec![long; 100]), 3, "at most 32 entries"),
        (request([with_limit("user=a", 1, 0)]), 3, "needs a unit"),
        (request([with_limit("user=a", 1, 99)]), 3, "needs a unit"),
        (request([huge]), 8, "larger than 1 MiB"),
    ] {
        let status = service.call(request).unwrap_err();
        assert_eq!(status.code() as i32, code);
        assert_contains!(status.message(), message);
    }
    assert_eq!(service.server.metric(r#"envoy_calls_total{result="invalid"}"#), 9.0);
    assert_eq!(service.passes(&["user=a"]), [true, false]);
    let most = (0..256).map(|n| descriptor(&format!("user={n}{}", "x".repeat(4000))));
    assert_eq!(figures(&service.send(most)), [(true, 0); 256]);
}

#[test]
fn bad_protobuf_gets_an_error_and_a_value_that_is_not_text_is_limited() {
    let service = service("");
    let good = request([descriptor("user=~~")]).encode_to_vec();
    for (body, expected) in [
        (vec![], "3"),
        (vec![0, 0], "3"),
        (framed(b"\xff\xff\xff"), "3"),
        (framed(&good[..good.len() - 1]), "3"),
        (framed(&good)[..10].to_vec(), "3"),
        (framed(&good).repeat(2), "3"),
        (framed(&[0x7b; 100_000]), "3"),
        ([&[1], &framed(&good)[1..]].concat(), "12"),
    ] {
        assert_eq!(service.send_bytes(METHOD, "1H", body).0, expected);
    }
    assert_eq!(service.send_bytes(&METHOD.replace("v3", "v2"), "1H", framed(&good)).0, "12");

    let latin: Vec<u8> = good.iter().map(|&byte| if byte == b'~' { 0xe9 } else { byte }).collect();
    let passes = [(); 2].map(|()| {
        let (_, body) = service.send_bytes(METHOD, "1H", framed(&latin));
        is_ok(&RateLimitResponse::decode(&body[5..]).unwrap())
    });
    assert_eq!(passes, [true, false]);
    assert_contains!(get(service.grpc, "/healthcheck").send().body, "are at --listen");
}

#[test]
fn json_has_the_form_of_the_reference() {
    let service = service("");
    let send = |body: Value| post(service.server.port, "/json", "text/plain", body).send();
    let user = json!({"entries": [{"key": "user", "value": "a"}]});
    let body =
        json!({"domain": "edge", "descriptors": [user, {"entries": null}], "hits_addend": null});
    let [first, second] = [(); 2].map(|()| send(body.clone()));
    assert_eq!([first.status, second.status], [200, 429]);
    let mut response = first.json();
    assert!(response["statuses"][0]["durationUntilReset"].take().as_str().unwrap().ends_with('s'));
    let limit = json!({"requestsPerUnit": 1, "unit": "YEAR"});
    let status = json!({"code": "OK", "currentLimit": limit, "durationUntilReset": null});
    assert_eq!(response, json!({"overallCode": "OK", "statuses": [status, {"code": "OK"}]}));
    assert_eq!(second.json()["overallCode"], "OVER_LIMIT");
    assert_eq!(
        second.json()["statuses"][0]["durationUntilReset"],
        second.field("retry-after") + "s"
    );

    let remaining = |descriptor: Value| {
        send(json!({"domain": "edge", "descriptors": [descriptor], "hitsAddend": 2})).json()["statuses"][0]["limitRemaining"].take()
    };
    assert_eq!(remaining(json!({"limit": {"requestsPerUnit": "9", "unit": "YEAR"}})), 7);
    assert_eq!(
        remaining(json!({"limit": {"requests_per_unit": 9, "unit": 6}, "hitsAddend": "3"})),
        4
    );
    assert_eq!(
        remaining(json!({"limit": {"requestsPerUnit": 9, "unit": 6}, "isNegativeHits": true})),
        6
    );

    for (body, cause) in [
        (json!("hunter2"), "not a RateLimitRequest"),
        (json!({"domain": "edge"}), "must not be empty"),
        (json!({"domain": "edge", "descriptor": []}), "unknown field"),
        (json!({"domain": "edge", "descriptors": [{"hitsAddend": -1}]}), "not negative"),
    ] {
        let response = send(body);
        assert_eq!(response.status, 400);
        assert_contains!(response.body, cause);
    }
    assert_eq!(
        [service.server.get("/json").status(), service.server.get("/").status()],
        [405, 404]
    );
    service.server.process.await_output("a call got an error");
    assert!(!service.server.process.output().contains("hunter2"));
}

#[test]
fn health_fails_while_calls_are_still_taken() {
    let mut service = service("--drain-delay 1m");
    let mut client = HealthClient::new(service.channel.clone());
    let named = |name: &str| HealthCheckRequest { service: name.into() };
    let mut watch =
        service.runtime.block_on(client.watch(named("ratelimit"))).unwrap().into_inner();
    let mut check =
        |name| service.runtime.block_on(client.check(named(name))).map(|it| it.get_ref().status());
    let mut next =
        || service.runtime.block_on(watch.message()).unwrap().map(|health| health.status());
    assert_eq!(["", "ratelimit"].map(|name| check(name).unwrap()), [ServingStatus::Serving; 2]);
    assert_eq!(check("other").unwrap_err().code(), tonic::Code::NotFound);
    assert_eq!(next(), Some(ServingStatus::Serving));
    assert_eq!(service.server.get("/healthcheck").send().body, "OK");

    service.server.process.signal("TERM");
    assert_eq!([next(), next()], [Some(ServingStatus::NotServing), None]);
    assert_eq!(check("ratelimit").unwrap(), ServingStatus::NotServing);
    assert_eq!(service.server.get("/healthcheck").status(), 500);
    assert_eq!(service.passes(&["user=a"]), [true, false]);
    service.server.process.signal("TERM");
    assert!(service.server.process.wait().success());
}

#[test]
fn a_call_at_the_wrong_port_or_in_http1_is_logged_with_the_fix() {
    let service = service("");
    let server = &service.server;
    for (port, fix) in [(server.admin, "gRPC is at --grpc-listen"), (service.grpc, "HTTP/2")] {
        testkit::eventually("the fix is logged", || {
            assert!(post(port, METHOD, "application/grpc", "").send().status >= 400);
            server.process.output().contains(fix)
        });
    }
    assert!(server.metric(r#"envoy_calls_total{result="invalid"}"#) >= 2.0);
}
