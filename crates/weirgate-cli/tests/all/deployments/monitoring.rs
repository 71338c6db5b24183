//! The alerts and the dashboard.

use serde_json::{Value, json};
use testkit::{assert_contains, get};

use super::succeed;
use crate::command::*;
use crate::recipes::deployed;

fn queries() -> Vec<String> {
    let dashboard: Value = serde_json::from_str(&deployed("monitoring/dashboard.json")).unwrap();
    let panels = dashboard["panels"].as_array().unwrap();
    let targets = panels.iter().flat_map(|panel| panel["targets"].as_array().unwrap());
    targets
        .map(|target| target["expr"].as_str().unwrap().replace("$__rate_interval", "5m"))
        .collect()
}

#[test]
fn every_metric_and_label_in_alerts_and_dashboard_exists() {
    let exposition = get(Server::start("--limit 1/1s").admin, "/metrics").send().body;
    let text = deployed("monitoring/alerts.yml") + &queries().join("\n");
    let selectors: Vec<&str> = text.split("weirgate_").skip(1).collect();
    assert!(selectors.len() > 30);
    for selector in selectors {
        let name = selector.split(|c: char| !c.is_ascii_lowercase() && c != '_').next().unwrap();
        let is_its =
            |line: &&str| line.split([' ', '{']).next() == Some(&format!("weirgate_{name}"));
        let series = exposition.lines().filter(is_its).collect::<String>();
        assert!(!series.is_empty(), "there is no {name}");
        let matchers = selector[name.len()..]
            .strip_prefix('{')
            .map_or("", |rest| rest.split('}').next().unwrap());
        for (label, values) in matchers
            .split(", ")
            .filter_map(|pair| pair.split_once('='))
            .filter(|(label, _)| *label != "job")
        {
            for value in values.trim_matches(['~', '"']).split('|') {
                assert_contains!(series, &format!("{label}=\"{value}\""));
            }
        }
    }
}

#[test]
fn promtool_accepts_both_and_the_alerts_fire_when_they_should() {
    let rules: Vec<Value> = queries()
        .iter()
        .enumerate()
        .map(|(at, query)| json!({"record": format!("panel{at}"), "expr": query}))
        .collect();
    let panels = json!({"groups": [{"name": "dashboard", "rules": rules}]}).to_string();
    let series = [
        (r#"weirgate_store_up{instance="a"}"#, "0x30"),
        (r#"weirgate_store_up{instance="b"}"#, "1x30"),
        (r#"weirgate_registry_up{instance="a"}"#, "0x30"),
        (r#"weirgate_store_failures_total{instance="b",cause="late"}"#, "0+120x30"),
        (r#"weirgate_decisions_total{rule="login",outcome="refused"}"#, "0+600x30"),
        (r#"weirgate_decisions_total{rule="login",outcome="allowed"}"#, "0+60x30"),
        (r#"weirgate_decisions_total{rule="api",outcome="refused"}"#, "0+600x30"),
        (r#"weirgate_decisions_total{rule="api",outcome="allowed"}"#, "0+6000x30"),
        (r#"weirgate_upstream_failures_total{instance="b"}"#, "0+10x30"),
        (r#"weirgate_requests_total{instance="b",class="2xx"}"#, "0+100x30"),
        (r#"weirgate_envoy_calls_total{instance="b",result="invalid"}"#, "0+1x30"),
        (r#"weirgate_evictions_total{instance="b"}"#, "5x30"),
    ];
    let firing = ["StoreFailing", "StoreSlow", "RefusingMost", "UpstreamFailing", "EnvoyUnlimited"];
    let test = json!({"rule_files": ["alerts.yml"], "tests": [{
        "interval": "1m",
        "input_series": series.map(|(series, values)| json!({"series": series, "values": values})),
        "promql_expr_test": [{
            "expr": r#"count by (alertname) (ALERTS{alertstate="firing"})"#,
            "eval_time": "25m",
            "exp_samples": firing.map(|name| json!({"labels": format!(r#"{{alertname="Weirgate{name}"}}"#), "value": 1})),
        }],
    }]});
    let alerts = deployed("monitoring/alerts.yml");
    let home = folder(&[
        ("alerts.yml", alerts.as_bytes()),
        ("panels.yml", panels.as_bytes()),
        ("test.yml", test.to_string().as_bytes()),
    ]);
    for words in ["check rules alerts.yml panels.yml", "test rules test.yml"] {
        succeed(command_of("promtool", words).current_dir(home.path()));
    }
}
