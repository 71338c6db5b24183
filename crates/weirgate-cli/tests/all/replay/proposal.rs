//! `replay` without a limit.

use super::*;

fn proposal(log: &str) -> Value {
    of_log("", log)["proposal"].take()
}

fn obstacles(arguments: &str, log: &str) -> Value {
    let proposal = of_log(arguments, log)["proposal"].take();
    let codes: Value =
        proposal["obstacles"].as_array().unwrap().iter().map(|it| it["code"].clone()).collect();
    assert_eq!(proposal["rule"].is_null(), codes != json!([]));
    assert_ne!(proposal["busiest"], json!([]));
    codes
}

#[test]
fn the_proposed_rule_refuses_the_outliers_just_as_it_says() {
    let floods: String =
        (1..=5).map(|n| gets(&format!("203.0.113.{n}"), vec![7000; 100 * n])).collect();
    let crawler = gets("192.0.2.7", (0..14_000).step_by(2));
    let log = ordinary_day() + &floods + &crawler;
    let report = of_log("", &log);
    let proposal = &report["proposal"];
    assert_eq!(
        [&proposal["limit"], &proposal["clients_affected"]],
        [&json!(["60/1m", "300/1h"]), &json!(6)]
    );
    let busiest = &proposal["busiest"];
    assert_eq!(
        json!([
            busiest[0]["client"],
            busiest[0]["peaks"],
            busiest[0]["paths"],
            busiest[1]["refused"],
            busiest[6]["refused"]
        ]),
        json!(["192.0.2.7", {"1m": 30, "1h": 1800}, [{"path": "/", "requests": 7000}], 440, 0])
    );

    let text = run("log", &[("log", log.as_bytes())]).out;
    assert_contains!(
        text,
        "The busiest clients",
        "203.0.113.5: 440 of 500 refused, 2026-03-05 13:56:40 UTC"
    );
    let pasted = with_rules(&text[text.find("[[rule]]").unwrap()..], &log);
    assert_eq!(
        [&pasted["refused"], &pasted["timeline"]],
        [&report["refused"], &report["timeline"]]
    );
    for (real, told) in pasted["rules"][0]["top_clients"]
        .as_array()
        .unwrap()
        .iter()
        .zip(busiest.as_array().unwrap())
    {
        ["client", "refused", "first_refused", "last_refused"]
            .iter()
            .for_each(|it| assert_eq!(real[it], told[it]));
    }
}

#[test]
fn without_outliers_the_limit_is_above_everyone() {
    assert_eq!(
        [&proposal(&ordinary_day())["limit"], &proposal(&ordinary_day())["refused"]],
        [&json!(["60/1m"]), &json!(0)]
    );
    let heavy_pages: String =
        (0..40).map(|n| gets(&format!("198.51.100.{n}"), vec![n * 30; 90 + n as usize])).collect();
    let text = run("log", &[("log", heavy_pages.as_bytes())]).out;
    assert_contains!(
        text,
        "Proposed limit: 300/1m\n",
        "would refuse nobody",
        "the log covers 20m, so it may lack"
    );
}

#[test]
fn a_crowd_that_sets_the_limit_is_pointed_out() {
    let bots: String = (0..40).map(|n| gets(&format!("203.0.113.{n}"), [7000; 100])).collect();
    let report = of_log("", &(ordinary_day() + &bots));
    assert_eq!(report["proposal"]["limit"], json!(["200/1m"]));
    assert_contains!(
        warnings(&report),
        "40 of 140 clients peak at 100 a minute or more",
        "try --limit 60/1m"
    );
}

#[test]
fn a_log_that_cannot_judge_gets_no_limit() {
    let minutes: String = (0..300).map(|n| gets(&format!("198.51.100.{}", n % 50), [n])).collect();
    assert_eq!(obstacles("", &minutes), json!(["too_short"]));
    let stray = gets("198.51.100.1", [0]).replace("2026", "2036");
    assert_eq!(obstacles("", &(minutes + &stray)), json!(["too_short"]));
    let few: String = (0..300).map(|n| gets(&format!("198.51.100.{}", n % 7), [n * 60])).collect();
    assert_eq!(obstacles("", &few), json!(["too_small"]));
    assert_contains!(
        run("log", &[("log", few.as_bytes())]).out,
        "it has 300 requests from 7 clients"
    );
}

#[test]
fn a_log_of_only_a_proxy_gets_no_limit() {
    let behind = |proxy: fn(usize) -> String, forwards: bool| -> String {
        let relay = |(n, line): (usize, &str)| {
            let (client, rest) = line.split_once(' ').unwrap();
            let rest = rest.replace("curl/8", &format!("browser/{client}"));
            format!(
                "{} {rest}{}\n",
                proxy(n),
                if forwards { format!(" \"{client}\"") } else { String::new() }
            )
        };
        ordinary_day().lines().enumerate().map(relay).collect()
    };
    let private = behind(|n| format!("172.18.0.{}", n % 2), false);
    assert_eq!(obstacles("", &private), json!(["only_proxy"]));
    assert_contains!(proposal(&private)["obstacles"].to_string(), "172.18.0.0, 172.18.0.1");
    assert_eq!(obstacles("--trusted-proxy 172.18.0.0/16", &private), json!(["only_proxy"]));
    assert_eq!(
        obstacles("", &behind(|n| format!("192.0.2.{}", n % 3), false)),
        json!(["only_proxy"])
    );

    let cdn = behind(|n| format!("192.0.2.{}", n % 50), true);
    assert_eq!(obstacles("", &cdn), json!(["only_proxy"]));
    assert_eq!(obstacles("--trusted-proxy 192.0.2.0/24", &cdn), json!([]));
    assert_contains!(
        of_log("--trusted-proxy 192.0.2.0/24", &cdn)["proposal"].to_string(),
        "# Set trusted_proxies too"
    );
    assert_eq!(obstacles("", &(ordinary_day() + &gets("10.0.0.9", [7000; 30_000]))), json!([]));
}

#[test]
fn the_key_may_be_given_and_the_rest_of_a_rule_may_not() {
    let log = ordinary_day().replace("198.51.100.", "198.51.").replace(" - - ", ".1 - - ");
    let report = of_log("--key ip/24", &log);
    assert_contains!(report["proposal"]["rule"].as_str().unwrap(), "key = \"ip/24\"");
    assert_contains!(run("--ban 1h log", &[("log", log.as_bytes())]).err, "need --limit");
}
