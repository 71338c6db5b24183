//! The lines of "Coming from governor" in `docs/comparison.md`, so that both sides are compiled. It is not for running.

#![expect(dead_code)]

fn main() {}

mod theirs {
    use std::num::NonZeroU32;

    use axum::body::Body;
    use axum::http::{HeaderValue, Method, Request};
    use axum::response::IntoResponse;
    use futures_util::stream;
    use governor::clock::{Clock, FakeRelativeClock};
    use governor::prelude::StreamRateLimitExt;
    use governor::{Quota, RateLimiter};
    use tower_governor::governor::GovernorConfigBuilder;
    use tower_governor::key_extractor::{GlobalKeyExtractor, KeyExtractor, SmartIpKeyExtractor};
    use tower_governor::{GovernorError, GovernorLayer};

    async fn library() {
        let quota = Quota::per_second(NonZeroU32::new(10).unwrap());
        let quota = quota.allow_burst(NonZeroU32::new(50).unwrap());
        let limiter = RateLimiter::keyed(quota);
        assert!(limiter.check_key(&"alice").is_ok());
        let five = NonZeroU32::new(5).unwrap();
        _ = limiter.check_key_n(&"alice", five);
        let direct = RateLimiter::direct(quota);
        _ = direct.check();
        let clock = direct.clock();
        let refusal = direct.check().unwrap_err();
        _ = refusal.wait_time_from(clock.now());
        limiter.until_key_ready(&"alice").await;
        let items = stream::iter(1..9);
        _ = items.ratelimit_stream(&direct);
        _ = FakeRelativeClock::default();
        limiter.retain_recent();
    }

    #[derive(Clone)]
    struct ApiKey;

    impl KeyExtractor for ApiKey {
        type Key = HeaderValue;

        fn extract<T>(&self, request: &Request<T>) -> Result<HeaderValue, GovernorError> {
            request.headers().get("X-API-Key").cloned().ok_or(GovernorError::UnableToExtractKey)
        }
    }

    fn middleware() {
        let mut builder = GovernorConfigBuilder::default();
        _ = builder.per_second(4).burst_size(2);
        let layer: GovernorLayer<_, _, Body> = GovernorLayer::new(builder.finish().unwrap());
        _ = builder.key_extractor(SmartIpKeyExtractor);
        _ = builder.key_extractor(GlobalKeyExtractor);
        _ = builder.key_extractor(ApiKey);
        _ = builder.methods(vec![Method::POST]);
        _ = builder.use_headers();
        _ = layer.error_handler(|_| "slow down".into_response());
    }
}

mod ours {
    use std::time::Duration;

    use futures_util::stream;
    use weirgate::http::{Clients, Headers};
    use weirgate::{Algorithm, Error, Limiter, ManualClock, Quota, RateLimitLayer};

    async fn library() -> Result<(), Error> {
        let quota = Quota::per_second(10).with_algorithm(Algorithm::TokenBucket);
        let quota = quota.with_burst(50)?;
        let limiter = Limiter::new("api", quota);
        assert!(limiter.check("alice").await.is_allowed());
        assert!(limiter.check("alice").wait().is_allowed());
        _ = limiter.charge("alice").cost(5).check().await;
        _ = limiter.check(()).await;
        let refusal = limiter.check(()).await;
        _ = refusal.retry_after();
        _ = limiter.charge("alice").pace(Duration::MAX).check().await;
        let items = stream::iter(1..9);
        _ = limiter.charge(()).pace_stream(items);
        _ = ManualClock::new();
        Ok(())
    }

    fn middleware(limiter: Limiter) -> Result<RateLimitLayer, Error> {
        _ = "1/4s burst 2".parse::<Quota>()?;
        let layer = RateLimitLayer::new(limiter);
        let layer = layer.clients(Clients::new().trust("10.0.0.0/8".parse()?));
        let layer = layer.key(|_| Some(()));
        let layer = layer.key_header("X-API-Key");
        let layer = layer.skip(|request| request.method != "POST");
        let layer = layer.headers(Headers::Legacy);
        let layer = layer.respond_with(|_| "slow down");
        Ok(layer)
    }
}
