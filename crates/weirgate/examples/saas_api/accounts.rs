//! What stands in for the application's database.

use std::time::Duration;

use axum::http::{HeaderMap, HeaderValue};
use serde::Deserialize;
use weirgate::Quota;

#[derive(Clone, Deserialize)]
pub struct Plan {
    pub requests: Vec<Quota>,
    pub words: Quota,
}

#[derive(Clone, Deserialize)]
pub struct Plans {
    free: Plan,
    pro: Plan,
}

pub struct Account {
    pub id: u64,
    pub plan: Plan,
}

#[derive(Clone)]
pub struct Accounts(pub Plans);

impl Accounts {
    /// The future borrows nothing, so that a look-up can return it.
    pub fn find(&self, headers: &HeaderMap) -> impl Future<Output = Option<Account>> + use<> {
        let api_key = headers.get("x-api-key").cloned();
        let Plans { free, pro } = self.0.clone();
        async move {
            tokio::time::sleep(Duration::from_millis(2)).await;
            match api_key.as_ref().map(HeaderValue::as_bytes)? {
                b"free-key" | b"second-free-key" => Some(Account { id: 1, plan: free }),
                b"pro-key" => Some(Account { id: 2, plan: pro }),
                _ => None,
            }
        }
    }
}
