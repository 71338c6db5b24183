//! Upstreams at a Unix socket, and in HTTP/2 with a real gRPC service.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use envoy_types::pb::envoy::service::discovery::v3::aggregated_discovery_service_client::AggregatedDiscoveryServiceClient;
use envoy_types::pb::envoy::service::discovery::v3::aggregated_discovery_service_server::{
    AggregatedDiscoveryService, AggregatedDiscoveryServiceServer,
};
use envoy_types::pb::envoy::service::discovery::v3::{
    DeltaDiscoveryRequest, DeltaDiscoveryResponse, DiscoveryRequest, DiscoveryResponse,
};
use futures_util::future::join_all;
use futures_util::{Stream, StreamExt, stream};
use testkit::{assert_contains, eventually, free_port, post};
use tokio::runtime::Runtime;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tonic::transport::Channel;
use tonic::transport::server::{Router, TcpIncoming};
use tonic::{Code, Request, Response, Status, Streaming};
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_client::HealthClient;

use crate::application::Application;
use crate::command::*;
use crate::envoy::channel;

/// A service that streams both ways. It sends each nonce back, and fails on `fail`.
#[derive(Clone, Default)]
struct Echo {
    open: Arc<AtomicUsize>,
}

struct Open(Arc<AtomicUsize>);

impl Drop for Open {
    fn drop(&mut self) {
        self.0.fetch_sub(1, SeqCst);
    }
}

type Answers<T> = Pin<Box<dyn Stream<Item = Result<T, Status>> + Send>>;

#[tonic::async_trait]
impl AggregatedDiscoveryService for Echo {
    type StreamAggregatedResourcesStream = Answers<DiscoveryResponse>;
    type DeltaAggregatedResourcesStream = Answers<DeltaDiscoveryResponse>;

    async fn stream_aggregated_resources(
        &self,
        request: Request<Streaming<DiscoveryRequest>>,
    ) -> Result<Response<Answers<DiscoveryResponse>>, Status> {
        self.open.fetch_add(1, SeqCst);
        let open = Open(self.open.clone());
        let client = request.metadata().get("x-forwarded-for").unwrap().clone();
        let responses = request.into_inner().map(move |request| {
            let _open = &open;
            match request?.response_nonce {
                nonce if nonce == "fail" => {
                    let mut status = Status::aborted("as you wish");
                    status.metadata_mut().insert("x-cost", "7".parse().unwrap());
                    Err(status)
                }
                nonce => Ok(DiscoveryResponse { nonce, ..DiscoveryResponse::default() }),
            }
        });
        let mut response = Response::new(responses.boxed());
        response.metadata_mut().insert("x-client", client);
        Ok(response)
    }

    async fn delta_aggregated_resources(
        &self,
        _: Request<Streaming<DeltaDiscoveryRequest>>,
    ) -> Result<Response<Answers<DeltaDiscoveryResponse>>, Status> {
        std::future::pending().await
    }
}

impl Echo {
    fn router(&self) -> Router {
        let (_, health) = tonic_health::server::health_reporter();
        let mut server = tonic::transport::Server::builder().max_concurrent_streams(2);
        server.add_service(health).add_service(AggregatedDiscoveryServiceServer::new(self.clone()))
    }
}

struct Site {
    server: Server,
    echo: Echo,
    channel: Channel,
    runtime: Runtime,
}

impl Site {
    fn start(rule: &str, flags: &str) -> Self {
        let runtime = Runtime::new().unwrap();
        let echo = Echo::default();
        let port = free_port();
        let incoming = runtime.block_on(async { TcpIncoming::bind(([127, 0, 0, 1], port).into()) });
        runtime.spawn(echo.router().serve_with_incoming(incoming.unwrap()));
        let flags = format!("--upstream h2c://127.0.0.1:{port} {flags}");
        let server = Server::with_rules(&format!("[[rule]]\nname = 'api'\n{rule}"), &flags);
        Self { channel: runtime.block_on(channel(server.port)), server, echo, runtime }
    }

    async fn open(&self) -> Result<Call, Status> {
        let (sender, mut nonces) = unbounded_channel();
        let requests = stream::poll_fn(move |cx| nonces.poll_recv(cx)).map(|response_nonce| {
            DiscoveryRequest { response_nonce, ..DiscoveryRequest::default() }
        });
        let mut client = AggregatedDiscoveryServiceClient::new(self.channel.clone());
        let response = client.stream_aggregated_resources(requests).await?;
        assert_eq!(response.metadata().get("x-client").unwrap(), "127.0.0.1");
        Ok(Call { sender, responses: response.into_inner() })
    }

