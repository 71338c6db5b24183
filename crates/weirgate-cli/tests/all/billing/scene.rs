//! A month of a paid API and a model gateway, with LiteLLM's prices, the official clients, and independent
//! checks of the dollars and the signatures.

use std::process::Command;

use serde_json::json;
use testkit::{Durable, eventually};

use super::receiver::{Receiver, SECRET};
use super::*;
use crate::application::Application;
use crate::docs::{block, document};
use crate::llm_upstream;

fn python(arguments: &[&str]) -> Value {
    let mut command = Command::new(testkit::program(&["python3"]));
    let run =
        finish(command.args(["-c", include_str!("scene.py")]).args(arguments).env("no_proxy", "*"));
    serde_json::from_str(&run.out).unwrap_or_else(|_| panic!("{}", run.err))
}

fn a_teams_dollars_agree_with_another_calculator(store: impl Durable) {
    // `.ci/run` takes it out of LiteLLM's package.
    let prices = std::fs::read(repository().join("target/python/prices.json")).unwrap();
    let flags = format!("{} {}", llm_upstream::start(), store_flags(&store.url()));
    let files: [(&str, &[u8]); 2] =
        [("prices.json", &prices), ("provider.key", b"the-providers-key")];
    let [one, other] = [(); 2]
        .map(|()| Server::with_files(&block(&document("models.md"), "toml"), &flags, &files));
    account(&one, "search", &["sk-search"]);
    list(&other, "/v1/accounts", "");
    let calculated = python(&["models", &format!("http://127.0.0.1:{}", other.port), "sk-search"]);
    eventually("all usage is written", || {
        report(&one, "by=model", &["model", "dollars"]) == calculated
    });
    assert_eq!(
        report(&one, "", &["client", "requests", "limit"]),
        json!([["search", 4, "500.00"]])
    );
}

fn a_months_invoice_agrees_with_the_applications_own_count(mut store: impl Durable) {
    let (application, receiver) = (Application::start(), Receiver::start(200));
    let rules =
        "[[rule]]\nname = 'api'\nkey = 'header:X-Key'\nknown_only = true\nlimit = '50/month'\n\
                 tiers.pro.limit = ['100/month soft', '300/month']"
            .to_owned()
            + &receiver.table();
    let flags = format!("{} {}", application.flag(), store_flags(&store.url()));
    let servers =
        [(); 2].map(|()| Server::with_files(&rules, &flags, &[("secret", SECRET.as_bytes())]));
    let [one, other] = &servers;
    let change = |route: &str, body: Value| {
        call(one, route, body);
        list(other, "/v1/accounts", "");
    };
    let on_both = |key, each| servers.iter().map(|server| passes(server, key, each)).sum::<usize>();
    let acme = json!({"rule": "api", "account": "acme"});
    let start = jiff::Timestamp::now()
        .in_tz("UTC")
        .unwrap()
        .date()
        .saturating_sub(jiff::Span::new().days(10));

    change(
        "/v1/accounts",
        json!({"name": "acme", "keys": ["sk-1", sha256("sk-2")], "billing_day": start.day()}),
    );
    assert_eq!([on_both("sk-1", 5), on_both("sk-2", 5)], [10, 10]);
    change("/v1/accounts", json!({"name": "acme", "keys": [sha256("sk-2"), "sk-3"]}));
    assert_eq!([on_both("sk-1", 5), on_both("sk-3", 5)], [0, 10]);
    change("/v1/accounts", json!({"name": "acme", "tier": "pro"}));
    change("/v1/bans", acme.clone());
    assert_eq!(on_both("sk-3", 5), 0);
    change("/v1/bans/remove", acme);
    change("/v1/credits", json!({"rule": "api", "account": "acme", "amount": 50, "id": "inv_81"}));
    assert_eq!(on_both("sk-3", 50), 100);
    eventually("the first event is delivered", || {
        receiver.calls().len() == 1 && servers.iter().all(|it| it.metric("webhooks_waiting") == 0.0)
    });

    // The limit is crossed while the store is away.
    store.kill();
    servers
        .iter()
        .for_each(|server| eventually("the outage is known", || server.metric("store_up") == 0.0));
    assert_eq!(on_both("sk-2", 30), 60);
    store.restart();
    eventually("the counter has caught up", || {
        one.used("api", "sk-2") == 190 && one.metric("store_up") == 1.0
    });
    eventually("the second event is delivered", || receiver.calls().len() == 2);
    assert_eq!((on_both("sk-2", 100), application.requests()), (160, 350));
    assert_eq!(
        python(&["verify", SECRET, &json!(receiver.calls()).to_string()]),
        json!(["80%", "100%"])
    );

    let mut servers = servers;
    for server in &mut servers {
        server.process.signal("TERM");
        assert!(server.process.wait().success());
    }
    let in_a_month = |words: &str| {
        let mut command = command_of("faketime", "-f +35d");
        command.arg(env!("CARGO_BIN_EXE_weirgate")).args([
            "usage",
            "-c",
            "rules.toml",
            "--format",
            "csv",
        ]);
        command.args(format!("{words} {}", store_flags(&store.url())).split_whitespace());
        finish(command.current_dir(servers[0].folder.path())).out
    };
    let id = hex::encode(weirgate::Key::from_account("acme").digest());
    let titles = "client,id,rule,requests,units,dollars,limit\n";
    assert_eq!(
        in_a_month(&format!("--period {}", start.strftime("%Y-%m"))),
        format!("{titles}acme,{id},api,350,350,,\n")
    );
    assert_eq!((in_a_month("").as_str(), receiver.calls().len()), (titles, 2));
}

testkit::on_each_store!(
    a_teams_dollars_agree_with_another_calculator,
    a_months_invoice_agrees_with_the_applications_own_count,
);
