//! `weirgate envoy`, called by a client that is generated from Envoy's own definitions.

mod admin;
mod charges;
mod files;
mod matching;
mod protocol;
#[cfg(feature = "test-envoy")]
mod real_envoy;
mod slow_store;

use bytes::Bytes;
pub use envoy_types::pb::envoy::extensions::common::ratelimit::v3::RateLimitDescriptor as Descriptor;
use envoy_types::pb::envoy::extensions::common::ratelimit::v3::rate_limit_descriptor::{
    Entry, RateLimitOverride,
};
use envoy_types::pb::envoy::service::ratelimit::v3::rate_limit_response::Code;
use envoy_types::pb::envoy::service::ratelimit::v3::rate_limit_service_client::RateLimitServiceClient;
pub use envoy_types::pb::envoy::service::ratelimit::v3::{RateLimitRequest, RateLimitResponse};
use envoy_types::pb::google::protobuf::UInt64Value;
use http_body_util::{BodyExt, Full};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tempfile::TempDir;
use testkit::free_port;
use tokio::runtime::Runtime;
use tonic::transport::{Channel, Endpoint};

use crate::command::*;

pub const METHOD: &str = "/envoy.service.ratelimit.v3.RateLimitService/ShouldRateLimit";

pub struct Service {
    pub server: Server,
    pub grpc: u16,
    pub channel: Channel,
    pub runtime: Runtime,
}

impl Service {
    /// Starts the service with `descriptors` under the domain `edge`.
    pub fn start(descriptors: &str, flags: &str) -> Self {
        Self::in_folder(folder(&[("edge.yaml", file(descriptors).as_bytes())]), flags)
    }

    pub fn in_folder(home: TempDir, flags: &str) -> Self {
        let grpc = free_port();
        let words = format!("envoy --config . --grpc-listen 127.0.0.1:{grpc} {flags}");
        let server = Server::run(weirgate(&words), home);
        let runtime = crate::application::runtime();
        Self { channel: runtime.block_on(channel(grpc)), server, grpc, runtime }
    }

    pub fn call(&self, request: RateLimitRequest) -> tonic::Result<RateLimitResponse> {
        let mut client = RateLimitServiceClient::new(self.channel.clone());
        self.runtime.block_on(client.should_rate_limit(request)).map(tonic::Response::into_inner)
    }

    /// The `grpc-status`, and the body.
    pub fn send_bytes(&self, path: &str, timeout: &str, body: Vec<u8>) -> (String, Bytes) {
        self.runtime.block_on(async {
            let stream = tokio::net::TcpStream::connect(("127.0.0.1", self.grpc)).await.unwrap();
            let handshake =
                hyper::client::conn::http2::handshake(TokioExecutor::new(), TokioIo::new(stream));
            let (mut sender, connection) = handshake.await.unwrap();
            tokio::spawn(connection);
            let request = http::Request::post(format!("http://ratelimit{path}"))
                .header("content-type", "application/grpc")
                .header("grpc-timeout", timeout);
            let response = sender
                .send_request(request.body(Full::new(Bytes::from(body))).unwrap())
                .await
                .unwrap();
            let (head, body) = response.into_parts();
            let body = body.collect().await.unwrap();
            let status = body.trailers().unwrap_or(&head.headers)["grpc-status"]
                .to_str()
                .unwrap()
                .to_owned();
            (status, body.to_bytes())
        })
    }

    pub fn send(&self, descriptors: impl IntoIterator<Item = Descriptor>) -> RateLimitResponse {
        self.call(request(descriptors)).unwrap()
    }

    pub fn ask(&self, descriptors: &[&str]) -> RateLimitResponse {
        self.send(descriptors.iter().map(|text| descriptor(text)))
    }

    /// Sends the call `N` times, and returns whether each was allowed.
    pub fn passes<const N: usize>(&self, descriptors: &[&str]) -> [bool; N] {
        [(); N].map(|()| is_ok(&self.ask(descriptors)))
    }
}

pub async fn channel(port: u16) -> Channel {
    Endpoint::from_shared(format!("http://127.0.0.1:{port}")).unwrap().connect().await.unwrap()
}

pub fn framed(message: &[u8]) -> Vec<u8> {
    [&[0][..], &(message.len() as u32).to_be_bytes(), message].concat()
}

pub fn file(descriptors: &str) -> String {
    format!("domain: edge\ndescriptors:\n{descriptors}\n")
}

/// A `rate_limit` whose window does not end during a test.
pub fn yearly(limit: u32) -> String {
    format!("rate_limit: {{ unit: year, requests_per_unit: {limit} }}")
}

pub fn request(descriptors: impl IntoIterator<Item = Descriptor>) -> RateLimitRequest {
    RateLimitRequest {
        domain: "edge".into(),
        descriptors: descriptors.into_iter().collect(),
        hits_addend: 0,
    }
}

/// Parses a descriptor from `key=value,key=value`.
pub fn descriptor(text: &str) -> Descriptor {
    let pairs = text.split(',').map(|pair| pair.split_once('=').unwrap());
    let entries = pairs.map(|(key, value)| Entry { key: key.into(), value: value.into() });
    Descriptor { entries: entries.collect(), ..Descriptor::default() }
}

pub fn costing(text: &str, value: u64) -> Descriptor {
    Descriptor { hits_addend: Some(UInt64Value { value }), ..descriptor(text) }
}

pub const MONTH: i32 = 5;
pub const YEAR: i32 = 6;

pub fn with_limit(text: &str, requests_per_unit: u32, unit: i32) -> Descriptor {
    Descriptor { limit: Some(RateLimitOverride { requests_per_unit, unit }), ..descriptor(text) }
}

pub fn is_ok(response: &RateLimitResponse) -> bool {
    assert_ne!(response.overall_code(), Code::Unknown);
    response.overall_code() == Code::Ok
}

/// For each descriptor, whether it is within its limit, and what remains.
pub fn figures(response: &RateLimitResponse) -> Vec<(bool, u32)> {
    response
        .statuses
        .iter()
        .map(|status| (status.code() == Code::Ok, status.limit_remaining))
        .collect()
}

pub fn header<'a>(response: &'a RateLimitResponse, name: &str) -> Option<&'a str> {
    let mut headers = response.response_headers_to_add.iter();
    headers.find(|header| header.key == name).map(|header| &*header.value)
}

pub fn wait(response: &RateLimitResponse) -> Option<u64> {
    header(response, "retry-after").map(|seconds| seconds.parse().unwrap())
}
