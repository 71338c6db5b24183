//! An upstream that reports what it was sent.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::combinators::BoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use serde_json::json;
use testkit::Certificates;
use tokio::io::{AsyncRead, AsyncWrite};

#[derive(Default)]
pub struct Application {
    pub port: u16,
    requests: AtomicUsize,
    connections: AtomicUsize,
    in_flight: AtomicUsize,
    peak_in_flight: AtomicUsize,
}

impl Application {
    pub fn start() -> Arc<Self> {
        Self::serve(None)
    }

    #[allow(deprecated, reason = "only ring is compiled in")]
    pub fn with_tls(Certificates { certificate, key, .. }: &Certificates) -> Arc<Self> {
        let (chain, key) = (
            vec![CertificateDer::from_pem_file(certificate).unwrap()],
            PrivateKeyDer::from_pem_file(key).unwrap(),
        );
        let config = rustls::ServerConfig::builder()
            .with_no_client_auth()
            .with_single_cert(chain, key)
            .unwrap();
        Self::serve(Some(Arc::new(config).into()))
    }

    pub fn flag(&self) -> String {
        format!("--upstream http://127.0.0.1:{}", self.port)
    }

    pub fn requests(&self) -> usize {
        self.requests.load(SeqCst)
    }

    pub fn connections(&self) -> usize {
        self.connections.load(SeqCst)
    }

    pub fn peak_in_flight(&self) -> usize {
        self.peak_in_flight.load(SeqCst)
    }

    fn serve(tls: Option<tokio_rustls::TlsAcceptor>) -> Arc<Self> {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let application =
            Arc::new(Self { port: listener.local_addr().unwrap().port(), ..Self::default() });
        let this = application.clone();
        std::thread::spawn(move || {
            runtime().block_on(async {
                let listener = tokio::net::TcpListener::from_std(listener).unwrap();
                while let Ok((stream, _)) = listener.accept().await {
                    this.connections.fetch_add(1, SeqCst);
                    match &tls {
                        Some(tls) => tls
                            .accept(stream)
                            .await
                            .into_iter()
                            .for_each(|stream| this.serve_connection(stream)),
                        None => this.serve_connection(stream),
                    }
                }
            });
        });
        application
    }

    fn serve_connection(
        self: &Arc<Self>,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    ) {
        let this = self.clone();
        let service = hyper::service::service_fn(move |request| {
            this.requests.fetch_add(1, SeqCst);
            this.clone().respond(request)
        });
        tokio::spawn(
            hyper::server::conn::http1::Builder::new()
                .serve_connection(TokioIo::new(stream), service),
        );
    }

    /// Waits for `X-Pause` milliseconds. With `X-Endless`, the response body never ends.
    async fn respond(
        self: Arc<Self>,
        request: Request<Incoming>,
    ) -> Result<Response<BoxBody<Bytes, Infallible>>, Infallible> {
        if let Some(millis) = request.headers().get("x-pause") {
            self.peak_in_flight.fetch_max(self.in_flight.fetch_add(1, SeqCst) + 1, SeqCst);
            let pause = Duration::from_millis(millis.to_str().unwrap().parse().unwrap());
            tokio::time::sleep(pause).await;
            self.in_flight.fetch_sub(1, SeqCst);
        }
        if request.headers().contains_key("x-endless") {
            return Ok(Response::new(StreamBody::new(futures_util::stream::pending()).boxed()));
        }
        Ok(report(request).await.map(BodyExt::boxed))
    }
}

pub fn runtime() -> tokio::runtime::Runtime {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap()
}

/// Describes the request in the response's body. `X-Status` sets the status, and `X-Tokens` is sent
/// back. `X-Size` replaces the body with that many bytes, and `X-Echo` with the request's body.
async fn report(request: Request<Incoming>) -> Response<Full<Bytes>> {
    let ((head, mut body), mut received) = (request.into_parts(), 0);
    let mut echo = Vec::new();
    while let Some(Ok(frame)) = body.frame().await {
        received += frame.data_ref().map_or(0, Bytes::len);
        echo.extend(
            frame.data_ref().filter(|_| head.headers.contains_key("x-echo")).into_iter().flatten(),
        );
    }
    let lines = |name| {
        head.headers
            .get_all(name)
            .iter()
            .map(|value| String::from_utf8_lossy(value.as_bytes()))
            .collect::<Vec<_>>()
            .join("\n")
    };
    let headers: serde_json::Map<_, _> =
        head.headers.keys().map(|name| (name.to_string(), lines(name).into())).collect();
    let report = json!({"method": head.method.as_str(), "target": head.uri.to_string(), "headers": headers, "received": received});
    let status = head.headers.get("x-status").map_or("200", |status| status.to_str().unwrap());
    let response = Response::builder()
        .status(status)
        .header("keep-alive", "timeout=5")
        .header("x-application", "yes");
    let tokens = head.headers.get("x-tokens");
    let response = tokens.into_iter().fold(response, |it, tokens| it.header("x-tokens", tokens));
    let body = match head.headers.get("x-size") {
        Some(size) => "x".repeat(size.to_str().unwrap().parse().unwrap()),
        None if head.headers.contains_key("x-echo") => String::from_utf8(echo).unwrap(),
        None => report.to_string(),
    };
    response.body(body.into()).unwrap()
}
