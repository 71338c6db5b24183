//! Serves a cleartext HTTP/2 (h2c) connection.

mod session;
mod stream;

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;

use http::header::{CONTENT_LENGTH, RETRY_AFTER};
use http::{Method, Request, Response};
use hyper::body::{Body as _, Incoming};
use hyper::server::conn::http2::Builder;
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use weirgate_rules::web::body::Body;
use weirgate_rules::web::problem::Problem;

use self::session::{Activity, Session};
use self::stream::{Executor, ResponseBody, Stream};
use super::connection::{Connection, Handler};
use super::discard::DiscardLimits;
use super::slots::ShutdownSignal;
use super::upload::{Arriving, Upload};

const MAX_STREAMS: u32 = 100;

pub(super) async fn serve<H: Handler>(
    mut socket: TcpStream,
    connection: Connection<H>,
    mut drain: ShutdownSignal,
) {
    let limits = *connection.limits();
    let Connection { service, peer, slot, opened } = connection;
    let session = Arc::new(Session::new(slot, limits, opened));
    let client = Arc::new((service, peer));
    let handle = |request: Request<Incoming>| {
        let client = client.clone();
        // Boxed, since hyper and tokio move the future several times before spawning it.
        Box::pin(async move {
            let (service, peer) = &*client;
            let stream = Stream::current();
            let request = request.map(|body| upload(body, &stream));
            let is_head = request.method() == Method::HEAD;
            let mut response = if stream.has_slot() {
                service.handler.handle(request, peer).await
            } else {
                if let Some(unlogged) = service.log.admit() {
                    let peer = peer.address;
                    tracing::warn!(
                        unlogged,
                        "no stream is left for {peer} (max_streams, or descriptors), so it gets 503"
                    );
                }
                too_many_streams()
            };
            if is_head {
                remove_body(&mut response);
            }
            Ok::<_, Infallible>(response.map(|body| ResponseBody::new(body, stream)))
        })
    };

    let http = Builder::new(Executor(session.clone()))
        .auto_date_header(H::HAS_DATE)
        .max_concurrent_streams(MAX_STREAMS)
        .max_header_list_size(limits.max_header_size as u32)
        .serve_connection(TokioIo::new(&mut socket), hyper::service::service_fn(handle));
    let run = async {
        let mut http = pin!(http);
        tokio::select! {
            biased;
            _ = &mut http => return,
            () = drain.recv() => {}
            () = session.idle() => {}
        }
        http.as_mut().graceful_shutdown();
        tokio::select! {
            biased;
            _ = http => {}
            () = session.goaway_timed_out() => {}
        }
    };
    run.await;
    // A client sends WINDOW_UPDATE frames while it reads, and a closed socket would reply with a
    // reset.
    if session.may_be_reading() {
        DiscardLimits::from(&limits).linger(socket).await;
    }
}

fn upload(body: Incoming, stream: &Arc<Stream>) -> Upload {
    if body.is_end_stream() {
        return Upload::default();
    }
    let guards = (stream.clone(), Activity::new(&stream.session));
    let (upload, _) = Arriving::upload(body, false, (&stream.session.limits).into(), guards);
    upload
}

/// Strips the body of a response to `HEAD`, which hyper does only in HTTP/1.
fn remove_body(response: &mut Response<Body>) {
    if let Body::Whole(bytes) = response.body_mut() {
        let length = std::mem::take(bytes).len();
        response.headers_mut().insert(CONTENT_LENGTH, length.into());
    }
}

fn too_many_streams() -> Response<Body> {
    let problem = Problem::overloaded("too_many_streams", "too many requests are in progress");
    let mut response = problem.to_response();
    response.headers_mut().insert(RETRY_AFTER, 1.into());
    response
}
