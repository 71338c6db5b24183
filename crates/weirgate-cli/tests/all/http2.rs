//! Clients that speak HTTP/2.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::client::conn::http2::{Builder, SendRequest};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use testkit::{TIMEOUT, get};
use tokio::net::TcpSocket;
use tokio::task::JoinHandle;
use tokio::time::timeout;

use crate::application::Application;
use crate::command::*;
use crate::connections::allow_many_sockets;

/// An HTTP/2 client that pings continuously.
pub struct Client {
    sender: SendRequest<Full<Bytes>>,
    connection: JoinHandle<hyper::Result<()>>,
}

impl Client {
    /// With a `window` of 0, the server cannot send any body data.
    pub async fn connect(port: u16, from: [u8; 4], window: u32) -> Self {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind(SocketAddr::new(IpAddr::from(from), 0)).unwrap();
        let stream = socket.connect(([127, 0, 0, 1], port).into()).await.unwrap();
        let (sender, connection) = Builder::new(TokioExecutor::new())
            .timer(TokioTimer::new())
            .initial_stream_window_size(window)
            .keep_alive_interval(Duration::from_millis(100))
            .keep_alive_timeout(TIMEOUT)
            .keep_alive_while_idle(true)
            .handshake(TokioIo::new(stream))
            .await
            .unwrap();
        Self { sender, connection: tokio::spawn(connection) }
    }

    pub async fn send(&self, request: http::request::Builder, body: usize) -> Response<Incoming> {
        let request = request.body(Full::new(vec![0; body].into())).unwrap();
        timeout(TIMEOUT, self.sender.clone().send_request(request)).await.unwrap().unwrap()
    }

    pub async fn download(&self, size: usize) -> Response<Incoming> {
        self.send(Request::get("http://example.com/").header("x-size", size), 0).await
    }

    pub async fn downloads(&self, times: usize, size: usize) -> Vec<Response<Incoming>> {
        join_all((0..times).map(|_| self.download(size))).await
    }
}

const HOME: [u8; 4] = [127, 0, 0, 1];
const WIDE: u32 = 1 << 20;

/// `None` if the stream is reset.
async fn size_of(response: Response<Incoming>) -> Option<usize> {
    let body = timeout(TIMEOUT, response.collect()).await.expect("the stream ends");
    Some(body.ok()?.to_bytes().len())
}

fn count(responses: &[Response<Incoming>], status: u16) -> usize {
    responses.iter().filter(|response| response.status() == status).count()
}

#[tokio::test]
async fn stalled_streams_end_and_others_are_served_meanwhile() {
    allow_many_sockets();
    let application = Application::start();
    let flags = format!("--limit 99999/1h --workers 2 --idle-timeout 15s {}", application.flag());
    let server = Server::run(with_fd_limit(4096, &flags), folder(&[]));
    let mut stalled = Vec::new();
    let mut clients = Vec::new();
    for _ in 0..42 {
        let client = Client::connect(server.port, HOME, 0).await;
        stalled.extend(client.downloads(100, 20_000).await);
        clients.push(client);
    }
    assert!(count(&stalled, 200) > 1500);
    assert_eq!(count(&stalled, 200) + count(&stalled, 503), 4200);

    assert_eq!(server.get("/").statuses(), [200; 5], "even from the same address");
    assert_eq!(get(server.admin, "/healthz").status(), 200);
    let other = Client::connect(server.port, [127, 0, 0, 2], WIDE).await;
    assert_eq!(count(&other.downloads(50, 100_000).await, 200), 50);

    for response in stalled {
        assert_eq!(size_of(response).await, None);
    }
    assert!(!server.process.output().contains("Too many open files"));
}

