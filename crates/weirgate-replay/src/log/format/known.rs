//! The text formats that need no `--format`, and the wrappers that other programs put around them.

use std::sync::LazyLock;

use super::escapes::Escapes;
use super::layout::{Choice, Layout};
use super::template::Template;

/// The formats that are tried first. Each is strict enough to match no other format's lines.
pub static FORMATS: LazyLock<Vec<Layout>> = LazyLock::new(|| {
    vec![
        combined(),
        caddy_console(),
        nginx_proxy_manager(),
        haproxy(),
        envoy(),
        load_balancer(),
        s3(),
        cloudfront(),
        iis(),
    ]
});

/// Combined with extra fields. It is tried last, since a line inside a wrapper would match it too.
pub static COMBINED_WITH_EXTRAS: LazyLock<Layout> = LazyLock::new(combined_with_extras);

/// The prefixes of the metadata lines in `journalctl -o export`.
pub const JOURNAL_FIELDS: [&str; 5] = ["_", "PRIORITY=", "SYSLOG_", "CONTAINER_", "IMAGE_NAME="];

/// HAProxy's line for a connection that carried no request.
pub static CONNECTION: LazyLock<Layout> = LazyLock::new(|| {
    Layout::new("HAProxy", Escapes::None).then([choice("$remote_addr:$remote_port [$start_time] ")])
});

/// Each wrapper captures a `$message`. The least specific one is last.
pub static WRAPPERS: LazyLock<Vec<Layout>> = LazyLock::new(|| {
    let wrapper = |name| Layout::new(name, Escapes::None);
    let syslog = wrapper("syslog or the journal")
        .then([choice("<$number>"), choice("")])
        .then([
            choice("$time_iso8601 "),
            choice("$_ $spaces$number $number:$number:$_ "),
            // journalctl -o short-full
            choice("$_ $time_iso8601 $_ "),
        ])
        .then([choice("$_: $message"), choice("$_ $_: $message"), choice("$_ $_] $message")]);
    vec![
        wrapper("syslog")
            .then([choice("<$number>1 $_ $_ $_ $_ $_ ")])
            .then([choice("- $message"), choice("[$any] $message")]),
        wrapper("Kubernetes' log file").then([
            choice("$time_iso8601 stdout $_ $message"),
            choice("$time_iso8601 stderr $_ $message"),
        ]),
        syslog,
        // On a terminal, the name is in colour.
        wrapper("Compose's prefix")
            .then([choice("$_ $spaces|$spaces")])
            .then([choice("\x1b[0m$message"), choice("$message")]),
        wrapper("kubectl's prefix").then([choice("[pod/$_] $message")]),
        wrapper("the journal's export").then([choice("MESSAGE=$message")]),
        wrapper("a timestamp").then([choice("$time_iso8601 $message")]),
    ]
});

const CLIENT_GUESSED: &str =
    "had unknown fields before the time, so which is the client is a guess; give --format";
const STATUS_GUESSED: &str = "had more after the request than Combined has, so which are the \
    status and the size is a guess; give --format";
const NO_STATUS: &str = "had no status where Combined has it; give --format";
const NO_REQUEST: &str = "had no request line, so they matched no rule on a path; give --format";
pub const LOCAL_TIME: &str =
    "had a time without a zone, which was taken as UTC; calendar quotas may be off by some hours";
const ONLY_FORWARDED: &str = "had the client only in X-Forwarded-For, whose last address is the \
    peer only if Envoy has use_remote_address";

fn choice(template: &str) -> Choice {
    Choice::new(Template::new(template).expect("the known formats are valid"))
}

