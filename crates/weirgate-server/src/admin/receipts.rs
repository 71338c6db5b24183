//! Receipts: permits as text, which any instance can settle once.
//!
//! A receipt carries its own charges. In Redis, a counter with a limit of one marks it as settled for as
//! long as it is valid.

use std::sync::LazyLock;
use std::time::{Duration, SystemTime};

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use http::StatusCode;
use parking_lot::Mutex;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use weirgate::http::Settlement::{Cost, Keep, Priced};
use weirgate::store::StoreError;
use weirgate::{Algorithm, Clock, Limiter, OnStoreFailure, Permit, Quota, Reason};
use weirgate_rules::engine::Live;
use weirgate_rules::web::problem::Problem;

use super::credits::{Amount, Price, cost_and_price};
use super::settled::Settled;
use crate::gateway::Gateway;

const VALID_FOR: Duration = Duration::from_secs(3600);
/// Allows for skew between instances' clocks.
const MARGIN: Duration = Duration::from_secs(300);

#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settlement {
    receipt: String,
    /// Without a cost, the reserved cost stands.
    cost: Option<Amount>,
    dollars: Option<Price>,
}

#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Renewal {
    receipt: String,
}

fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}

/// Identifies this process. It is the prefix of each receipt's nonce.
static OURS: LazyLock<[u8; 4]> = LazyLock::new(random_bytes);

fn random_bytes() -> [u8; 4] {
    fastrand::u32(..).to_le_bytes()
}

/// A receipt is a digest of the rest, the time of issue, a nonce and the permit's bytes.
pub fn write(permit: Permit) -> String {
    let rest = [&now().to_le_bytes()[..], &*OURS, &random_bytes(), &permit.into_bytes()].concat();
    BASE64_URL_SAFE_NO_PAD.encode([&Sha256::digest(&rest)[..16], &rest].concat())
}

struct Presented {
    id: [u8; 16],
    is_too_old: bool,
    is_ours: bool,
    charges: Vec<u8>,
}

fn bad(detail: impl ToString) -> Problem {
    Problem::new(StatusCode::BAD_REQUEST, "bad_receipt", detail)
}

fn read(text: &str) -> Result<Presented, Problem> {
    let damaged = || bad("this is not a receipt, or it is damaged");
    let bytes = BASE64_URL_SAFE_NO_PAD.decode(text).map_err(|_| damaged())?;
    let (&id, rest) = bytes
        .split_first_chunk()
        .filter(|(digest, rest)| Sha256::digest(rest).starts_with(*digest))
        .ok_or_else(damaged)?;
    let (&made, rest) = rest.split_first_chunk().ok_or_else(damaged)?;
    let (random, charges) = rest.split_at_checked(8).ok_or_else(damaged)?;
    Ok(Presented {
        id,
        is_too_old: now().saturating_sub(u64::from_le_bytes(made)) > VALID_FOR.as_secs(),
        is_ours: random.starts_with(&*OURS),
        charges: charges.into(),
    })
}

fn limiter_in(live: &Live) -> impl Fn(&str) -> Option<Limiter> {
    |name| Some(live.rules.named(name)?.limiter.clone())
}

/// A slot can be held for longer than its receipt can be settled.
pub async fn renew(live: &Live, renewal: Renewal) -> Result<Value, Problem> {
    let renewing =
        Permit::renew(&read(&renewal.receipt)?.charges, limiter_in(live)).map_err(bad)?;
    Ok(json!({"renewed": renewing.await?}))
}

/// Which receipts have been settled.
pub enum Receipts {
    Shared(Limiter),
    /// Separate from the memory store, so that receipts and clients' counters cannot evict each other.
    Local(Mutex<Settled>),
}

impl Receipts {
    pub fn new(gateway: &Gateway) -> Self {
        if !gateway.engine.store.is_shared() {
            return Self::Local(Mutex::new(Settled::new(VALID_FOR + MARGIN)));
        }
        let once = Quota::new(1, VALID_FOR + MARGIN).expect("once an hour is a quota");
        // No rule can have this name.
        let settled = Limiter::new("#settled", once.with_algorithm(Algorithm::FixedWindow));
        Self::Shared(
            gateway.engine.store.attach(settled, false).on_store_failure(OnStoreFailure::Deny),
        )
    }

    /// Whether this is the first time that the receipt is settled.
    async fn claim(&self, id: &[u8; 16]) -> Result<bool, StoreError> {
        match self {
            Self::Local(settled) => Ok(settled.lock().insert(*id, Clock::default().now())),
            Self::Shared(limiter) => match limiter.check(id).await.reason() {
                Reason::WithinLimit => Ok(true),
                Reason::LimitReached => Ok(false),
                _ => Err(StoreError::failed(
                    "the receipt may be spent, and its reserved charge stands",
                )),
            },
        }
    }

    pub async fn settle(
        &self,
        gateway: &Gateway,
        live: &Live,
        Settlement { receipt, cost, dollars }: Settlement,
    ) -> Result<Value, Problem> {
        let (cost, price) = cost_and_price(cost, dollars)?;
        let settlement = price.map_or(cost.map_or(Keep, Cost), |price| Priced(cost, price));
        let Presented { id, is_too_old, is_ours, charges } = read(&receipt)?;
        // Dropping a permit settles it, so none is kept until the receipt is known to be unspent.
        let permit = || Permit::from_bytes(&charges, limiter_in(live)).map_err(bad);
        permit()?.forget();
        if is_too_old {
            permit()?.free_slots().await?;
            return Err(bad(
                "the receipt is more than an hour old, so its charge stands; its slots are free",
            ));
        }
        // The state file keeps the charges, but not which receipts have been settled.
        if !is_ours && gateway.engine.store.memory.file().is_some() {
            return Err(bad("the receipt is from before a restart, so its charge stands"));
        }
        let is_first = self.claim(&id).await?;
        if is_first {
            let permit = permit()?;
            let settled = permit.settle_each(|_| Some(settlement));
            let freed = permit.free_slots();
            settled.await.and(freed.await)?;
        }
        Ok(json!({"settled": is_first}))
    }
}
