//! The admin listener: health, metrics, the status page and the JSON API.

mod accounts;
mod api;
mod bans;
mod buckets;
mod client;
mod credits;
mod descriptor;
mod guard;
mod known;
mod lists;
mod lookup;
mod month;
mod overrides;
mod page;
mod receipts;
mod request;
mod search;
mod settled;
mod slow;
mod standouts;
mod status;
mod transfer;
mod usage;

use std::sync::Arc;
use std::time::{Duration, Instant};

use http::header::{ALLOW, CACHE_CONTROL, CONTENT_SECURITY_POLICY, X_CONTENT_TYPE_OPTIONS};
use http::{HeaderValue, Method, Request, Response, StatusCode};
use serde::de::DeserializeOwned;
use serde_json::Value;
use weirgate_rules::engine::{Engine, Issuer, Live};
use weirgate_rules::web::body::{Body, json, plain, whole};
use weirgate_rules::web::problem::Problem;

use self::descriptor::SentLimit;
use self::lists::Query;
use self::receipts::Receipts;
use self::request::typed;
use self::slow::Lane;
use super::envoy;
use super::gateway::Gateway;
use super::metrics::Gauges;
use super::net::{Handler, Peer, Upload};

const MAX_BODY: usize = 64 << 10;
const MAX_LIST: usize = 1 << 20;

pub struct Admin {
    gateway: Arc<Gateway>,
    receipts: Receipts,
    /// Counts and logs Envoy's calls that reach this listener by mistake.
    envoy: Option<envoy::Service>,
    started: Instant,
    reporting: Lane,
    searching: Lane,
    month: month::Month,
    usage: usage::Reports,
}

