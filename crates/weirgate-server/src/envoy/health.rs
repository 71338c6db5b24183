//! gRPC's health service. Like `/readyz`, it stays healthy while the store fails.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::Response;
use prost::Message;
use weirgate_rules::web::body::Body;
use weirgate_rules::web::grpc::{Code, Status};

use crate::gateway::Gateway;
use crate::grpc;

pub const CHECK: &str = "/grpc.health.v1.Health/Check";
pub const WATCH: &str = "/grpc.health.v1.Health/Watch";

/// The whole server, envoyproxy/ratelimit's name for itself, and the gRPC service's name.
const NAMES: [&str; 3] = ["", "ratelimit", "envoy.service.ratelimit.v3.RateLimitService"];

const SERVING: Health = Health { status: 1 };
const NOT_SERVING: Health = Health { status: 2 };
const SERVICE_UNKNOWN: Health = Health { status: 3 };

#[derive(Message)]
struct HealthRequest {
    #[prost(string, tag = "1")]
    service: String,
}

#[derive(Message)]
struct Health {
    #[prost(int32, tag = "1")]
    status: i32,
}

pub fn check(request: Bytes, gateway: &Gateway) -> Result<Response<Body>, Status> {
    if !is_ours(request)? {
        return Err(Status::new(Code::NotFound, "the service here is named ratelimit"));
    }
    Ok(grpc::response(if gateway.is_draining() { &NOT_SERVING } else { &SERVING }))
}

/// The stream ends when this instance begins to stop, so that it does not delay the shutdown.
pub fn watch(request: Bytes, gateway: Arc<Gateway>) -> Result<Response<Body>, Status> {
    let first = if is_ours(request)? { SERVING } else { SERVICE_UNKNOWN };
    let first = stream::iter((!gateway.is_draining()).then_some(first));
    let last = stream::once(async move {
        gateway.draining().await;
        NOT_SERVING
    });
    Ok(grpc::streaming_response(first.chain(last)))
}

fn is_ours(request: Bytes) -> Result<bool, Status> {
    let request = HealthRequest::decode(request)
        .map_err(|error| Status::new(Code::InvalidArgument, error))?;
    Ok(NAMES.contains(&&*request.service))
}
