//! Loading, checking and reloading Envoy's YAML files.

use std::os::unix::fs::symlink;
use std::path::Path;

use testkit::{assert_contains, eventually};

use super::*;

fn check(files: &[(&str, &str)], arguments: &str) -> Finished {
    let files: Vec<_> = files.iter().map(|(name, text)| (*name, text.as_bytes())).collect();
    finish(weirgate(&format!("check . {arguments}")).current_dir(folder(&files).path()))
}

fn check_descriptors(descriptors: &str, arguments: &str) -> Finished {
    check(&[("edge.yaml", &file(descriptors))], arguments)
}

#[test]
fn an_error_points_at_its_line() {
    // The descriptors start in line 3.
    for (descriptors, line, message) in [
        ("- key: é\n  rate_limt: {}", 4, "did you mean rate_limit?"),
        ("- key: a\n\t- key: b", 4, "not valid YAML"),
        ("- value: a", 3, "needs a key"),
        ("- a", 3, "must be a map"),
        ("  key: a", 2, "takes a list"),
        ("- key: a\n  key: b", 4, "set twice"),
        ("- key: a\n- key: a\n  value: ''", 4, "duplicate descriptor"),
        ("- key: a\n  value: 1.10", 4, "put it in quotes"),
        ("- key: a\n  value: [b, c]", 4, "one value"),
        ("- key: a\n  value: b\n  share_threshold: true", 5, "needs a *"),
        ("- key: a\n  shadow_mode: maybe", 4, "true or false"),
        ("- key: a\n  limit: 5/1s", 4, "belongs under rate_limit"),
        ("- key: a\n  rate_limit:\n    unit: day\n  requests_per_unit: 5", 6, "belongs under"),
        ("- key: a\n  rate_limit:\n  unit: day\n  requests_per_unit: 5", 6, "belongs under"),
        (
            "- key: a\n  rate_limit:\n    unit: day\n    descriptors: [{ key: b }]",
            6,
            "belongs in a",
        ),
        ("- key: a\nrate_limit: { unit: day }", 4, "belongs in a descriptor"),
        ("- key: remote_address\n  value: 10.0.0.0/8", 4, "masked_remote_address"),
        ("- key: a\n  rate_limit:\n    requests_per_unit: 5", 5, "needs a unit"),
        ("- key: a\n  rate_limit:\n    unit: minutes", 5, "is not a unit"),
        ("- key: a\n  rate_limit:\n    unit: day\n    requests_per_unit: -1", 6, "whole number"),
        ("- key: a\n  rate_limit:\n    unit: day\n    requests_per_unit: 010", 6, "octal"),
        ("- key: a\n  rate_limit:\n    unlimited: true\n    unit: day", 6, "with unlimited"),
        (
            "- key: a\n  rate_limit:\n    unlimited: true\n    limit: 1/1s\n    unit: x",
            6,
            "with unlimited",
        ),
        ("- key: a\n  rate_limit:\n    limit: 5/1s\n    unit: day", 6, "with limit"),
        ("- key: a\n  rate_limit:\n    unit: day\n    algorithm: token-bucket", 6, "on a unit"),
        ("- key: a\n  rate_limit:\n    limit:\n    - 5/1s\n    - 5/fortnight", 7, "fortnight"),
        ("- key: a\n  rate_limit:\n    limit: 4 at once", 5, "has ended"),
        (
            "- key: a\n  rate_limit:\n    unlimited: true\n    replaces:\n    - name: ''",
            7,
            "needs the name",
        ),
        (
            "- key: a\n  rate_limit:\n    unlimited: true\n    name: x\n    replaces:\n    - name: x",
            8,
            "itself",
        ),
        ("- key: a\n---\ndomain: edge", 5, "--merge-domains"),
        ("- key: a\n---\ndescriptors: []", 5, "needs a domain"),
        ("- key: a\n---\napiVersion: v1", 5, "ConfigMap"),
    ] {
        let run = check_descriptors(descriptors, "");
        assert_eq!(run.code, 2, "{descriptors}");
        assert_contains!(run.err, message, &format!("edge.yaml:{line}:"));
    }
    assert_contains!(check(&[("edge.yaml", "# nothing\n")], "").err, "edge.yaml: it is empty");
    assert_contains!(check(&[("edge", "")], "").err, "edge: it is empty");
    assert_contains!(check(&[("notes.txt", "a")], "").err, "no file with a domain");
    assert_contains!(check_descriptors("", "--upstream http://a").err, "--upstream has no effect");
}

