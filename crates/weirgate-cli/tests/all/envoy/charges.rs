//! What a call is charged, and what its response says.

use std::time::Duration;

use serde_json::json;
use testkit::{Cluster, Redis, post};

use super::*;

fn in_each_store(descriptors: &str, test: impl Fn(&Service)) {
    test(&Service::start(descriptors, ""));
    let redis = Redis::start();
    test(&Service::start(descriptors, &store_flags(&redis.url())));
}

fn limits() -> String {
    format!("- {{ key: user, {} }}\n- {{ key: tokens, {} }}", yearly(3), yearly(100))
}

fn refunding(text: &str, units: u64) -> Descriptor {
    Descriptor { is_negative_hits: true, ..costing(text, units) }
}

fn refusals_charge_nothing(service: &Service) {
    let ask = |hits_addend| {
        let request = request(["tokens=a", "user=a"].map(descriptor));
        service.call(RateLimitRequest { hits_addend, ..request }).unwrap()
    };
    assert_eq!(figures(&ask(2)), [(true, 98), (true, 1)]);
    assert_eq!(figures(&ask(2)), [(true, 98), (false, 1)]);
    assert_eq!(figures(&ask(0)), [(true, 97), (true, 0)]);
    assert_eq!(wait(&ask(4)), None, "it can never pass");
    assert_eq!(figures(&service.ask(&["user=b", "user=b"])), [(true, 1), (true, 1)]);
}

#[test]
fn a_refused_request_charges_no_descriptor() {
    in_each_store(&limits(), refusals_charge_nothing);
}

fn late_costs_count(service: &Service) {
    let before = || service.send([descriptor("user=c"), costing("tokens=c", 0)]);
    let after = |cost| figures(&service.send([costing("tokens=c", cost)]));
    assert_eq!(figures(&before()), [(true, 2), (true, 100)]);
    assert_eq!(after(60), [(true, 40)]);
    assert_eq!(figures(&before()), [(true, 1), (true, 40)]);
    assert_eq!(after(60), [(false, 0)]);
    let refusal = before();
    assert_eq!(figures(&refusal), [(true, 1), (false, 0)]);
    assert!(!is_ok(&refusal) && wait(&refusal).is_some());

    let refund = |units| figures(&service.send([refunding("tokens=c", units)]));
    assert_eq!([10, 30, u64::MAX].map(refund), [[(true, 0)], [(true, 20)], [(true, 100)]]);
    assert_eq!(figures(&before()), [(true, 0), (true, 100)]);
    let refused = service.send([descriptor("user=c"), costing("tokens=c", 7)]);
    assert_eq!(figures(&refused), [(false, 0), (true, 93)]);
    assert_eq!(after(u64::MAX), [(false, 0)]);
}

#[test]
fn a_cost_after_the_response_goes_past_the_limit_and_a_refund_stops_at_nothing() {
    in_each_store(&limits(), late_costs_count);
}

#[test]
fn the_wait_covers_what_the_refused_call_has_spent() {
    let descriptors = "- { key: user, rate_limit: { limit: 1/1m } }\n\
                       - { key: tokens, rate_limit: { limit: 100/1h } }\n\
                       - { key: both, rate_limit: { limit: [50/1m, 100/1h] } }";
    in_each_store(descriptors, |service| {
        for call in
            [vec![descriptor("user=a"), costing("tokens=a", 40)], vec![costing("both=a", 40)]]
        {
            assert!(is_ok(&service.send(call.clone())));
            assert!(wait(&service.send(call)) > Some(3000));
        }
    });
}

#[test]
fn a_cluster_charges_alike() {
    let cluster = Cluster::start();
    let service = Service::start(&limits(), &store_flags(&cluster.url()));
    refusals_charge_nothing(&service);
    late_costs_count(&service);
}

#[test]
fn quota_mode_refuses_only_when_all_are_over() {
    let descriptors = format!(
        "- {{ key: user, {} }}\n\
         - {{ key: model, value: small, quota_mode: true, {} }}\n\
         - {{ key: model, value: large, quota_mode: true, rate_limit: {{ limit: 1/1h }} }}",
        yearly(3),
        yearly(2)
    );
    in_each_store(&descriptors, |service| {
        let ask = || service.ask(&["user=a", "model=small", "model=large", "unknown=a"]);
        let [first, second, third] = [(); 3].map(|()| ask());
        assert_eq!([&first, &second, &third].map(is_ok), [true, true, false]);
        assert_eq!(figures(&second), [(true, 1), (true, 0), (false, 0), (true, 0)]);
        assert_eq!(figures(&third), [(true, 1), (false, 0), (false, 0), (true, 0)]);
        assert!(wait(&third).unwrap() <= 3600 && wait(&second).is_none());
    });
    let service = Service::start(&descriptors, "");
    assert_eq!(service.passes(&["user=a"]), [true, true, true]);
    assert_eq!(figures(&service.ask(&["user=a", "model=small"])), [(false, 0), (true, 2)]);

    let service = Service::start(&limits(), "--quota-mode");
    assert_eq!(service.passes(&["user=a", "tokens=a"]), [true; 5]);
    assert_eq!(service.passes(&["user=a", "unknown=a"]), [false]);
}

