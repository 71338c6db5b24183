//! The admin listener: health, metrics, the status page and the JSON API.

mod api;
mod guard;
mod receipts;
mod settled;
mod status;

use std::sync::Arc;
use std::time::{Duration, Instant};

use http::header::{
    ALLOW, CACHE_CONTROL, CONTENT_SECURITY_POLICY, WWW_AUTHENTICATE, X_CONTENT_TYPE_OPTIONS,
};
use http::{HeaderValue, Method, Request, Response, StatusCode};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use serde::de::DeserializeOwned;
use tokio::sync::Mutex;

use self::receipts::Receipts;
use super::body::{Body, Problem, plain, whole};
use super::gateway::Gateway;
use super::net::{Handler, Peer, Upload};

const LARGEST_BODY: usize = 64 << 10;
const PAGE_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; frame-ancestors 'none'";
const STYLE: &str =
    concat!(include_str!("../../../assets/page.css"), include_str!("../../../assets/status.css"));

pub struct Admin {
    gateway: Arc<Gateway>,
    receipts: Receipts,
    started: Instant,
    /// Held while a report is made.
    reporting: Arc<Mutex<()>>,
}

impl Handler for Arc<Admin> {
    async fn handle(&self, request: Request<Upload>, _: &Peer) -> Response<Body> {
        let allowed = if takes_a_body(request.uri().path()) { "POST" } else { "GET, HEAD" };
        let mut response = self.route(request).await.unwrap_or_else(Problem::into_response);
        let extra = match response.status() {
            StatusCode::UNAUTHORIZED => Some((WWW_AUTHENTICATE, "Bearer")),
            StatusCode::METHOD_NOT_ALLOWED => Some((ALLOW, allowed)),
            _ => None,
        };
        let always = [
            (CACHE_CONTROL, "no-store"),
            (X_CONTENT_TYPE_OPTIONS, "nosniff"),
            (CONTENT_SECURITY_POLICY, PAGE_POLICY),
        ];
        response.headers_mut().extend(
            always
                .into_iter()
                .chain(extra)
                .map(|(name, value)| (name, HeaderValue::from_static(value))),
        );
        response
    }
}

impl Admin {
    pub fn start(gateway: Arc<Gateway>) -> Arc<Self> {
        let metrics = gateway.metrics.clone();
        tokio::spawn(async move {
            let mut seconds = tokio::time::interval(Duration::from_secs(1));
            loop {
                seconds.tick().await;
                metrics.sample();
            }
        });
        Arc::new(Self {
            receipts: Receipts::new(&gateway),
            gateway,
            started: Instant::now(),
            reporting: Arc::default(),
        })
    }

    async fn route(&self, request: Request<Upload>) -> Result<Response<Body>, Problem> {
        let (head, body) = request.into_parts();
        let gateway = &*self.gateway;
        let path = head.uri.path();
        let live = gateway.live();
        if path.starts_with("/v1/") {
            guard::admit(&head, gateway.started_with.admin_token.as_deref())?;
        }
        let methods: &[Method] =
            if takes_a_body(path) { &[Method::POST] } else { &[Method::GET, Method::HEAD] };
        if !methods.contains(&head.method) {
            let detail = format!("this route does not take {}", head.method);
            return Err(Problem::new(StatusCode::METHOD_NOT_ALLOWED, "method_not_allowed", detail));
        }
        let json = |value: serde_json::Value| whole("application/json", format!("{value}\n"));
        Ok(match path {
            "/healthz" => plain("ok\n"),
            "/readyz" if gateway.is_draining() => {
                return Err(Problem::new(
                    StatusCode::SERVICE_UNAVAILABLE,
                    "draining",
                    "this instance is stopping",
                ));
            }
            "/readyz" => plain("ready\n"),
            "/metrics" => {
                let text = self
                    .report(|Gateway { metrics, store, .. }| {
                        metrics.encode(&store.memory, store.health().err().as_ref())
                    })
                    .await?;
                whole("application/openmetrics-text; version=1.0.0; charset=utf-8", text)
            }
            "/" => whole("text/html; charset=utf-8", include_str!("../../../assets/status.html")),
            "/status.css" => whole("text/css; charset=utf-8", STYLE),
            "/status.js" => {
                whole("text/javascript; charset=utf-8", include_str!("../../../assets/status.js"))
            }
            "/openapi.json" => whole("application/json", include_str!("../../../openapi.json")),
            "/v1/status" => {
                let uptime = self.started.elapsed();
                let status = move |gateway: &_| format!("{}\n", status::report(gateway, uptime));
                whole("application/json", self.report(status).await?)
            }
            "/v1/check" => json(api::check(&live, self.read(body).await?).await?),
            "/v1/peek" => json(api::peek(&live, self.read(body).await?).await?),
            "/v1/reset" => json(api::reset(&live, self.read(body).await?).await?),
            "/v1/settle" => json(self.receipts.settle(&live, self.read(body).await?).await?),
            _ => {
                return Err(Problem::new(
                    StatusCode::NOT_FOUND,
                    "not_found",
                    "there is no such route; see /openapi.json",
                ));
            }
        })
    }

    /// A report on thousands of rules takes a while, so it is made on another thread, one at a time.
    async fn report(
        &self,
        make: impl FnOnce(&Gateway) -> String + Send + 'static,
    ) -> Result<String, Problem> {
        let turn = self.reporting.clone().lock_owned().await;
        let gateway = self.gateway.clone();
        let made = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            make(&gateway)
        });
        made.await
            .map_err(|error| Problem::new(StatusCode::INTERNAL_SERVER_ERROR, "internal", error))
    }

    async fn read<T: DeserializeOwned>(&self, body: Upload) -> Result<T, Problem> {
        let patience = self.gateway.started_with.limits.header_timeout;
        let bytes = match tokio::time::timeout(patience, Limited::new(body, LARGEST_BODY).collect())
            .await
        {
            Ok(Ok(collected)) => collected.to_bytes(),
            Ok(Err(error)) if error.is::<LengthLimitError>() => {
                return Err(Problem::new(
                    StatusCode::PAYLOAD_TOO_LARGE,
                    "too_large",
                    "the body is larger than 64 KiB",
                ));
            }
            Ok(Err(_)) => return Err(Problem::bad_request("the request's body broke off")),
            Err(_) => {
                return Err(Problem::new(
                    StatusCode::REQUEST_TIMEOUT,
                    "too_slow",
                    "the body did not arrive in time",
                ));
            }
        };
        let value: serde_json::Value = serde_json::from_slice(&bytes)
            .map_err(|error| Problem::bad_request(format!("the body is not JSON: {error}")))?;
        if !value.is_object() {
            return Err(Problem::bad_request("the body must be a JSON object"));
        }
        serde_path_to_error::deserialize(value).map_err(Problem::bad_request)
    }
}

fn takes_a_body(path: &str) -> bool {
    path.starts_with("/v1/") && path != "/v1/status"
}
