//! The real twemproxy, in front of three servers.

use testkit::{Process, Redis, assert_contains, free_port};

use crate::command::*;
use crate::connect::{fails, passes};

/// Starts twemproxy, and also returns the `--store` flag for it.
fn twemproxy(servers: &[Redis], setting: &str) -> (Process, String) {
    let port = free_port();
    let servers: String =
        servers.iter().map(|server| format!("    - 127.0.0.1:{}:1\n", server.port)).collect();
    let pool = format!(
        "pool:\n  listen: 127.0.0.1:{port}\n  redis: true\n  hash: murmur\n  {setting}\n  servers:\n{servers}"
    );
    let folder = folder(&[("pool.yml", pool.as_bytes())]);
    let mut command =
        command_of("nutcracker", &format!("-c pool.yml -a 127.0.0.1 -s {}", free_port()));
    let process = Process::serving(command.current_dir(folder.path()), port);
    (process, format!("--store redis://127.0.0.1:{port}"))
}

#[test]
fn limits_hold_over_several_servers() {
    let servers = [(); 3].map(|()| Redis::start());
    let (_proxy, store) = twemproxy(&servers, r#"hash_tag: "{}""#);
    assert_contains!(passes(&store), "routes by key");

    let rules = "[[rule]]\nname = 'api'\nkey = 'header:X-Key'\nlimit = ['4/1h', '9/1d']";
    let server = Server::with_rules(rules, &format!("{store} --store-timeout 30s"));
    let passed = |first: usize| {
        let request = |n: usize| server.get("/").header("X-Key", ((first + n) % 30).to_string());
        (0..30).filter(|&n| request(n).status() == 200).count()
    };
    let passed: usize = std::thread::scope(|scope| {
        let threads: Vec<_> = (0..16).map(|first| scope.spawn(move || passed(first))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).sum()
    });
    assert_eq!(passed, 30 * 4);
    let keys = servers.each_ref().map(|server| server.query::<u32>("DBSIZE"));
    // Two more keys count the instances.
    assert!(keys.iter().sum::<u32>() == 62 && keys.iter().all(|&keys| keys < 60), "{keys:?}");
}

#[test]
fn a_pool_without_a_hash_tag_is_a_problem() {
    let servers = [(); 3].map(|()| Redis::start());
    let (_proxy, store) = twemproxy(&servers, "distribution: ketama");
    assert_contains!(fails(&store), r#"hash_tag: "{}""#);
}