#[tokio::test]
async fn streams_are_capped_and_stalled_ones_time_out_sooner() {
    let application = Application::start();
    let flags = format!("--limit 12/1h --max-streams 8 --idle-timeout 1h {}", application.flag());
    let server = Server::start(&flags);
    let greedy = Client::connect(server.port, HOME, 0).await;
    let responses = greedy.downloads(20, 100).await;
    assert_eq!([count(&responses, 200), count(&responses, 503)], [8, 12]);
    assert_eq!(responses[19].headers()["retry-after"], "1");
    server.process.await_output("no stream is left for 127.0.0.1");
    assert_eq!(server.get("/").statuses(), [200, 200, 200, 200, 429], "a 503 costs nothing");

    let (first, _, _) = futures_util::future::select_all(
        responses.into_iter().take(8).map(|response| Box::pin(size_of(response))),
    )
    .await;
    assert_eq!(first, None);
}

#[tokio::test]
async fn a_slow_reader_gets_everything_and_pings_keep_no_connection() {
    let application = Application::start();
    let server = Server::start(&format!("--limit 9/1h --idle-timeout 1s {}", application.flag()));
    let client = Client::connect(server.port, HOME, 1000).await;
    let mut body = client.download(30_000).await.into_body();
    let mut size = 0;
    while let Some(frame) = body.frame().await {
        size += frame.unwrap().into_data().unwrap().len();
        tokio::time::sleep(Duration::from_millis(70)).await;
    }
    assert_eq!(size, 30_000);
    _ = timeout(TIMEOUT, client.connection).await.expect("the connection is closed");
}

#[tokio::test]
async fn early_responses_arrive_and_the_connection_goes_on() {
    let server = Server::start("--limit 0/1h");
    for (port, status) in [(server.port, 429), (server.admin, 413)] {
        let client = Client::connect(port, HOME, WIDE).await;
        for _ in 0..5 {
            let response = client.send(Request::post("http://localhost/v1/check"), 5_000_000).await;
            assert_eq!(response.status(), status);
            assert!(size_of(response).await.is_some_and(|size| size > 0));
        }
    }
}

#[test]
fn curl_gets_an_early_response_with_no_error() {
    let server = Server::start("--limit 0/1h");
    std::fs::write(server.folder.path().join("upload"), vec![0; 5_000_000]).unwrap();
    for version in ["--http2-prior-knowledge", "--http1.1"] {
        let flags = "-sS --noproxy * -o /dev/null -w %{http_code} --data-binary @upload";
        let mut curl = command_of("curl", &format!("{version} {flags} 127.0.0.1:{}", server.port));
        let run = finish(curl.current_dir(server.folder.path()));
        assert_eq!((run.code, &*run.out), (0, "429"), "{}", run.err);
    }
}

#[test]
fn our_own_response_to_head_has_no_body() {
    let server = Server::start("--limit 0/1h");
    for (port, expected) in [(server.port, "HTTP/2 429"), (server.admin, "HTTP/2 200")] {
        let words = format!("--http2-prior-knowledge -sS --noproxy * -I 127.0.0.1:{port}/healthz");
        let run = finish(&mut command_of("curl", &words));
        assert_eq!(run.code, 0, "{}", run.err);
        testkit::assert_contains!(run.out, expected, "content-length: ");
    }
}

#[tokio::test]
async fn idle_connections_leave_capacity_for_streams() {
    let application = Application::start();
    let flags = format!("--limit 99/1h --workers 2 --header-timeout 1h {}", application.flag());
    let server = Server::run(with_fd_limit(1024, &flags), folder(&[]));
    let _idle: Vec<_> = (0..500).map(|_| server.connect("127.0.0.2")).collect();
    let client = Client::connect(server.port, HOME, 0).await;
    assert_eq!(count(&client.downloads(20, 100).await, 200), 20);
}

#[tokio::test]
async fn a_download_that_pauses_has_all_of_drain_timeout() {
    let application = Application::start();
    let mut server = Server::start(&format!("--limit 9/1h {}", application.flag()));
    let client = Client::connect(server.port, HOME, 1000).await;
    let response = client.download(100_000).await;
    server.process.signal("TERM");
    tokio::time::sleep(Duration::from_millis(6500)).await;
    assert_eq!(size_of(response).await, Some(100_000));
    _ = client.connection.await;
    assert!(server.process.wait().success());
}
