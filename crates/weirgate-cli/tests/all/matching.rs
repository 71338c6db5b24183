//! Large files, in which rules are found through an index.

use testkit::{assert_contains, get};

use crate::command::*;

/// The names of the rules in a response's `RateLimit` headers.
pub fn matched_rules(request: testkit::Request) -> Vec<String> {
    let field = request.send().header("ratelimit").unwrap_or_default();
    field.split('"').skip(1).step_by(2).map(str::to_owned).collect()
}

#[test]
fn ten_thousand_hosts_are_told_apart() {
    let host = |n: u32| match n % 3 {
        0 => format!("Site{n}.example"),
        1 => format!("*.site{n}.example"),
        _ => format!("site{n}-*.example"),
    };
    let rule = |n| format!("[[rule]]\nname = 'r{n}'\nhost = '{}'\nlimit = '9/1h'\n", host(n));
    let server = Server::with_rules(&(0..10_000).map(rule).collect::<String>(), "");
    let on = |host| matched_rules(server.get("/").host(host));
    assert_eq!(on("sITE9999.example.:80"), ["r9999"]);
    assert_eq!(on("a.b.site4.example"), ["r4"]);
    assert_eq!(on("site5-x.site4.example"), ["r4", "r5"]);
    assert!(["site4.example", "a.site3.example", "e", ""].map(on).iter().all(Vec::is_empty));

    let check = |flags| finish(weirgate(flags).current_dir(server.folder.path())).out;
    let listed = check("check rules.toml");
    assert!(listed.len() < 10_000);
    assert_contains!(listed, "10,000 rules", "and 9,900 more");
    assert_contains!(check("check rules.toml --all"), "r9999");
}

#[test]
fn three_hundred_thousand_networks_match_and_are_not_spelled_out() {
    let network = |n: u32| format!("'{}/24',", std::net::Ipv4Addr::from((10 << 24) + (n << 9)));
    let networks: String = (0..300_000).map(network).collect();
    let rules = format!(
        "[[rule]]\nname = 'listed'\nlimit = '0/1h'\nclients = [{networks} '2001:db8::/32']"
    );
    let server = Server::with_rules(&rules, "--trusted-proxy 127.0.0.1");
    let status = |client| server.get("/").header("X-Forwarded-For", client).status();
    assert_eq!(
        ["10.0.0.0", "19.39.190.255", "::ffff:10.0.2.1", "2001:db8:1::1"].map(status),
        [429; 4]
    );
    assert_eq!(["10.0.1.0", "19.39.192.0", "9.0.0.1", "2001:db9::1"].map(status), [200; 4]);

    let check = finish(weirgate("check rules.toml").current_dir(server.folder.path())).out;
    for text in [check, get(server.admin, "/v1/status").send().body] {
        assert!(text.len() < 2000);
        assert_contains!(text, "10.0.0.0/24", "and 299,991 more");
    }
}