    fn health(&self, service: &str) -> Result<(), Status> {
        let mut client = HealthClient::new(self.channel.clone());
        self.runtime
            .block_on(client.check(HealthCheckRequest { service: service.into() }))
            .map(drop)
    }
}

struct Call {
    sender: UnboundedSender<String>,
    responses: Streaming<DiscoveryResponse>,
}

impl Call {
    async fn echo(&mut self, nonce: &str) -> Result<String, Status> {
        self.sender.send(nonce.into()).unwrap();
        Ok(self.responses.message().await?.unwrap().nonce)
    }
}

#[test]
fn calls_keep_their_statuses_and_a_refusal_is_a_grpc_status() {
    let site = Site::start("limit = '2/1h'", "--access-log stdout");
    site.health("").unwrap();
    assert_eq!(site.health("missing").unwrap_err().code(), Code::NotFound);
    let refusal = site.health("").unwrap_err();
    assert_eq!(
        (refusal.code(), refusal.message()),
        (Code::ResourceExhausted, "rate limit exceeded")
    );
    let field = |name| refusal.metadata().get(name).unwrap().to_str().unwrap();
    assert_eq!(field("grpc-retry-pushback-ms"), format!("{}000", field("retry-after")));
    site.server.process.await_output(r#""status":429"#);
    assert_eq!(site.server.get("/").header("Content-Type", "application/grpc").status(), 429);
}

#[test]
fn streams_flow_both_ways_side_by_side_and_end_with_their_trailers() {
    let site = Site::start("limit = '1000/1h'\ncost = { from = 'header:x-cost' }", "");
    site.runtime.block_on(async {
        // More than the upstream takes on one connection.
        let mut calls = join_all((0..10).map(|_| async { site.open().await.unwrap() })).await;
        for nonce in ["one".into(), "x".repeat(3 << 20), "two".into()] {
            for call in &mut calls {
                assert!(call.echo(&nonce).await.unwrap() == nonce);
            }
        }
        let failure = calls[0].echo("fail").await.unwrap_err();
        assert_eq!((failure.code(), failure.message()), (Code::Aborted, "as you wish"));
        assert_eq!(failure.metadata().get("x-cost").unwrap(), "7");

        let Call { sender, mut responses } = calls.pop().unwrap();
        drop(sender);
        assert_eq!(responses.message().await.unwrap(), None);
        assert_eq!(responses.trailers().await.unwrap().unwrap().get("grpc-status").unwrap(), "0");
    });
    eventually("the calls that were dropped end", || site.echo.open.load(SeqCst) == 0);
    assert_eq!(site.server.used("api", "127.0.0.1"), 9 + 7);
}

#[test]
fn a_stream_holds_its_slot_until_its_client_leaves() {
    let site = Site::start("limit = '1 at once'", "");
    let call = site.runtime.block_on(site.open()).unwrap();
    assert_eq!(site.health("").unwrap_err().code(), Code::ResourceExhausted);
    drop(call);
    eventually("the slot is free", || site.health("").is_ok());
}

#[test]
fn an_upstream_that_is_silent_or_gone_is_unavailable() {
    let site = Site::start("limit = '9/1h'", "--upstream-timeout 300ms");
    let mut client = AggregatedDiscoveryServiceClient::new(site.channel.clone());
    let silent =
        site.runtime.block_on(client.delta_aggregated_resources(stream::empty())).unwrap_err();
    assert_eq!(silent.code(), Code::Unavailable);
    assert_contains!(silent.message(), "did not respond in time");

    let Site { server, runtime, .. } = site;
    drop(runtime);
    assert_eq!(server.get("/").status(), 502);
}

#[test]
fn a_client_in_http1_reaches_an_upstream_in_http2() {
    // A second instance serves as the HTTP/2 upstream, and forwards the request.
    let inner = Server::start(&format!("--limit 99/1h {}", Application::start().flag()));
    let upstream = format!("--upstream h2c://127.0.0.1:{}", inner.port);
    let server = Server::start(&format!("--limit 99/1h {upstream}"));
    let upload =
        post(server.port, "/a?b", "text/plain", "x".repeat(3 << 20)).host("shop.example:81");
    for _ in 0..3 {
        let report = upload.send().json();
        assert_eq!([&report["target"], &report["headers"]["host"]], ["/a?b", "shop.example:81"]);
        assert_eq!(report["received"], 3 << 20);
        assert_eq!(report["headers"]["via"], "1.1 weirgate\n2 weirgate");
    }
    let mut waiting = testkit::Request::new(server.port, "PUT", "/")
        .header("Expect", "100-continue")
        .header("Content-Length", "1")
        .open();
    assert_eq!(testkit::Response::read_head(&mut waiting).status, 100);
    assert_eq!(server.get("/").host("a b").status(), 400);
    assert_eq!(
        server.get("/").header("Upgrade", "websocket").header("Connection", "upgrade").status(),
        501
    );
    let run = check(
        "[[rule]]\nname = 'a'\nlimit = '1/1s'",
        &[],
        &["--connect", &upstream.replace(' ', "=")],
    );
    assert_contains!(run.out, "HEAD /      200 OK");
}

#[test]
fn nginx_is_reached_at_its_socket_beside_the_rules_file() {
    let rules = "upstream = 'unix:App.sock'\n[[rule]]\nname = 'api'\nlimit = '3/1h'";
    let home = folder(&[("rules.toml", rules.as_bytes())]);
    let path = |name| home.path().join(name).display().to_string();
    let server =
        Server::run(weirgate(&format!("serve --config {}", path("rules.toml"))), folder(&[]));
    assert_eq!(server.get("/").status(), 502);

    let settings = format!(
        "events {{}}\nhttp {{ server {{ listen unix:{}; return 200 '$host $connection_requests'; }} }}",
        path("App.sock")
    );
    std::fs::write(path("nginx.conf"), crate::nginx::unprivileged(&settings)).unwrap();
    let _nginx = testkit::Process::spawn(crate::nginx::command().current_dir(home.path()));
    eventually("nginx listens", || {
        std::os::unix::net::UnixStream::connect(path("App.sock")).is_ok()
    });
    assert_eq!(server.get("/").host("shop.example").send().body, "shop.example 1");
    assert_eq!(server.get("/").statuses(), [200, 429]);
    let words =
        format!("check {} --connect --upstream unix://{}", path("rules.toml"), path("App.sock"));
    assert_contains!(finish(&mut weirgate(&words)).out, "200 OK");
}

#[test]
fn grpc_is_reached_at_a_socket() {
    let runtime = Runtime::new().unwrap();
    let server = Server::start("--limit 9/1h --upstream h2c+unix:grpc.sock");
    runtime.block_on(async {
        let listener =
            tokio::net::UnixListener::bind(server.folder.path().join("grpc.sock")).unwrap();
        let incoming = stream::poll_fn(move |cx| {
            listener.poll_accept(cx).map_ok(|(stream, _)| stream).map(Some)
        });
        tokio::spawn(Echo::default().router().serve_with_incoming(incoming));
        HealthClient::new(channel(server.port).await)
            .check(HealthCheckRequest::default())
            .await
            .unwrap();
    });
}

#[test]
fn a_call_that_the_proxy_itself_rejects_gets_a_grpc_status() {
    // The upstream accepts the connection and never responds, and the client sends no message.
    let upstream = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let flags = format!("--upstream h2c://{}", upstream.local_addr().unwrap());
    let server = Server::start(&format!("--limit 9/1h --upstream-timeout 200ms {flags}"));
    let status = Runtime::new().unwrap().block_on(async {
        let mut client = AggregatedDiscoveryServiceClient::new(channel(server.port).await);
        client.stream_aggregated_resources(stream::pending()).await.unwrap_err()
    });
    assert_contains!(status.message(), "the body did not arrive in time");
    assert_eq!(server.metric(r#"requests_total{class="4xx"}"#), 1.0);
}

#[test]
fn an_https_upstream_gets_its_own_name_unless_another_is_set() {
    let certificates = testkit::Certificates::generate();
    let own = format!("localhost:{}", Application::with_tls(&certificates).port);
    let https = format!("--upstream https://{own} --upstream-ca {}", certificates.ca.display());
    let http = Application::start().flag();
    for (flags, host) in [
        (https.clone(), &*own),
        (format!("{https} --upstream-host client"), "shop.example"),
        (format!("{https} --upstream-host api.example"), "api.example"),
        (http.clone(), "shop.example"),
        (format!("{http} --upstream-host localhost:11434"), "localhost:11434"),
    ] {
        let server = Server::start(&format!("--limit 9/1h {flags}"));
        let headers = server.get("/").host("shop.example").send().json()["headers"].take();
        assert_eq!([&headers["host"], &headers["x-forwarded-host"]], [host, "shop.example"]);
    }
    let run =
        finish(&mut weirgate(&format!("serve --limit 9/1h {http} --upstream-host https://a/b")));
    assert_contains!(run.err, "write client, or a name");
}

#[test]
fn an_absolute_url_without_a_path_is_forwarded_with_one() {
    let server = Server::start(&format!("--limit 9/1h {}", Application::start().flag()));
    let report = server.get("http://b.test?a=1").send().json();
    assert_eq!([&report["target"], &report["headers"]["host"]], ["/?a=1", "b.test"]);
}
