use tonic::transport::{Endpoint, Server, server::TcpIncoming};
use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};
use weirgate::RateLimitLayer;

#[test]
fn a_tonic_client_is_refused_with_a_pushback() {
    let layer = RateLimitLayer::new(testkit::middleware::limiter("2/10s").0);
    let port = crate::layer::listen(|listener| {
        let (_, health) = tonic_health::server::health_reporter();
        Server::builder()
            .layer(layer)
            .add_service(health)
            .serve_with_incoming(TcpIncoming::from(listener))
    });
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let channel = Endpoint::from_shared(format!("http://127.0.0.1:{port}"))
            .unwrap()
            .connect()
            .await
            .unwrap();
        let mut client = HealthClient::new(channel);
        for left in ["r=1", "r=0"] {
            let reply = client.check(HealthCheckRequest::default()).await.unwrap();
            assert!(reply.metadata().get("ratelimit").unwrap().to_str().unwrap().contains(left));
        }
        let status = client.check(HealthCheckRequest::default()).await.unwrap_err();
        assert_eq!(
            (status.code(), status.message()),
            (tonic::Code::ResourceExhausted, "rate limit exceeded")
        );
        assert_eq!(status.metadata().get("grpc-retry-pushback-ms").unwrap(), "10000");
    });
}
