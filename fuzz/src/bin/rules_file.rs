//! Any text, as a rules file, as Envoy's YAML or as a list of networks or prices, gives rules or an error.

#![no_main]

use std::sync::LazyLock;

use tempfile::TempDir;
use weirgate_rules::config::{Config, Flags, Folder, Purpose, RuleFlags, RulesFile};

static HOME: LazyLock<TempDir> = LazyLock::new(|| TempDir::new().unwrap());

fn save(name: &str, start: &str, bytes: &[u8]) -> std::path::PathBuf {
    let path = HOME.path().join(name);
    std::fs::write(&path, [start.as_bytes(), bytes].concat()).unwrap();
    path
}

fn load_toml(start: &str, bytes: &[u8]) {
    if let Ok(file) = RulesFile::read(&save("rules.toml", start, bytes)) {
        _ = Config::load(&Flags::new(Purpose::Serve), &RuleFlags::default(), Some(&file));
    }
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((kind, bytes)) = input.split_first() else { return };
    let load_yaml = |start| {
        Folder::read(&save("edge.yaml", start, bytes))
            .and_then(|folder| Config::load_envoy(&Flags::new(Purpose::Envoy), &folder))
    };
    match kind % 6 {
        0 => _ = load_yaml(""),
        1 => {
            _ = load_yaml(
                "domain: a\ndescriptors:\n- key: b\n  rate_limit: {unit: day, requests_per_unit: 1}\n",
            )
        }
        2 => load_toml("", bytes),
        3 => load_toml("[[rule]]\nname = 'a'\nlimit = '1/1s'\n", bytes),
        4 => {
            save("prices.json", r#"{"a": {"input_cost_per_token": "#, bytes);
            let rule = "[[rule]]\nname = 'a'\nlimit = '$1/month'\ncost = { from = 'llm', prices = 'prices.json' }\n";
            load_toml("upstream = 'http://127.0.0.1:1'\n", rule.as_bytes());
        }
        _ => {
            save("networks.txt", "", bytes);
            load_toml("[[rule]]\nname = 'a'\ndeny = true\nclients_file = 'networks.txt'\n", b"");
        }
    }
});