#[test]
fn a_key_that_has_no_effect_gets_a_warning_once() {
    let descriptors = "\
- key: a
  detailed_metric: true
  metadata: { a: 1 }
  rate_limit:
    unit: day
    shadow_mode: true
    replaces: [{ name: gone }]
- key: b
  detailed_metric: true
  shadow_mode: true
  rate_limit:
  unit: day
- { key: masked_remote_address, value: 10.0.0.0/8 }";
    let run = check(&[("edge.yaml", &file(descriptors)), ("other.json", "")], "");
    assert_eq!(run.code, 0);
    assert_contains!(
        run.out,
        "edge.yaml:4: detailed_metric has no effect",
        "configuration only (and in 1 more place)",
        "edge.yaml:5: metadata has no effect without --dynamic-metadata",
        "edge.yaml:7: requests_per_unit is missing",
        "edge.yaml:8: shadow_mode has no effect here",
        "edge.yaml:9: no limit has the name",
        "edge.yaml:12: shadow_mode has no effect without a rate_limit",
        "edge.yaml:13: rate_limit is empty",
        "edge.yaml:14: unit has no effect here",
        "other.json is not read",
    );
    assert_eq!(run.out.matches("more place").count(), 1);
    let strict = check_descriptors(descriptors, "--strict");
    assert_eq!(strict.code, 1);
    assert_contains!(strict.out, "rate_limit is empty");
    assert_eq!(check_descriptors(&format!("- {{ key: a, {} }}", yearly(1)), "--strict").code, 0);
    let home = folder(&[("edge.yaml", file("").as_bytes())]);
    let run =
        finish(weirgate("check edge.yaml").env("REDIS_URL", "redis:6379").current_dir(home.path()));
    assert_contains!(run.out, "REDIS_URL is not read; give --store", "no descriptor has a limit");
}

#[test]
fn a_file_reads_the_same_however_it_was_written() {
    let plain = file(
        "- key: a\n  value: 007\n  rate_limit:\n    unit: day\n    requests_per_unit: 1000\n- key: b\n  rate_limit:\n    unit: day\n    requests_per_unit: 5",
    );
    let expected = check(&[("edge.yaml", &plain)], "").out;
    assert_contains!(
        expected,
        "edge:a=007  1000/calendar day for all together",
        "5/calendar day per b"
    );
    for text in [
        format!("\u{feff}{}", plain.replace('\n', "  \r\n\r\n")),
        format!("---\n{}---\n", plain.replace("day", "Day").replace("1000", "1_000")),
        plain
            .replacen("rate_limit:", "rate_limit: &daily", 1)
            .replace("unit: day\n    requests_per_unit: 5", "requests_per_unit: 5\n    <<: *daily"),
    ] {
        assert_eq!(check(&[("edge.YML", &text)], "").out, expected, "{text}");
    }
}

#[test]
fn limits_are_read_whatever_their_file_is_named_and_from_folders_below() {
    let limits = |domain: &str| {
        format!("# Limits\ndomain: {domain}\ndescriptors:\n- {{ key: a, {} }}", yearly(1))
    };
    let json = r#"{"domain": "json", "descriptors": [{"key": "a"}]}"#;
    let home = folder(&[("limits.json", json.as_bytes()), ("8080.state", b"\xff\0")]);
    std::fs::create_dir(home.path().join("teams")).unwrap();
    symlink("..", home.path().join("teams/loop")).unwrap();
    let save = |name, domain| std::fs::write(home.path().join(name), limits(domain)).unwrap();
    for name in ["edge", "api.example.com", "limits.conf", "teams/shop.yaml"] {
        save(name, name);
    }
    for name in ["edge~", "edge.yaml.bak", "README.md", ".edge.yaml"] {
        save(name, "edge");
    }
    let run = |path| finish(weirgate("check").arg(path).current_dir(home.path())).out;
    assert_contains!(run("."), "5 rules", ".edge.yaml is not read", "(and 4 more files)");
    assert_contains!(run("edge"), "edge:a  1/year per a");
    assert_eq!(Service::in_folder(home, "").passes(&["a=1"]), [true, false]);
}

#[test]
fn deep_nesting_and_aliases_that_multiply_are_refused() {
    let nested = |depth| "[{ key: a, descriptors: ".repeat(depth) + "[]" + &" }]".repeat(depth);
    let run = |descriptors: String| check_descriptors(&format!("  {descriptors}"), "");
    assert_eq!(run(nested(32)).code, 0);
    assert_contains!(run(nested(33)).err, "at most 32 levels");
    assert_eq!(run("[".repeat(100_000)).code, 2);
    let doubling = (1..60).map(|n| format!("      a{n}: &a{n} [*a{0}, *a{0}]\n", n - 1));
    let laughs =
        format!("- key: a\n    metadata:\n      a0: &a0 x\n{}", doubling.collect::<String>());
    assert_contains!(run(laughs).err, "with their aliases");
    let many = |count| (0..count).map(|n| format!("- {{ key: k{n} }}\n")).collect::<String>();
    assert_eq!(check_descriptors(&many(10_000), "").code, 0);
    assert_contains!(check_descriptors(&many(10_001), "").err, "more than 10000 descriptors");
}

#[test]
fn a_long_key_is_not_repeated_for_each_limit_below_it() {
    let below = (0..100).map(|n| format!("  - {{ key: k{n}, {} }}\n", yearly(1)));
    let descriptors =
        format!("- key: {}\n  descriptors:\n{}", "x".repeat(100_000), below.collect::<String>());
    let run = check_descriptors(&descriptors, "");
    assert!(run.code == 0 && run.out.len() < 100_000);
}

