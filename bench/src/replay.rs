//! `weirgate replay`: its speed in each kind of format, and its memory.

use std::cell::LazyCell;
use std::io::{BufWriter, Write};
use std::net::Ipv4Addr;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use tempfile::NamedTempFile;
use testkit::Process;

use crate::machine::{megabytes, weirgate};
use crate::report::{Better, Report, in_turn};

const LINES: u32 = 1_000_000;
const SPEED: Better = Better::Higher("M lines/s");
const MEMORY: Better = Better::Lower("MiB");
const LIMIT: &[&str] = &["--limit", "30/1m"];
const ONE_LIMIT: &[&str] = &["--limit", "30/1m", "--no-other-limits"];
const NO_LIMIT: &[&str] = &[];

/// In each template, the words in capitals stand for a request's values.
const COMBINED: &str =
    r#"CLIENT - - [LOCAL] "GET PATH?QUERY HTTP/1.1" 200 5120 "https://example.com/" "AGENT""#;
const FORMATS: [(&str, &str); 9] = [
    (
        "Combined in syslog",
        r#"<190>1 ISO web1 nginx - - - CLIENT - - [LOCAL] "GET PATH?QUERY HTTP/1.1" 200 5120 "https://example.com/" "AGENT""#,
    ),
    (
        "Combined in Docker's JSON",
        r#"{"log":"CLIENT - - [LOCAL] \"GET PATH?QUERY HTTP/1.1\" 200 5120 \"https://example.com/\" \"AGENT\"\n","stream":"stdout","time":"ISO"}"#,
    ),
    (
        "nginx's JSON",
        r#"{"time_iso8601":"ISO","remote_addr":"CLIENT","request":"GET PATH?QUERY HTTP/1.1","status":"200","body_bytes_sent":"5120","request_time":"0.004","http_referer":"https://example.com/","http_user_agent":"AGENT"}"#,
    ),
    (
        "Caddy's JSON",
        r#"{"level":"info","ts":UNIX.2411,"logger":"http.log.access","msg":"handled request","request":{"remote_ip":"CLIENT","remote_port":"41342","client_ip":"CLIENT","proto":"HTTP/2.0","method":"GET","host":"example.com","uri":"PATH?QUERY","headers":{"User-Agent":["AGENT"],"Accept":["*/*"],"Accept-Encoding":["gzip, br"],"Referer":["https://example.com/"]},"tls":{"resumed":false,"version":772,"cipher_suite":4865,"proto":"h2","server_name":"example.com"}},"bytes_read":0,"user_id":"","duration":0.000929675,"size":5120,"status":200,"resp_headers":{"Server":["Caddy"],"Content-Type":["text/html; charset=utf-8"]}}"#,
    ),
    (
        "Cloudflare's JSON",
        r#"{"ClientIP":"CLIENT","ClientRequestHost":"example.com","ClientRequestMethod":"GET","ClientRequestURI":"PATH?QUERY","ClientRequestUserAgent":"AGENT","EdgeEndTimestamp":"ISO","EdgeResponseBytes":5120,"EdgeResponseStatus":200,"EdgeStartTimestamp":"ISO","RayID":"8c1d2e3f4a5b6c7d"}"#,
    ),
    (
        "AWS ALB",
        r#"https ISO app/web/50dc6c495c0c9188 CLIENT:41342 10.0.0.1:80 0.001 0.004 0.000 200 200 340 5120 "GET https://example.com:443PATH?QUERY HTTP/1.1" "AGENT" ECDHE-RSA-AES128-GCM-SHA256 TLSv1.2 arn:aws:elasticloadbalancing:us-east-2:1:targetgroup/web/73e2d6bc24d8a067 "Root=1-58337281-1d84f3d73c47ec4e58577259" "example.com" "arn:aws:acm:us-east-2:1:certificate/1" 1 ISO "forward" "-" "-" "10.0.0.1:80" "200" "-" "-" TID_1"#,
    ),
    (
        "CloudFront",
        "DAY\tCLOCK\tFRA6-C1\t5120\tCLIENT\tGET\td1.cloudfront.net\tPATH\t200\thttps://example.com/\tMozilla/5.0%20(X11;%20Linux%20x86_64;%20rv:140.0)%20Gecko/20100101%20Firefox/140.0\tQUERY\t-\tHit\tSOX4xwn4XV6Q4rgb7XiVGOHms\texample.com\thttps\t340\t0.004\t-\tTLSv1.3\tTLS_AES_128_GCM_SHA256\tHit\tHTTP/2.0",
    ),
    (
        "Istio",
        r#"[ISO] "GET PATH?QUERY HTTP/1.1" 200 - via_upstream - "-" 0 5120 4 3 "-" "AGENT" "84961386-6d84-929d-98bd-c5aee93b5c88" "example.com" "10.0.0.5:80" inbound|80|| 127.0.0.6:41854 10.0.0.5:80 CLIENT:41342 - default"#,
    ),
    (
        "HAProxy",
        r#"CLIENT:41342 [LOCAL] web~ app/one 0/0/1/3/4 200 5120 - - ---- 1/1/1/1/0 0/0 "GET PATH?QUERY HTTP/1.1""#,
    ),
];

