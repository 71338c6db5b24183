//! Which limit a descriptor matches.

use super::*;

const TREE: &str = r#"
- key: user
  rate_limit: { unit: year, requests_per_unit: 10 }
- key: user
  value: "a*"
  rate_limit: { unit: year, requests_per_unit: 20 }
- key: user
  value: "*n*a"
  rate_limit: { unit: year, requests_per_unit: 30 }
- key: user
  value: admin
  rate_limit: { unit: YEAR, requests_per_unit: 40, name: admins }
- key: user
  value: probe
- key: user
  value: 42
  rate_limit: { unlimited: true }
- key: user_root
  rate_limit: { unit: year, requests_per_unit: 99 }
- key: route
  value: shop
  rate_limit: { unit: year, requests_per_unit: 50 }
  descriptors:
    - key: method
      value: POST
      rate_limit: { unit: year, requests_per_unit: 60 }
    - key: zone
- key: route
  descriptors:
    - key: method
      rate_limit: { unit: year, requests_per_unit: 70 }
- key: plan_gold
  rate_limit: { unit: year, requests_per_unit: 80 }
"#;

#[test]
fn the_most_exact_entry_wins_at_each_level_and_only_the_last_gives_a_limit() {
    let service = Service::start(TREE, "");
    for (text, expected) in [
        ("user=zoe", Some(10)),
        ("user=", Some(10)),
        ("user=Admin", Some(10)),
        ("user=root", Some(10)),
        ("user=a", Some(20)),
        ("user=anna", Some(20)),
        ("user=n/i/n/a", Some(30)),
        ("user=admin", Some(40)),
        ("user=probe", None),
        ("User=zoe", None),
        ("user=zoe,method=GET", None),
        ("route=shop", Some(50)),
        ("route=shop,method=POST", Some(60)),
        ("route=shop,method=GET", None),
        ("route=shop,zone=1", None),
        ("route=blog", None),
        ("route=blog,method=GET", Some(70)),
        ("method=GET,route=blog", None),
        ("plan=gold", Some(80)),
    ] {
        let response = service.ask(&[text]);
        let status = &response.statuses[0];
        assert_eq!(
            status.current_limit.as_ref().map(|limit| limit.requests_per_unit),
            expected,
            "{text}"
        );
        assert_eq!(figures(&response), [(true, expected.map_or(0, |limit| limit - 1))], "{text}");
    }
    let response =
        service.send([descriptor("user=admin"), descriptor("user=42"), Descriptor::default()]);
    assert_eq!(figures(&response), [(true, 38), (true, u32::MAX), (true, 0)]);
    let limit = response.statuses[0].current_limit.clone().unwrap();
    assert_eq!((&*limit.name, limit.unit), ("admins", YEAR));
}

#[test]
fn each_value_has_its_own_counter_unless_its_wildcard_shares_one() {
    let limit = yearly(5);
    let service = Service::start(
        &format!(
            "- {{ key: file, value: 'docs/*', share_threshold: true, descriptors: [{{ key: user, {limit} }}] }}\n\
             - {{ key: file, value: 'code/*', descriptors: [{{ key: user, {limit} }}] }}\n\
             - {{ key: a, descriptors: [{{ key: b, {limit} }}] }}"
        ),
        "",
    );
    let remaining = [
        "file=docs/1,user=x",
        "file=docs/2,user=x",
        "file=docs/2,user=y",
        "file=code/1,user=x",
        "file=code/2,user=x",
        "a=1_2,b=3",
        "a=1,b=2_3",
    ]
    .map(|text| service.ask(&[text]).statuses[0].limit_remaining);
    assert_eq!(remaining, [4, 3, 4, 4, 4, 4, 4]);
}

#[test]
fn a_wildcard_in_a_key_is_matched_against_the_key_and_the_value() {
    let items = [
        "key: hdr_a, value: vip",
        "key: hdr_a, value: 'early*'",
        "key: 'hdr*'",
        "key: hdr_a, value: 'late*'",
        "key: hdr_a",
        "key: 'app*', value: ios",
        "key: 'path_/api*'",
        "key: '*-id'",
    ];
    let file = (1..).zip(items).map(|(limit, item)| format!("- {{ {item}, {} }}\n", yearly(limit)));
    let service = Service::start(&file.collect::<String>(), "");
    for (text, expected) in [
        ("hdr_a=vip", Some(1)),
        ("hdr_a=early1", Some(2)),
        ("hdr=x", Some(3)),
        ("hdr_b=x", Some(3)),
        ("hdr_a=late1", Some(3)),
        ("hdr_a=x", Some(3)),
        ("app_name=ios", Some(6)),
        ("app_name=web", None),
        ("path=/api/users", Some(7)),
        ("path=/static", None),
        ("user-id=5", Some(8)),
    ] {
        let limit = service.ask(&[text]).statuses[0].current_limit.clone();
        assert_eq!(limit.map(|limit| limit.requests_per_unit), expected, "{text}");
    }
}