#[test]
fn check_shows_what_each_descriptor_matches_or_why_it_matches_nothing() {
    let descriptors = "\
- { key: user, rate_limit: { unit: day, requests_per_unit: 5, name: base } }
- key: route
  value: login
  descriptors:
  - { key: remote_address, rate_limit: { limit: 5/1m, replaces: [{ name: base }] } }";
    for (arguments, expected) in [
        (
            "user=hunter2",
            "user matches edge:user\n  limit    5/calendar day per user\n  counted  as #",
        ),
        ("route=login,remote_address=192.0.2.1", "counted  as 192.0.2.1"),
        (
            "route=login,remote_address=::1 --descriptor user=a",
            "another descriptor's limit replaces",
        ),
        ("usre=a", "no key usre at the top; did you mean \"user\"?"),
        ("route=Login,remote_address=::1", "no route at the top has this value"),
        ("route=login", "need more entries"),
        ("user=a,path=/", "ends before the entry path"),
    ] {
        let run = check_descriptors(descriptors, &format!("--descriptor {arguments}"));
        assert_contains!(run.out, expected);
        assert!(!run.out.contains("hunter2"));
    }
    let run = check_descriptors(descriptors, "--domain edgy --descriptor user=a");
    assert_contains!(run.err, "did you mean \"edge\"?");
}

#[test]
fn files_of_one_domain_are_merged_only_when_asked() {
    let [a, b] = ["a", "b"].map(|key| file(&format!("- {{ key: {key}, {} }}", yearly(1))));
    assert_contains!(
        check(&[("1.yaml", &a), ("2.yaml", &b)], "").err,
        "duplicate domain",
        "2.yaml:1"
    );
    assert_contains!(
        check(&[("1.yaml", &a), ("2.yaml", &a)], "--merge-domains").err,
        "duplicate descriptor"
    );
    let home = folder(&[("1.yaml", a.as_bytes()), ("2.yaml", b.as_bytes())]);
    let service = Service::in_folder(home, "--merge-domains");
    assert_eq!(figures(&service.ask(&["a=1", "b=1"])), [(true, 0), (true, 0)]);
    assert_eq!([service.passes(&["a=1"]), service.passes(&["b=1"])], [[false]; 2]);
}

/// Updates files as the kubelet does: a new folder, an atomically renamed symlink, and a symlink
/// for each file.
fn swap(home: &Path, version: u8, files: &[(&str, String)]) {
    let name = format!("..2026_{version}");
    std::fs::create_dir(home.join(&name)).unwrap();
    for (file, text) in files {
        std::fs::write(home.join(&name).join(file), text).unwrap();
    }
    symlink(&name, home.join("..data_tmp")).unwrap();
    std::fs::rename(home.join("..data_tmp"), home.join("..data")).unwrap();
    for entry in home.read_dir().unwrap().flatten().filter(|entry| !entry.path().exists()) {
        std::fs::remove_file(entry.path()).unwrap();
    }
    for (file, _) in files {
        _ = symlink(Path::new("..data").join(file), home.join(file));
    }
    _ = std::fs::remove_dir_all(home.join(format!("..2026_{}", version - 1)));
}

#[test]
fn a_folder_is_reloaded_as_kubernetes_swaps_it_and_use_is_kept() {
    let limited = |key, limit| file(&format!("- {{ key: {key}, {} }}", yearly(limit)));
    let home = folder(&[]);
    swap(home.path(), 1, &[("edge.yaml", limited("user", 2))]);
    let service = Service::in_folder(home, "--merge-domains");
    let server = &service.server;
    let reloaded = |result: &str, times| {
        let name = format!(r#"reloads_total{{result="{result}"}}"#);
        eventually("the folder is read", || server.metric(&name) >= times);
    };
    assert_eq!(service.passes(&["user=a"]), [true, true, false]);

    swap(
        server.folder.path(),
        2,
        &[("main.yaml", limited("user", 3)), ("more.yaml", limited("app", 1))],
    );
    reloaded("ok", 1.0);
    assert_eq!([service.passes(&["user=a"]), service.passes(&["app=a"])], [[true, false]; 2]);

    swap(
        server.folder.path(),
        3,
        &[("main.yaml", limited("user", 9)), ("more.yaml", "domian: a".into())],
    );
    reloaded("failed", 1.0);
    server.process.await_output("more.yaml:1");
    swap(server.folder.path(), 4, &[]);
    reloaded("failed", 2.0);
    assert_eq!((service.passes(&["user=a"]), server.metric("reload_failed")), ([false], 1.0));

    swap(server.folder.path(), 5, &[("main.yaml", limited("user", 4))]);
    reloaded("ok", 2.0);
    assert_eq!(service.passes(&["user=a", "app=a"]), [true, false]);
    assert_eq!(server.metric("reload_failed"), 0.0);
}

#[test]
fn the_layer_cannot_read_envoys_files() {
    assert_contains!(check_descriptors("[]", "--layer").err, "--layer is for a rules file");
}
