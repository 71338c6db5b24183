//! A rate limit service on tonic: `envoy_peer PORT ok`, or `envoy_peer PORT limitador`.
//!
//! It is a program of its own, so that it has the command's allocator.

use std::collections::HashMap;

use envoy_types::pb::envoy::service::ratelimit::v3::rate_limit_response::Code;
use envoy_types::pb::envoy::service::ratelimit::v3::rate_limit_service_server::{
    RateLimitService, RateLimitServiceServer,
};
use envoy_types::pb::envoy::service::ratelimit::v3::{RateLimitRequest, RateLimitResponse};
use limitador::RateLimiter;
use limitador::limit::Limit;
use tonic::{Request, Response, Status};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Without a limiter it always says OK.
struct Service(Option<RateLimiter>);

#[tonic::async_trait]
impl RateLimitService for Service {
    async fn should_rate_limit(
        &self,
        request: Request<RateLimitRequest>,
    ) -> Result<Response<RateLimitResponse>, Status> {
        let is_over = self.0.as_ref().is_some_and(|limiter| {
            let RateLimitRequest { domain, descriptors, .. } = request.into_inner();
            let entries = descriptors.into_iter().flat_map(|descriptor| descriptor.entries);
            let values: HashMap<_, _> = entries.map(|entry| (entry.key, entry.value)).collect();
            let checked =
                limiter.check_rate_limited_and_update(&domain.into(), &values.into(), 1).unwrap();
            assert_eq!(checked.counters.len(), 2);
            checked.limited
        });
        let overall_code = if is_over { Code::OverLimit } else { Code::Ok }.into();
        Ok(Response::new(RateLimitResponse { overall_code, ..RateLimitResponse::default() }))
    }
}

/// Limitador, with the limits that `envoy/mod.rs` gives Weirgate.
fn limitador() -> RateLimiter {
    let limiter = RateLimiter::new(1_000_000);
    let per = |name: &str| vec![name.try_into().unwrap()];
    let on_route = vec!["route == 'api'".try_into().unwrap()];
    limiter.add_limit(Limit::new("edge", 1_000_000, 60, vec![], per("remote_address")));
    limiter.add_limit(Limit::new("edge", 1_000_000, 3600, on_route, per("api_key")));
    limiter
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let [_, port, kind] = &Vec::from_iter(std::env::args())[..] else {
        panic!("give a port and a kind")
    };
    let service = RateLimitServiceServer::new(Service((kind == "limitador").then(limitador)));
    let address = ([127, 0, 0, 1], port.parse().unwrap()).into();
    tonic::transport::Server::builder().serve(address, service).await.unwrap();
}
