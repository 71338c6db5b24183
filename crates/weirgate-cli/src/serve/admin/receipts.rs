//! Receipts as text, which any instance can settle, once.
//!
//! A receipt carries its own charges. In Redis, that it has been settled is a counter with a limit
//! of one for as long as the receipt is valid.

use std::time::{Duration, SystemTime};

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use http::StatusCode;
use parking_lot::Mutex;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use weirgate::store::StoreError;
use weirgate::{Algorithm, Clock, Limiter, OnStoreFailure, Quota, Reason, Receipt};

use super::api::unavailable;
use super::settled::Settled;
use crate::serve::body::Problem;
use crate::serve::gateway::{Gateway, Live};

const VALID_FOR: Duration = Duration::from_secs(3600);
/// For the difference between instances' clocks.
const MARGIN: Duration = Duration::from_secs(300);

#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settlement {
    receipt: String,
    cost: u64,
}

fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}

/// A digest of the rest, then when it was made, a random number and the charges.
pub fn write(receipt: Receipt) -> String {
    let rest = [&now().to_le_bytes()[..], &fastrand::u64(..).to_le_bytes(), &receipt.into_bytes()]
        .concat();
    BASE64_URL_SAFE_NO_PAD.encode([&Sha256::digest(&rest)[..16], &rest].concat())
}

fn read(bytes: &[u8]) -> Option<(&[u8; 16], u64, &[u8])> {
    let (digest, rest) = bytes
        .split_first_chunk()
        .filter(|(digest, rest)| Sha256::digest(rest).starts_with(*digest))?;
    Some((digest, u64::from_le_bytes(*rest.first_chunk()?), rest.get(16..)?))
}

/// Which receipts have been settled.
pub enum Receipts {
    Shared(Limiter),
    /// Apart from the memory store, so that receipts and clients cannot push each other out.
    Local(Mutex<Settled>),
}

impl Receipts {
    pub fn new(gateway: &Gateway) -> Self {
        if !gateway.store.is_shared() {
            return Self::Local(Mutex::new(Settled::new(VALID_FOR + MARGIN)));
        }
        let once = Quota::new(1, VALID_FOR + MARGIN).expect("once an hour is a quota");
        // No rule can have this name.
        let settled = Limiter::new("#settled", once.with_algorithm(Algorithm::FixedWindow));
        Self::Shared(gateway.store.attach(settled).on_store_failure(OnStoreFailure::Deny))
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
        live: &Live,
        Settlement { receipt, cost }: Settlement,
    ) -> Result<Value, Problem> {
        let bad = |detail: &dyn ToString| {
            Problem::new(StatusCode::BAD_REQUEST, "bad_receipt", detail.to_string())
        };
        let bytes = BASE64_URL_SAFE_NO_PAD.decode(receipt).unwrap_or_default();
        let (id, made, charges) =
            read(&bytes).ok_or_else(|| bad(&"this is not a receipt, or it is damaged"))?;
        if now().saturating_sub(made) > VALID_FOR.as_secs() {
            return Err(bad(&"the receipt is more than an hour old, so its charge stands"));
        }
        let receipt =
            Receipt::from_bytes(charges, |name| Some(live.rules.named(name)?.limiter.clone()))
                .map_err(|error| bad(&error))?;
        let is_first = self.claim(id).await.map_err(unavailable)?;
        if is_first {
            receipt.settle(cost).await.map_err(unavailable)?;
        }
        Ok(json!({"settled": is_first}))
    }
}
