use std::fs;
use std::io::Write;

use testkit::{Response, eventually};

use crate::command::*;

fn rules(limit: u32) -> String {
    format!("[[rule]]\nname = 'api'\nlimit = '{limit}/1h'\n")
}

fn await_reloads(server: &Server, result: &str, count: u32) {
    eventually("the file is read", || {
        server.metric(&format!(r#"reloads_total{{result="{result}"}}"#)) == f64::from(count)
    });
}

#[test]
fn a_change_applies_however_it_is_made_and_keeps_counters_and_connections() {
    let server = Server::with_rules(&rules(1), "");
    let path = |name| server.folder.path().join(name);
    let mut connection = server.get("/").open();
    assert_eq!(Response::read(&mut connection).status, 200);
    for (step, limit) in (1..).zip([10, 20, 30, 40]) {
        let target = path(["rules.toml", "renamed", "linked", "relinked"][step as usize - 1]);
        fs::write(&target, rules(limit)).unwrap();
        if step == 2 {
            fs::rename(&target, path("rules.toml")).unwrap();
        } else if step > 2 {
            std::os::unix::fs::symlink(&target, path("link")).unwrap();
            fs::rename(path("link"), path("rules.toml")).unwrap();
        }
        await_reloads(&server, "ok", step);
        connection.write_all(b"GET / HTTP/1.1\r\nHost: a\r\n\r\n").unwrap();
        assert_eq!(
            Response::read(&mut connection).field("ratelimit"),
            format!(r#""api";r={};t=3600"#, limit - step - 1)
        );
    }
    server.process.signal("HUP");
    await_reloads(&server, "ok", 5);
}

#[test]
fn a_bad_or_missing_file_leaves_the_old_rules() {
    let server = Server::with_rules(&rules(1), "");
    let path = server.folder.path().join("rules.toml");
    fs::write(&path, rules(5) + "colour = 'red'").unwrap();
    await_reloads(&server, "failed", 1);
    server.process.await_output("the old rules stay in force: unknown key \"colour\"");
    fs::remove_file(&path).unwrap();
    await_reloads(&server, "failed", 2);
    assert_eq!(server.get("/").statuses(), [200, 429]);

    fs::write(&path, format!("max_keys = 5\nheaders = 'none'\n{}", rules(5))).unwrap();
    server.process.await_output("a restart is needed to apply the change of max_keys\n");
    await_reloads(&server, "ok", 1);
    let response = server.get("/").send();
    assert_eq!((response.status, response.header("ratelimit")), (200, None));
}

#[test]
fn sighup_without_a_rules_file_does_not_stop_the_server() {
    let server = Server::start("--limit 9/1h");
    server.process.signal("HUP");
    assert_eq!(server.get("/").statuses(), [200; 3]);
}

#[test]
fn a_file_that_is_being_written_waits_until_it_has_stopped_changing() {
    let whole = rules(1) + "[[rule]]\nname = 'second'\nlimit = '0/1h'\n";
    let server = Server::with_rules(&whole, "");
    let path = server.folder.path().join("rules.toml");
    for _ in 0..10 {
        let mut file = fs::File::create(&path).unwrap();
        file.write_all(rules(1).as_bytes()).unwrap();
        server.process.signal("HUP");
        std::thread::sleep(std::time::Duration::from_millis(50));
        file.write_all(&whole.as_bytes()[rules(1).len()..]).unwrap();
    }
    server.process.await_output("reloaded, enforcing 2 rules");
    assert_eq!(
        server.process.output().matches("reloaded").count(),
        server.process.output().matches("reloaded, enforcing 2").count()
    );
}

#[test]
fn nothing_waits_for_a_reload_however_long_it_takes() {
    let mut server = Server::with_rules(&rules(9), "");
    let path = |name| server.folder.path().join(name);
    assert!(command_of("mkfifo", "").arg(path("token")).status().unwrap().success());
    fs::write(path("rules.toml"), format!("admin_token_file = 'token'\n{}", rules(9))).unwrap();
    // This returns once the reload has opened the pipe, where it then waits for the token.
    let _pipe = fs::OpenOptions::new().write(true).open(path("token")).unwrap();

    (0..100).for_each(|_| server.process.signal("HUP"));
    assert_eq!(server.get("/").status(), 200);
    assert_eq!(testkit::get(server.admin, "/healthz").status(), 200);
    server.process.await_output("has taken 10s so far");
    server.process.signal("TERM");
    assert!(server.process.wait().success());
}

#[test]
fn a_pipe_in_place_of_the_file_is_not_opened() {
    let server = Server::with_rules(&rules(1), "");
    let path = |name| server.folder.path().join(name);
    assert!(command_of("mkfifo", "").arg(path("pipe")).status().unwrap().success());
    fs::rename(path("pipe"), path("rules.toml")).unwrap();
    server.process.await_output("it is not a file");

    fs::write(path("new"), rules(7)).unwrap();
    fs::rename(path("new"), path("rules.toml")).unwrap();
    server.process.await_output("reloaded, enforcing 7/1h");
}

#[test]
fn each_part_of_a_rule_can_change_and_change_back() {
    let server = Server::with_rules(&rules(1), "");
    assert_eq!(server.get("/").statuses(), [200, 429]);
    let steps = [
        (rules(2), [200, 429]),
        (rules(2) + "shadow = true", [200, 200]),
        (rules(1), [429, 429]),
        (rules(5) + "cost = 2", [200, 429]),
        (rules(1) + "key = 'global'", [200, 429]),
    ];
    for (step, (text, statuses)) in (1..).zip(steps) {
        fs::write(server.folder.path().join("rules.toml"), &text).unwrap();
        await_reloads(&server, "ok", step);
        assert_eq!(server.get("/").statuses(), statuses, "{text}");
    }
}