#[test]
fn shadows_count_and_refuse_nothing() {
    let descriptors = format!("- {{ key: trial, shadow_mode: yes, {} }}\n{}", yearly(1), limits());
    let service = Service::start(&descriptors, "");
    assert_eq!(service.passes(&["trial=a", "user=a"]), [true, true]);
    assert_eq!(figures(&service.ask(&["trial=a", "user=a"])), [(true, 0), (true, 0)]);
    assert!(is_ok(&service.send([costing("trial=a", 5)])));
    assert_eq!(
        service.server.metric(r#"decisions_total{rule="edge:trial",outcome="shadow_refused"}"#),
        3.0
    );

    let service = Service::start(&descriptors, "--shadow-mode");
    assert_eq!(service.passes(&["user=a"]), [true; 4]);
    let response = service.send([descriptor("user=a"), with_limit("new=a", 0, YEAR)]);
    assert_eq!(figures(&response), [(false, 0), (false, 0)]);
    assert!(is_ok(&response) && wait(&response).is_none());
    assert_eq!(
        service.server.metric(r#"decisions_total{rule="edge:user",outcome="shadow_refused"}"#),
        2.0
    );
}

#[test]
fn a_unit_is_a_window_of_the_calendar() {
    let units = ["second", "minute", "hour", "day", "month", "year", "week"];
    let line = |unit| {
        format!(
            "- {{ key: {unit}, rate_limit: {{ unit: {unit}, requests_per_unit: 4294967295 }} }}\n"
        )
    };
    let service = Service::start(&units.map(line).concat(), "");
    for (number, unit) in (1..).zip(units) {
        let asked = jiff::Timestamp::now().as_second();
        let status = service.ask(&[&format!("{unit}=a")]).statuses.remove(0);
        assert_eq!(status.current_limit.unwrap().unit, number);
        let starts_window = |second: i64| {
            let end = second + status.duration_until_reset.unwrap().seconds;
            let end = jiff::Timestamp::from_second(end).unwrap();
            let (pattern, expected) = match unit {
                "second" => ("%.f", ""),
                "minute" => ("%S", "00"),
                "hour" => ("%M:%S", "00:00"),
                "day" => ("%T", "00:00:00"),
                "week" => ("%a %T", "Mon 00:00:00"),
                "month" => ("%d %T", "01 00:00:00"),
                _ => ("%m-%d %T", "01-01 00:00:00"),
            };
            end.strftime(pattern).to_string() == expected
        };
        assert!((asked..=jiff::Timestamp::now().as_second()).any(starts_window), "{unit}");
    }
}

#[test]
fn our_own_quotas_work_and_a_request_passes_after_its_retry_after() {
    let service = Service::start(
        "- key: user\n  rate_limit: { limit: [2/2s, 5000/month], algorithm: sliding-window }\n\
         - key: app\n  rate_limit: { limit: 1/1h, algorithm: token-bucket, burst: 50 }",
        "--limit-headers",
    );
    let ask = || service.ask(&["app=a", "user=a"]);
    let refusal = std::iter::repeat_with(ask).find(|response| !is_ok(response)).unwrap();
    let limits: Vec<_> = refusal.statuses.iter().flat_map(|status| &status.current_limit).collect();
    assert_eq!([limits[0].unit, limits[1].unit], [3, 0]);
    let fields = ["Limit", "Remaining"].map(|name| header(&refusal, &format!("RateLimit-{name}")));
    assert_eq!(fields, [Some("2"), Some("0")]);
    assert_eq!(header(&refusal, "RateLimit-Reset"), header(&refusal, "retry-after"));
    std::thread::sleep(Duration::from_secs(wait(&refusal).filter(|&wait| wait <= 2).unwrap()));
    assert!(is_ok(&ask()));
}

#[test]
fn the_metadata_of_the_descriptors_that_pass_is_merged() {
    let descriptors = format!(
        "- {{ key: a, quota_mode: true, {}, metadata: {{ name: a, routes: {{ a: 0.5 }} }} }}\n\
         - {{ key: b, quota_mode: true, {}, metadata: {{ name: '7', routes: {{ b: [1, true, ~] }} }} }}",
        yearly(1),
        yearly(9)
    );
    assert_eq!(Service::start(&descriptors, "").ask(&["a=1"]).dynamic_metadata, None);
    let service = Service::start(&descriptors, "--dynamic-metadata");
    let entries = ["a", "b"].map(|key| json!({"entries": [{"key": key, "value": "1"}]}));
    let body = json!({"domain": "edge", "descriptors": entries});
    let ask = || {
        post(service.server.port, "/json", "application/json", &body).send().json()["dynamicMetadata"].take()
    };
    let expected = json!({
        "domain": "edge",
        "descriptors": [{"entries": ["a=1"]}, {"entries": ["b=1"]}],
        "metadata": {"name": "a", "routes": {"a": 0.5, "b": [1, true, null]}},
    });
    assert_eq!(ask(), expected);
    assert_eq!(ask()["metadata"], json!({"name": "7", "routes": {"b": [1, true, null]}}));
    let in_grpc =
        format!("{:?}", service.ask(&["a=2"]).dynamic_metadata.unwrap().fields["metadata"]);
    testkit::assert_contains!(in_grpc, r#"StringValue("a")"#, "NumberValue(0.5)");
}