fn combined() -> Layout {
    // A client chooses its user name, but cannot put a bare quote in it.
    let start = Layout::new("Common", Escapes::Backslash).then([
        choice(r#"$remote_addr - - [$time_local] ""#),
        choice(r#"$remote_addr - $forwarded [$time_local] ""#),
        choice(r#"$remote_addr - $remote_user [$time_local] ""#),
        choice(r#"$forwarded_one $remote_addr - $_ [$time_local] ""#),
        choice(r#"$server_name $remote_addr - $_ [$time_local] ""#),
        choice(r#"$remote_host - $_ [$time_local] ""#),
    ]);
    rest_of_combined(start)
}

fn combined_with_extras() -> Layout {
    let start = Layout::new("Common", Escapes::Backslash).then([
        // Traefik has all of X-Forwarded-For as the client.
        choice(r#"$forwarded,$spaces$remote_addr - $any [$time_local] ""#),
        choice(r#"$remote_addr $_ $_ [$time_local] ""#),
        choice(r#"$server_name $remote_addr - $any [$time_local] ""#),
        choice(r#"$remote_addr - $any [$time_local] $any""#),
        choice(r#"$any $remote_addr - $any [$time_local]$any""#).with_caveat(CLIENT_GUESSED),
        choice(r#"$remote_addr $any[$time_local]$any""#).with_caveat(CLIENT_GUESSED),
        choice(r#"$any $remote_addr $any[$time_local]$any""#).with_caveat(CLIENT_GUESSED),
        choice(r#"$remote_host - $any [$time_local]$any""#),
        choice(r#"$any $remote_host - $any [$time_local]$any""#),
        choice(r#"$remote_host $_ $_ [$time_local]$any""#),
        choice("$remote_addr $any[$time_local]$any"),
    ]);
    rest_of_combined(start)
}

/// Adds the parts of Combined from the first quote on.
fn rest_of_combined(start: Layout) -> Layout {
    start
        .then([
            choice(r#"$request" $status $body_bytes_sent"#),
            choice(r#"$server_name" "$request" $status $body_bytes_sent"#),
            choice(r#"$request" $status$end"#),
            choice(r#"$request_line""#).with_caveat(NO_STATUS),
            choice(r#"$any"$other "$request_line" $status $body_bytes_sent"#),
            choice(r#"$any"$other "$request_line""#).with_caveat(NO_STATUS),
            choice("$any").with_caveat(NO_REQUEST),
        ])
        .then([
            choice(r#" "$http_referer" "$http_user_agent""#).named("Combined"),
            choice("$end"),
            choice(r#" "$any""#),
            choice(r#"$any "$http_referer" "$http_user_agent""#).with_caveat(STATUS_GUESSED),
            choice("").with_caveat(STATUS_GUESSED),
        ])
        // The sample format in nginx.conf has this next.
        .then([
            choice("$end"),
            choice(r#" "$forwarded""#),
            choice(r#"$any "$forwarded""#),
            choice(""),
        ])
}

fn caddy_console() -> Layout {
    // rsyslog writes #011 for a tab.
    Layout::new("Caddy's console form", Escapes::None).then([
        choice("$ts\t$any\thandled request\t$json"),
        choice("$ts\t$any\tNOP\t$json"),
        choice("$ts#011$any#011handled request#011$json"),
    ])
}

fn nginx_proxy_manager() -> Layout {
    let request = r#"$status - $request_method $_ $host "$request_uri" [Client $remote_addr] [Length $body_bytes_sent] "#;
    Layout::new("Nginx Proxy Manager", Escapes::Backslash)
        .then([
            choice(&format!("[$time_local] $_ $upstream_status {request}")),
            choice(&format!("[$time_local] {request}")),
        ])
        .then([choice(r#"$any] "$http_user_agent" "$http_referer""#), choice("")])
}

fn haproxy() -> Layout {
    let start =
        "$remote_addr:$remote_port [$start_time] $_ $_ $_ $status $bytes_sent $_ $_ $_ $_ $_ ";
    // Captured headers stand in braces, and a long line is cut off.
    Layout::new("HAProxy", Escapes::None).then([choice(start).with_caveat(LOCAL_TIME)]).then([
        choice(r#""$request""#),
        choice(r#"{$any} "$request""#),
        choice(r#""$request"#),
        choice(r#"{$any} "$request"#),
    ])
}

fn envoy() -> Layout {
    let rest = r#"$number $body_bytes_sent $_ $_ "$http_x_forwarded_for" "$http_user_agent" "$any" "$host" "$any""#;
    Layout::new("Envoy", Escapes::None)
        .then([choice(r#"[$start_time] "$request" $status $_ "#)])
        .then([
            choice(rest).with_caveat(ONLY_FORWARDED),
            choice(&format!(r#"$any "$other" {rest} $_ $_ $_ $remote_addr"#)).named("Istio"),
        ])
}

/// `$start_time` is ALB's `request_creation_time`.
fn load_balancer() -> Layout {
    let entry = r#"$time_iso8601 $_ $remote_addr:$remote_port $_ $_ $_ $_ $status $_ $_ $bytes_sent "$request""#;
    Layout::new("AWS ALB", Escapes::Backslash)
        .then([choice(&format!("$_ {entry}")), choice(entry).named("AWS Classic Load Balancer")])
        .then([choice(r#" "$http_user_agent""#), choice("")])
        .then([choice(r#" $_ $_ $_ "$any" "$any" "$any" $_ $start_time"#), choice("")])
}

fn s3() -> Layout {
    Layout::new("AWS S3", Escapes::None)
        .then([choice(r#"$_ $_ [$start_time] $remote_addr $_ $_ $_ $_ "$request" $status $_ $body_bytes_sent"#)])
        .then([choice(r#" $_ $_ $_ "$http_referer" "$http_user_agent""#), choice("")])
        .then([choice(" $_ $_ $_ $_ $_ $host"), choice("")])
}

/// CloudFront's default fields, for a log that has lost its `#Fields` line, such as through `grep`.
fn cloudfront() -> Layout {
    let entry = "$time_local $_ $bytes_sent $remote_addr $request_method $server_name $uri $status \
        $http_referer $http_user_agent $args $http_cookie $_ $_ $host $_ $_ ${time-taken} \
        $http_x_forwarded_for ";
    Layout::new("CloudFront", Escapes::Percent).then([choice(&entry.replace(' ', "\t"))])
}

/// IIS's default W3C fields without the `#Fields` line, and IIS's native format.
fn iis() -> Layout {
    let w3c = "$time_local $_ $request_method ${uri:word} ${args:word} $number $_ $remote_addr $http_user_agent \
        $http_referer $status $number $number ${time-taken}$end";
    let own = |year| {
        let entry = format!(
            "$remote_addr, $any, ${{time_local:%m/%d/{year}, %H:%M:%S}}, $_, $_, $_, ${{time-taken}}, \
             $_, $bytes_sent, $status, $_, $request_method, $uri, $args,"
        );
        choice(&entry).with_caveat(LOCAL_TIME)
    };
    Layout::new("IIS", Escapes::Plus).then([choice(w3c), own("%y"), own("%Y")])
}
