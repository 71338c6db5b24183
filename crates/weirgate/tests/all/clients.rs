//! Who the client is.

use testkit::Logs;
use weirgate::http::Clients;

fn client(clients: &Clients, peer: &str, lines: &[(&str, &[u8])]) -> String {
    let request = lines
        .iter()
        .fold(http::Request::builder(), |request, &(name, value)| request.header(name, value));
    let (head, ()) = request.body(()).unwrap().into_parts();
    clients.key(clients.address(peer.parse().unwrap(), &head)).to_string()
}

fn behind_proxies() -> Clients {
    Clients::new().trust("10.0.0.0/8".parse().unwrap())
}

#[test]
fn x_forwarded_for_is_read_from_the_right() {
    let cases: [(&str, &[&[u8]], &str); 13] = [
        ("192.0.2.1", &[b"198.51.100.7"], "192.0.2.1"),
        ("10.0.0.1", &[], "10.0.0.1"),
        ("10.0.0.1", &[b"203.0.113.9, 198.51.100.7, 10.0.0.2"], "198.51.100.7"),
        ("10.0.0.1", &[b"203.0.113.9", b"198.51.100.7"], "198.51.100.7"),
        ("10.0.0.1", &[b"10.0.0.3, 10.0.0.2"], "10.0.0.3"),
        ("10.0.0.1", &[b"198.51.100.7:4711"], "198.51.100.7"),
        ("10.0.0.1", &[b"[2001:db8::1]:80"], "2001:db8::/56"),
        ("10.0.0.1", &[b"\xff\"\xfe, 198.51.100.7"], "198.51.100.7"),
        ("10.0.0.1", &[b"198.51.100.7, unknown"], "10.0.0.1"),
        ("::ffff:10.0.0.1", &[b"::ffff:192.0.2.1"], "192.0.2.1"),
        ("::ffff:10.0.0.1", &[b"64:ff9b::c000:201"], "192.0.2.1"),
        ("2001:db8::1", &[], "2001:db8::/56"),
        ("2001:db8:0:ff::2", &[], "2001:db8::/56"),
    ];
    for (peer, values, expected) in cases {
        let mut lines: Vec<_> = values.iter().map(|&value| ("X-Forwarded-For", value)).collect();
        lines.push(("X-Real-IP", b"203.0.113.66"));
        assert_eq!(client(&behind_proxies(), peer, &lines), expected, "{values:?}");
    }
}

#[test]
fn only_the_configured_header_counts() {
    for (header, value, expected) in [
        ("CF-Connecting-IP", "198.51.100.7", "198.51.100.7"),
        (
            "Forwarded",
            "for=203.0.113.9, proto=https;For=198.51.100.7;by=x, for=10.0.0.2",
            "198.51.100.7",
        ),
        ("Forwarded", r#"for="[2001:db8::1]:80";host="a,for=203.0.113.9""#, "2001:db8::/56"),
        ("Forwarded", r#"for="unclosed, for=198.51.100.7"#, "198.51.100.7"),
        ("Forwarded", "for=198.51.100.7, for=_hidden", "10.0.0.1"),
    ] {
        let lines = [(header, value.as_bytes()), ("X-Forwarded-For", b"203.0.113.66")];
        assert_eq!(
            client(&behind_proxies().header(header), "10.0.0.1", &lines),
            expected,
            "{value}"
        );
    }
}

#[test]
fn an_ignored_header_is_logged_once() {
    let (logs, clients) = (Logs::capture(), behind_proxies());
    (0..3)
        .for_each(|_| _ = client(&clients, "192.0.2.77", &[("X-Forwarded-For", b"198.51.100.7")]));
    assert_eq!(logs.with("--trusted-proxy 192.0.2.77").len(), 1);
}

#[test]
fn a_port_is_cut_from_an_ipv6_address_without_brackets() {
    for (header, value, expected) in [
        ("X-Forwarded-For", "2001:db8:1:2:3:4:5:6:50001", "2001:db8:1:2:3:4:5:6/128"),
        ("X-Forwarded-For", "2001:db8:aaaa:2:3:4:5:6:443", "2001:db8:aaaa:2:3:4:5:6/128"),
        ("X-Forwarded-For", "2001:db8::6:50001", "2001:db8::6/128"),
        ("X-Forwarded-For", "2001:db8::6:443", "2001:db8::6:443/128"),
        ("CloudFront-Viewer-Address", "2001:db8:1:2:3:4:5:6:50001", "2001:db8:1:2:3:4:5:6/128"),
        ("CloudFront-Viewer-Address", "2001:db8::6:443", "2001:db8::6/128"),
        ("CloudFront-Viewer-Address", "198.51.100.7:443", "198.51.100.7"),
    ] {
        let clients = behind_proxies().header(header).ipv6_prefix(128);
        assert_eq!(client(&clients, "10.0.0.1", &[(header, value.as_bytes())]), expected);
    }
}

#[test]
fn a_trusted_proxy_that_names_no_client_is_logged_once() {
    let logs = Logs::capture();
    let clients = behind_proxies();
    for _ in 0..3 {
        client(&clients, "10.0.0.76", &[]);
        client(&clients, "10.0.0.77", &[("X-Forwarded-For", b"hunter2")]);
        client(&clients, "10.0.0.78", &[("X-Real-IP", b"198.51.100.7")]);
    }
    assert_eq!(logs.with("10.0.0.76").len(), 0, "a health check names no client either");
    assert_eq!(logs.with("x-forwarded-for header from 10.0.0.77").len(), 1);
    assert_eq!(logs.with("10.0.0.78 sent x-real-ip but no x-forwarded-for").len(), 1);
    assert_eq!(logs.with("hunter2").len(), 0);
}

#[test]
fn ranges_of_proxies_may_overlap_in_any_order() {
    let mut ranges = ["10.1.0.0/16", "10.0.0.0/8", "10.0.0.0/24", "10.1.2.3", "::/1", "192.0.2.9"];
    for _ in 0..ranges.len() {
        ranges.rotate_left(1);
        let clients =
            ranges.iter().fold(Clients::new(), |all, one| all.trust(one.parse().unwrap()));
        let is_trusted = |address: &str| clients.is_trusted(address.parse().unwrap());
        let within = ["10.0.0.0", "10.1.2.4", "10.255.255.255", "::ffff:10.2.0.0", "2001:db8::1"];
        assert_eq!(within.map(is_trusted), [true; 5]);
        assert_eq!(
            ["9.255.255.255", "11.0.0.0", "192.0.2.10", "fd00::1"].map(is_trusted),
            [false; 4]
        );
    }
}
