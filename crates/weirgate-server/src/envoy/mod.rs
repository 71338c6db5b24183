//! Envoy's rate limit service, in gRPC and in JSON.
//!
//! It runs on our own listeners, so it has their caps, timers and draining, and the build needs no tonic.
//! Each limit in Envoy's files is an ordinary rule, which is why the admin API works on it.

mod health;
mod metadata;
mod response;
mod verdict;

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::{ALLOW, RETRY_AFTER};
use http::request::Parts;
use http::{HeaderValue, Method, Request, Response, StatusCode};
use serde_json::Value;
use tokio::time::Instant;
use weirgate::Clock;
use weirgate_rules::descriptors::{self, message};
use weirgate_rules::engine::{BodyReader, Engine, Live, Replica};
use weirgate_rules::web::body::{self, Body};
use weirgate_rules::web::grpc::{Code, Status, is_call};
use weirgate_rules::web::problem::Problem;

use self::verdict::Verdict;
use super::gateway::Gateway;
use super::grpc;
use super::metrics::{CallResult, Traffic};
use super::net::{Handler, Peer, Upload};

pub const SHOULD_RATE_LIMIT: &str = "/envoy.service.ratelimit.v3.RateLimitService/ShouldRateLimit";

/// A quarter of the caller's timeout is reserved for the network, up to this much.
const MAX_MARGIN: Duration = Duration::from_millis(50);

/// One for each worker and listener.
pub struct Service {
    gateway: Arc<Gateway>,
    live: Replica<Live>,
    traffic: Arc<Traffic>,
    clock: Clock,
}

/// The handler of `--grpc-listen`.
pub struct Grpc(pub Service);

/// The handler of `--listen`.
pub struct Json(pub Service);

/// A response, and its metadata in JSON.
type Reply = (message::Response, Option<Value>);

impl Handler for Grpc {
    const HAS_DATE: bool = false;

    async fn handle(&self, request: Request<Upload>, peer: &Peer) -> Response<Body> {
        let (head, upload) = request.into_parts();
        if is_call(&head) {
            self.route(&head, upload, peer).await.unwrap_or_else(Status::into_response)
        } else {
            let detail =
                "this address speaks gRPC, in HTTP/2; /json and /healthcheck are at --listen";
            if head.uri.path() == SHOULD_RATE_LIMIT {
                self.0.note_invalid(detail);
            }
            Problem::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, "not_grpc", detail).to_response()
        }
    }
}

impl Grpc {
    async fn route(
        &self,
        head: &Parts,
        upload: Upload,
        peer: &Peer,
    ) -> Result<Response<Body>, Status> {
        let Self(service) = self;
        let message = async || grpc::unframe(service.read(upload, peer).await?);
        match head.uri.path() {
            SHOULD_RATE_LIMIT => {
                let began = service.clock.now();
                let deadline = service.deadline(head);
                let invalid = |why| Status::new(Code::InvalidArgument, why);
                let request = message()
                    .await
                    .and_then(|bytes| message::Request::read(bytes).map_err(invalid));
                let request =
                    request.inspect_err(|status| service.note_invalid(&status.message))?;
                let (mut response, metadata) = service.respond(&request, began, deadline).await;
                response.dynamic_metadata = metadata.and_then(metadata::to_struct);
                Ok(grpc::response(&response))
            }
            health::CHECK => health::check(message().await?, &service.gateway),
            health::WATCH => health::watch(message().await?, service.gateway.clone()),
            _ => {
                let why = format!("the methods here are {SHOULD_RATE_LIMIT}, and gRPC's health");
                service.note_invalid(&why);
                Err(Status::new(Code::Unimplemented, why))
            }
        }
    }
}

