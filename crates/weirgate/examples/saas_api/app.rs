//! The routes and their limits.

use std::convert::Infallible;
use std::time::Duration;

use axum::body::Body;
use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode};
use axum::routing::{get, post};
use axum::{Json, Router};
use futures_util::{StreamExt, stream};
use serde::Deserialize;
use serde_json::{Value, json};
use weirgate::{Decision, Limiter, MemoryStore, Permit, Quota, RateLimitLayer};

use crate::accounts::{Accounts, Plan, Plans};
use crate::error::ApiError;

/// The words that are reserved for each response.
const MAX_WORDS: u64 = 60;

#[derive(Deserialize)]
pub struct Limits {
    anonymous: Quota,
    exports: Quota,
    plans: Plans,
}

#[derive(Clone)]
struct App {
    accounts: Accounts,
    exports: Limiter,
}

pub fn router(limits: Limits, store: &MemoryStore) -> Router {
    let limiter = |name, quota| Limiter::new(name, quota).with_store(store.clone());
    let accounts = Accounts(limits.plans);

    let requests = by_plan(limiter("requests", limits.anonymous), &accounts, |plan| plan.requests)
        .per_route()
        .skip(|request| request.route() == "/healthz");
    let words = by_plan(limiter("words", Quota::per_minute(0)), &accounts, |plan| vec![plan.words])
        .charge(|_, charge| Ok(charge.cost(MAX_WORDS)));

    Router::new()
        .route("/healthz", get("ok"))
        .route("/projects/{id}", get(project))
        .route("/exports", post(export))
        .route("/complete", post(complete).layer(words))
        .layer(requests)
        .with_state(App { accounts, exports: limiter("exports", limits.exports) })
}

/// Counts an account under its plan. Anyone else counts by address, under the limiter's own quota.
fn by_plan(
    limiter: Limiter,
    accounts: &Accounts,
    quotas: fn(Plan) -> Vec<Quota>,
) -> RateLimitLayer {
    let accounts = accounts.clone();
    RateLimitLayer::new(limiter).respond_with(ApiError::Limited).look_up(move |request, charge| {
        let account = accounts.find(&request.headers);
        async move {
            Ok(match account.await {
                Some(account) => charge.key(account.id).plan(quotas(account.plan)),
                None => charge,
            })
        }
    })
}

async fn project(Path(id): Path<u64>, decision: Decision) -> Json<Value> {
    Json(json!({"id": id, "rate_limit": decision}))
}

async fn export(State(app): State<App>, headers: HeaderMap) -> Result<StatusCode, ApiError> {
    let account = app.accounts.find(&headers).await.ok_or(ApiError::UnknownKey)?;
    app.exports.check(account.id).await.or_reject()?;
    Ok(StatusCode::ACCEPTED)
}

/// Says the prompt back, word by word. A client that leaves early pays for the words that it got.
async fn complete(permit: Permit, prompt: String) -> Body {
    let words = prompt.split_whitespace().take(MAX_WORDS as usize);
    let words: Vec<String> = words.map(|word| format!("{word} ")).collect();

    let slowly = stream::iter(words).then(|word| async {
        tokio::time::sleep(Duration::from_millis(50)).await;
        word
    });
    let counted = slowly.inspect(move |_| permit.add_used(1));
    Body::from_stream(counted.chain(stream::iter(["\n".to_owned()])).map(Ok::<_, Infallible>))
}