#[test]
fn a_key_is_unknown_only_if_no_wildcard_could_fit_it() {
    let service = Service::start("- { key: 'app*', value: ios }\n- { key: 'path_/api*' }", "");
    for (other, unknown) in [("app_name=web", 0.0), ("path=/static", 0.0), ("pat=/api", 1.0)] {
        service.ask(&["app=ios", other]);
        assert_eq!(service.server.metric(r#"envoy_unmatched_calls_total{cause="key"}"#), unknown);
    }
}

#[test]
fn each_key_that_fits_a_wildcard_has_its_own_counters() {
    let limit = yearly(5);
    let service = Service::start(
        &format!(
            "- {{ key: 'hdr*', {limit} }}\n- {{ key: 'app*', share_threshold: true, {limit} }}"
        ),
        "",
    );
    let remaining = |text| service.ask(&[text]).statuses[0].limit_remaining;
    assert_eq!(["hdr_a=1", "hdr_a=1", "hdr_a=2", "hdr_b=1"].map(remaining), [4, 3, 4, 4]);
    assert_eq!(["app_a=1", "app_a=2", "app_b=1"].map(remaining), [4, 3, 4]);

    let reset = service.server.call("/v1/reset", serde_json::json!({"descriptor": "hdr_a=1"}));
    assert_eq!(reset.status, 200);
    assert_eq!(["hdr_a=1", "hdr_b=1"].map(remaining), [4, 3]);
    assert_eq!(service.server.used("edge:hdr*", ["hdr_b", "1"]), 2);
}

#[test]
fn addresses_in_ipv6_are_apart_unless_a_prefix_joins_them() {
    for (flags, second_passes) in [("", true), ("--ipv6-prefix 56", false)] {
        let service = Service::start(&format!("- {{ key: remote_address, {} }}", yearly(1)), flags);
        assert_eq!(service.passes(&["remote_address=2001:db8::1"]), [true]);
        assert_eq!(service.passes(&["remote_address=2001:db8::2"]), [second_passes]);
    }
}

#[test]
fn a_limit_that_is_replaced_is_not_charged() {
    let service = Service::start(
        "- { key: user, rate_limit: { unit: year, requests_per_unit: 1, name: base } }\n\
         - { key: plan, value: pro, rate_limit: { unit: year, requests_per_unit: 3, replaces: [{ name: base }] } }\n\
         - { key: plan, value: staff, rate_limit: { unlimited: true, replaces: [{ name: base }] } }",
        "",
    );
    assert_eq!(service.passes(&["user=a", "plan=pro"]), [true, true, true, false]);
    assert_eq!(figures(&service.ask(&["plan=staff", "user=a"])), [(true, u32::MAX), (true, 0)]);
    assert_eq!(service.passes(&["user=a"]), [true, false]);
}

#[test]
fn a_limit_that_is_sent_needs_no_rule_and_ends_shadow_mode() {
    let limit = yearly(1);
    let service = Service::start(
        &format!("- {{ key: user, {limit} }}\n- {{ key: trial, shadow_mode: true, {limit} }}"),
        "",
    );
    for (text, unit) in
        [("user=a", YEAR), ("user=b", MONTH), ("trial=a", YEAR), ("new=a", YEAR), ("new=b", YEAR)]
    {
        let passes = [(); 3].map(|()| is_ok(&service.send([with_limit(text, 2, unit)])));
        assert_eq!(passes, [true, true, false], "{text}");
    }
    assert_eq!(service.passes(&["user=a"]), [false], "one unit is one counter");
    assert_eq!(service.passes(&["user=b"]), [true]);
    assert_eq!(figures(&service.send([with_limit("new=a", 10, YEAR)])), [(true, 7)]);

    let elsewhere =
        RateLimitRequest { domain: "other".into(), ..request([with_limit("new=a", 0, YEAR)]) };
    assert!(is_ok(&service.call(elsewhere).unwrap()));
}

#[test]
fn calls_that_match_nothing_show_and_add_no_label() {
    let service =
        Service::start(&format!("- {{ key: user, detailed_metric: true, {} }}", yearly(1)), "");
    let mistyped =
        RateLimitRequest { domain: "egde\n".into(), ..request([descriptor("user=hunter2")]) };
    assert_eq!(figures(&service.call(mistyped).unwrap()), [(true, 0)]);
    assert_eq!(service.passes(&["usr=hunter2"]), [true, true]);
    assert_eq!(service.passes(&["user=hunter2"]), [true, false]);
    service.send([with_limit("invented=hunter2", 1, YEAR)]);

    let server = &service.server;
    assert_eq!(server.metric(r#"envoy_unmatched_calls_total{cause="domain"}"#), 1.0);
    assert_eq!(server.metric(r#"envoy_unmatched_calls_total{cause="descriptors"}"#), 2.0);
    assert_eq!(server.metric(r#"decisions_total{rule="edge:user",outcome="refused"}"#), 1.0);
    assert_eq!(server.metric(r#"envoy_calls_total{result="over_limit"}"#), 1.0);
    assert_eq!(server.metric("request_duration_seconds_count"), 6.0);
    assert_eq!(server.metric(r#"connections{listener="grpc"}"#), 1.0);
    server.process.await_output(r#"refused rule="edge:user""#);
    let log = server.process.output();
    testkit::assert_contains!(log, "no file has this domain", r#"keys="usr""#);
    let metrics = testkit::get(server.admin, "/metrics").send().body;
    assert!(
        !log.contains("hunter2")
            && !["hunter2", "invented", "egde"].iter().any(|sent| metrics.contains(sent))
    );
}

#[test]
fn a_key_that_no_file_has_shows_beside_descriptors_that_match_a_limit() {
    let limit = yearly(9);
    let descriptors =
        format!("- {{ key: user, {limit} }}\n- {{ key: route, value: login, {limit} }}");
    let service = Service::start(&descriptors, "");
    for other in ["route=shop", "route=login", "rout=login", "route=login,user=a"] {
        service.ask(&["user=a", other]);
    }
    assert_eq!(service.server.metric(r#"envoy_unmatched_calls_total{cause="key"}"#), 2.0);
    service.server.process.await_output(r#"keys="rout""#);
}