impl Handler for Arc<Admin> {
    async fn handle(&self, request: Request<Upload>, _: &Peer) -> Response<Body> {
        let allowed = methods(request.uri().path());
        let mut response =
            self.route(request).await.unwrap_or_else(|problem| problem.to_response());
        let extra =
            (response.status() == StatusCode::METHOD_NOT_ALLOWED).then_some((ALLOW, allowed));
        let always = [
            (CACHE_CONTROL, "no-store"),
            (X_CONTENT_TYPE_OPTIONS, "nosniff"),
            (CONTENT_SECURITY_POLICY, page::POLICY),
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
            for second in 1.. {
                seconds.tick().await;
                metrics.sample(second);
            }
        });
        Arc::new(Self {
            receipts: Receipts::new(&gateway),
            envoy: gateway.engine.live().domains.is_some().then(|| envoy::Service::new(&gateway)),
            gateway,
            started: Instant::now(),
            reporting: Lane::default(),
            searching: Lane::default(),
            month: month::Month::default(),
            usage: usage::Reports::default(),
        })
    }

    async fn route(&self, request: Request<Upload>) -> Result<Response<Body>, Problem> {
        let (head, body) = request.into_parts();
        let gateway = &*self.gateway;
        let path = head.uri.path();
        let live = gateway.engine.live();
        if path.starts_with("/v1/") {
            guard::admit(&head, gateway.engine.started_with.admin_token.as_deref())?;
        }
        if let (Some(service), envoy::SHOULD_RATE_LIMIT) = (&self.envoy, path) {
            let detail = "this is the admin listener; gRPC is at --grpc-listen";
            service.note_invalid(detail);
            return Err(Problem::new(StatusCode::NOT_FOUND, "not_found", detail));
        }
        if !methods(path).split(", ").any(|method| method == head.method) {
            let detail = format!("this route does not take {}", head.method);
            return Err(Problem::new(StatusCode::METHOD_NOT_ALLOWED, "method_not_allowed", detail));
        }
        let is_post = head.method == Method::POST;
        let query = || Query::read(head.uri.query(), &live);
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
                let text = self.report(metrics).await?;
                whole("application/openmetrics-text; version=1.0.0; charset=utf-8", text)
            }
            "/openapi.json" => whole("application/json", include_str!("../../openapi.json")),
            "/v1/status" => {
                let uptime = self.started.elapsed();
                let status = move |gateway: &_| format!("{}\n", status::report(gateway, uptime));
                whole("application/json", self.report(status).await?)
            }
            "/v1/clients" => json(&standouts::report(gateway, &live, &self.month).await),
            "/v1/instances" => {
                let counts = gateway.fleet.count(&live.rules_hash).await;
                let [all, same] =
                    counts.ok_or_else(|| Problem::unavailable("the store is failing"))?;
                json(&serde_json::json!({"instances": all, "with_same_rules": same}))
            }
            "/v1/search" => {
                let search = typed(self.read_plain(body, MAX_BODY).await?)?;
                let gateway = self.gateway.clone();
                json(
                    &self
                        .searching
                        .run(async move { search::run(&gateway, &live, search).await })
                        .await??,
                )
            }
            "/v1/check" => {
                let (checks, sent) = self.read_with_sent(body, MAX_BODY, &live).await?;
                descriptor::forbid_limit(sent)?;
                json(&api::check(gateway, &live, typed(checks)?).await?)
            }
            "/v1/peek" => {
                let (one, sent) = self.read_with_sent(body, MAX_BODY, &live).await?;
                json(&api::peek(gateway, &live, typed(one)?, sent).await?)
            }
            "/v1/reset" => {
                let (mut one, sent) = self.read_with_sent(body, MAX_BODY, &live).await?;
                let quota = one.as_object_mut().and_then(|members| members.remove("quota"));
                json(&api::reset(gateway, &live, typed(one)?, quota, sent).await?)
            }
            "/v1/lookup" => {
                let mut request = self.read_json(body, MAX_BODY).await?;
                accounts::as_id(&mut request);
                json(&lookup::run(gateway, &live, typed(request)?).await?)
            }
            "/v1/accounts" if is_post => json(
                &accounts::set(gateway, &live, typed(self.read_plain(body, MAX_LIST).await?)?)
                    .await?,
            ),
            "/v1/accounts" => json(&accounts::list(gateway, query()?).await?),
            "/v1/accounts/remove" => json(
                &accounts::remove(gateway, typed(self.read_plain(body, MAX_BODY).await?)?).await?,
            ),
            "/v1/credits" => json(&credits::add(gateway, &live, self.read(body).await?).await?),
            "/v1/usage" => self.usage.respond(&self.gateway, head.uri.query()).await?,
            "/v1/export" => json(&transfer::export(gateway, query()?).await?),
            "/v1/import" => json(
                &transfer::import(gateway, &live, typed(self.read_plain(body, MAX_LIST).await?)?)
                    .await?,
            ),
            "/v1/settle" => {
                json(&self.receipts.settle(gateway, &live, self.read(body).await?).await?)
            }
            "/v1/renew" => json(&receipts::renew(&live, self.read(body).await?).await?),
            "/v1/overrides" if is_post => {
                json(&overrides::set(gateway, &live, self.read_json(body, MAX_LIST).await?).await?)
            }
            "/v1/overrides" => json(&overrides::list(gateway, &live, query()?).await?),
            "/v1/overrides/remove" => {
                json(&overrides::remove(gateway, &live, self.read(body).await?).await?)
            }
            "/v1/bans" if is_post => {
                json(&bans::set(gateway, &live, self.read(body).await?).await?)
            }
            "/v1/bans" => json(&bans::list(gateway, &live, query()?).await?),
            "/v1/bans/remove" => json(&bans::remove(gateway, &live, self.read(body).await?).await?),
            "/v1/loss/dismiss" => {
                let was_reported = gateway.engine.store.registry.loss().is_some();
                gateway.engine.store.registry.dismiss_loss().await?;
                json(&serde_json::json!({"dismissed": was_reported}))
            }
            _ => page::file(path).ok_or_else(|| {
                let detail = "there is no such route; see /openapi.json";
                Problem::new(StatusCode::NOT_FOUND, "not_found", detail)
            })?,
        })
    }

    /// A report on thousands of rules takes a while, so it is made on another thread, one at a time.
    async fn report(
        &self,
        make: impl FnOnce(&Gateway) -> String + Send + 'static,
    ) -> Result<String, Problem> {
        let gateway = self.gateway.clone();
        self.reporting.run(async move { make(&gateway) }).await
    }

    async fn read<T: DeserializeOwned>(&self, body: Upload) -> Result<T, Problem> {
        typed(self.read_json(body, MAX_BODY).await?)
    }

    async fn read_json(&self, body: Upload, max_bytes: usize) -> Result<Value, Problem> {
        Ok(self.read_with_sent(body, max_bytes, &self.gateway.engine.live()).await?.0)
    }

    /// For a body that names no client.
    async fn read_plain(&self, body: Upload, max_bytes: usize) -> Result<Value, Problem> {
        request::json(body, max_bytes, self.gateway.engine.started_with.limits.header_timeout).await
    }

    async fn read_with_sent<'a>(
        &self,
        body: Upload,
        max_bytes: usize,
        live: &'a Live,
    ) -> Result<(Value, Option<SentLimit<'a>>), Problem> {
        let mut value = self.read_plain(body, max_bytes).await?;
        accounts::translate(&mut value, &self.gateway).await?;
        let sent = descriptor::translate(&mut value, live)?;
        Ok((value, sent))
    }
}

/// The methods of a route, as the `Allow` header lists them.
fn methods(path: &str) -> &'static str {
    match path {
        "/v1/overrides" | "/v1/bans" | "/v1/accounts" => "GET, HEAD, POST",
        "/v1/status" | "/v1/clients" | "/v1/instances" | "/v1/usage" | "/v1/export" => "GET, HEAD",
        _ if path.starts_with("/v1/") => "POST",
        _ => "GET, HEAD",
    }
}

fn metrics(gateway: &Gateway) -> String {
    let Engine { store, budgets, reload_error, .. } = &*gateway.engine;
    let live = gateway.engine.live();
    let gauges = Gauges {
        waiting: budgets.waiting.used(),
        body_bytes: budgets.bodies.used(),
        jwt_keys: live.issuer.as_ref().map_or(0, Issuer::key_count),
        has_reload_failed: reload_error.lock().is_some(),
        is_jwks_failing: live.issuer.as_ref().and_then(Issuer::error).is_some(),
    };
    gateway.metrics.encode(&gateway.engine, store.health().err().as_ref(), gauges, &live.rules)
}