pub fn measure(report: &mut Report) {
    let binary = weirgate();
    let replay = |log: &Log, flags| log.replay(&binary, flags);
    let combined = Log::new(COMBINED, LINES, few_are_busy);

    let name = "replay with the other limits, against one limit";
    if report.wants(name) {
        let [speed, _] = in_turn(5, || replay(&combined, LIMIT), || replay(&combined, ONE_LIMIT));
        report.add(name, SPEED, speed, 0.5);
    }
    for (format, template) in FORMATS {
        let name = format!("replay of {format}, against Combined");
        if report.wants(&name) {
            let log = Log::new(template, LINES, few_are_busy);
            let [speed, _] = in_turn(3, || replay(&log, LIMIT), || replay(&combined, LIMIT));
            report.add(name, SPEED, speed, 0.5);
        }
    }
    let name = "replay with no limit, against with one";
    if report.wants(name) {
        let [speed, _] = in_turn(7, || replay(&combined, NO_LIMIT), || replay(&combined, LIMIT));
        report.add(name, SPEED, speed, 0.5);
    }
    let (long, crowded) = (
        LazyCell::new(|| Log::new(COMBINED, 10 * LINES, few_are_busy)),
        LazyCell::new(|| Log::new(COMBINED, 3 * LINES, |line, _| line)),
    );
    for (kind, flags) in [("a limit", LIMIT), ("no limit", NO_LIMIT)] {
        let name = format!("replay with {kind} at 10 million lines, against 1 million");
        if report.wants(&name) {
            let [speed, memory] = in_turn(3, || replay(&long, flags), || replay(&combined, flags));
            report.add(&name, SPEED, speed, 0.8);
            report.add(format!("{name}, memory"), MEMORY, memory, None);
        }
        let name = format!("replay with {kind} at 3 million clients, against 512 MiB");
        if report.wants(&name) {
            let [_, memory] = replay(&crowded, flags);
            report.add(name, MEMORY, [memory, 512.0], 1.0);
        }
    }
}

/// The log has 10,000 clients.
fn few_are_busy(_line: u32, random: &mut fastrand::Rng) -> u32 {
    (random.f64().powi(4) * 10_000.0) as u32
}

struct Log {
    file: NamedTempFile,
    lines: u32,
}

impl Log {
    /// The log has 100 lines a second, which are up to 3 s out of order.
    fn new(template: &str, lines: u32, client: fn(u32, &mut fastrand::Rng) -> u32) -> Self {
        let agent = "Mozilla/5.0 (X11; Linux x86_64; rv:140.0) Gecko/20100101 Firefox/140.0";
        let template = template.replace("AGENT", agent);
        let mut file = BufWriter::new(NamedTempFile::new().unwrap());
        let mut random = fastrand::Rng::with_seed(1);
        for line in 0..lines {
            let client = Ipv4Addr::from(0x0a00_0000 + client(line, &mut random));
            let second = 1_772_712_000 + i64::from(line / 100) - random.i64(0..3);
            let time = Timestamp::from_second(second).unwrap();
            let values = [
                ("CLIENT", client.to_string()),
                ("PATH", format!("/products/{}", random.u32(..5000))),
                ("QUERY", format!("page={}", random.u32(..9))),
                ("LOCAL", time.strftime("%d/%b/%Y:%H:%M:%S +0000").to_string()),
                ("ISO", time.to_string()),
                ("UNIX", second.to_string()),
                ("DAY", time.strftime("%F").to_string()),
                ("CLOCK", time.strftime("%T").to_string()),
            ];
            let fill = |text: String, (name, value): &(&str, String)| text.replace(name, value);
            writeln!(file, "{}", values.iter().fold(template.clone(), fill)).unwrap();
        }
        Self { file: file.into_inner().unwrap(), lines }
    }

    /// Returns its speed, and its highest memory.
    fn replay(&self, binary: &Path, flags: &[&str]) -> [f64; 2] {
        let mut command = Command::new(binary);
        command.args(["replay", "--json"]).args(flags).arg(self.file.path());
        let start = Instant::now();
        let mut peak = 0.0;
        let mut process = Process::spawn(&mut command);
        while process.is_running() {
            peak = megabytes(process.id(), "VmHWM").unwrap_or(peak);
            std::thread::sleep(Duration::from_millis(5));
        }
        let speed = f64::from(self.lines) / start.elapsed().as_secs_f64() / 1e6;
        let report: serde_json::Value = serde_json::from_str(&process.output()).unwrap();
        assert_eq!([&report["requests"], &report["without_path"]], [self.lines, 0]);
        [speed, peak]
    }
}