impl Handler for Json {
    async fn handle(&self, request: Request<Upload>, peer: &Peer) -> Response<Body> {
        let (head, upload) = request.into_parts();
        let Self(service) = self;
        match (head.uri.path(), &head.method) {
            ("/json", &Method::POST) => {
                self.respond(upload, peer).await.unwrap_or_else(|problem| {
                    service.note_invalid(&problem.detail);
                    problem.to_response()
                })
            }
            ("/json", _) => {
                let status = StatusCode::METHOD_NOT_ALLOWED;
                let mut response =
                    Problem::new(status, "method_not_allowed", "/json takes POST").to_response();
                response.headers_mut().insert(ALLOW, HeaderValue::from_static("POST"));
                response
            }
            ("/healthcheck", _) if service.gateway.is_draining() => {
                let status = StatusCode::INTERNAL_SERVER_ERROR;
                Problem::new(status, "draining", "this instance is stopping").to_response()
            }
            ("/healthcheck", _) => body::plain("OK"),
            _ => {
                let detail = "the routes here are /json and /healthcheck; gRPC is at --grpc-listen";
                if head.uri.path() == SHOULD_RATE_LIMIT {
                    service.note_invalid(detail);
                }
                Problem::new(StatusCode::NOT_FOUND, "not_found", detail).to_response()
            }
        }
    }
}

impl Json {
    async fn respond(&self, upload: Upload, peer: &Peer) -> Result<Response<Body>, Problem> {
        let Self(service) = self;
        let began = service.clock.now();
        let request = descriptors::read_request(&service.read(upload, peer).await?)
            .map_err(Problem::bad_request)?;
        let (message, metadata) = service.respond(&request, began, None).await;
        let mut response = body::json(&message.to_json(metadata));
        if message.overall_code() == message::Code::OverLimit {
            *response.status_mut() = StatusCode::TOO_MANY_REQUESTS;
        }
        let wait =
            message.response_headers_to_add.into_iter().find(|header| RETRY_AFTER == *header.key);
        if let Some(seconds) = wait.and_then(|header| header.value.try_into().ok()) {
            response.headers_mut().insert(RETRY_AFTER, seconds);
        }
        Ok(response)
    }
}

impl Service {
    pub fn new(gateway: &Arc<Gateway>) -> Self {
        Self {
            gateway: gateway.clone(),
            live: gateway.engine.add_replica(),
            traffic: gateway.metrics.add_traffic(),
            clock: Clock::default(),
        }
    }

    async fn read(&self, upload: Upload, peer: &Peer) -> Result<Bytes, Problem> {
        let Engine { started_with, budgets, .. } = &*self.gateway.engine;
        let client = started_with.clients.key(peer.address);
        let limits = &started_with.limits;
        BodyReader { limits, max_size: limits.max_body_size, budget: &budgets.bodies, client }
            .take(upload)
            .await
    }

    /// The deadline for the store's reply. The memory store needs none.
    fn deadline(&self, head: &Parts) -> Option<Instant> {
        let timeout =
            self.gateway.engine.store.is_shared().then(|| grpc::timeout(&head.headers))??;
        Instant::now().checked_add(timeout - (timeout / 4).min(MAX_MARGIN))
    }

    async fn respond(
        &self,
        request: &message::Request,
        began: Duration,
        deadline: Option<Instant>,
    ) -> Reply {
        let live = self.live.get();
        let mut verdict = Verdict::new(request, &self.gateway, &live);
        super::measured_store::within(deadline, pin!(verdict.decide())).await;
        let settings = live.settings.envoy;
        let response = response::of(&verdict, settings.limit_headers);
        let result = if verdict.is_refusal() { CallResult::OverLimit } else { CallResult::Ok };
        self.traffic.count_call(result, Some(self.clock.now().saturating_sub(began)));
        (response, settings.dynamic_metadata.then(|| metadata::of(request, &verdict)))
    }

    /// Counts and logs an invalid call, since Envoy silently lets its request through.
    pub fn note_invalid(&self, why: &str) {
        self.traffic.count_call(CallResult::Invalid, None);
        self.gateway.metrics.unlimited_calls.invalid_call(why);
    }
}