/// Each condition has patterns, and for each the probes that it matches, by their positions.
type Condition = (&'static str, [(&'static str, &'static [usize]); 6]);

const HOSTS: [&str; 4] = ["a.example", "B.a.example", "a.test", "x"];
const CLIENTS: [&str; 4] = ["10.1.2.3", "10.9.0.1", "2001:db8::1", "192.0.2.1"];
const PATHS: [&str; 4] = ["/", "/API/v1/x", "/api/../b.php", "/b/v1"];
#[rustfmt::skip]
const CONDITIONS: [Condition; 3] = [
    ("host", [("a.example", &[0]), ("*.example", &[0, 1]), ("a.*", &[0, 2]), ("*", &[0, 1, 2, 3]), ("b*a*e", &[1]), ("y", &[])]),
    ("clients", [("10.0.0.0/8", &[0, 1]), ("10.1.2.3", &[0]), ("0.0.0.0/0", &[0, 1, 3]), ("::/0", &[2]), ("2001:db8::1", &[2]), ("11.0.0.0/8", &[])]),
    ("path", [("/", &[0]), ("/api/**", &[1, 2]), ("/*/v1/**", &[1, 3]), ("/**/*.php", &[2]), ("/b.php", &[2]), ("/c", &[])]),
];

#[test]
fn the_index_finds_exactly_the_rules_that_match() {
    let mut random = fastrand::Rng::with_seed(7);
    // For each rule and condition, the patterns that it has.
    let mut choose = || {
        let len = [0, 1, 1, 2, 5][random.usize(..5)];
        random.choose_multiple(0..6_usize, len)
    };
    let rules: Vec<[Vec<usize>; 3]> = (0..150).map(|_| [(); 3].map(|()| choose())).collect();
    let mut file = String::new();
    for (number, rule) in rules.iter().enumerate() {
        file += &format!("[[rule]]\nname = '{number}'\nlimit = '999/1h'\n");
        for ((key, patterns), chosen) in CONDITIONS.iter().zip(rule).filter(|(_, c)| !c.is_empty())
        {
            let texts: Vec<_> = chosen.iter().map(|&at| patterns[at].0).collect();
            file += &format!("{key} = {texts:?}\n");
        }
    }
    let server = Server::with_rules(&file, "--trusted-proxy 127.0.0.1 --forward-auth-headers none");

    for probe in (0..64).map(|n| [n / 16, n / 4 % 4, n % 4]) {
        let holds = |rule: &[Vec<usize>; 3]| {
            (0..3).all(|c| {
                rule[c].is_empty()
                    || rule[c].iter().any(|&at| CONDITIONS[c].1[at].1.contains(&probe[c]))
            })
        };
        let expected: Vec<_> =
            (0..rules.len()).filter(|&n| holds(&rules[n])).map(|n| n.to_string()).collect();
        let request = server.get(PATHS[probe[2]]).host(HOSTS[probe[0]]);
        assert_eq!(
            matched_rules(request.header("X-Forwarded-For", CLIENTS[probe[1]])),
            expected,
            "{probe:?}"
        );
    }
}

#[test]
fn a_path_with_too_many_interpretations_matters_only_to_rules_on_paths() {
    let path = format!("/static{}", "/a;b/..%2F%5Cc//../".repeat(400));
    for (lines, status) in [
        ("limit = '9/1h'", 200),
        ("limit = '0/1h'\npath = '/login'\nshadow = true", 200),
        ("limit = '0/1h'\nexcept = '/**'", 429),
        ("limit = '0/1h'\n[[rule]]\nname = 'rest'\nexempt = true\nexcept = '/login'", 429),
        ("limit = '9/1h'\npath = '/login'", 400),
        ("limit = '9/1h'\nkey = 'path'", 400),
    ] {
        let server = Server::with_rules(&format!("[[rule]]\nname = 'api'\n{lines}"), "");
        let response = server.get(&path).send();
        assert_eq!(response.status, status, "{lines}");
        assert_eq!(response.body.contains("too many ways"), status == 400);
    }
}

#[test]
#[cfg(target_os = "linux")]
fn long_lists_of_hosts_and_of_networks_are_not_multiplied() {
    let hosts: Vec<_> = (0..1000).map(|n| format!("site{n}.example")).collect();
    let clients: Vec<_> = (0..20_000).map(|n| format!("127.0.{}.{}", n / 250, n % 250)).collect();
    let wide = |n| {
        format!("[[rule]]\nname='wide{n}'\nlimit='9/1h'\nhost={hosts:?}\nclients={clients:?}\n")
    };
    let own = |host| format!("[[rule]]\nname='{host}'\nlimit='9/1h'\nhost='{host}'\n");
    let rules: String = (0..5).map(wide).chain(hosts.iter().map(own)).collect();
    let server = Server::with_rules(&rules, "");
    assert_eq!(matched_rules(server.get("/").host("site7.example")).len(), 6);
    assert!(server.peak_kib() < 200_000, "{} KiB", server.peak_kib());
}
