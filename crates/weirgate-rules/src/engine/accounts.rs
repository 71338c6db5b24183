//! Moves what a key has by itself to the account that it has joined.
//!
//! The admin API does that at once for a key that it is given. Of a key that is given as its SHA-256, only a
//! request shows the counters.

use std::collections::HashSet;
use std::sync::Arc;

use parking_lot::Mutex;
use weirgate::store::StoreError;
use weirgate::{KeyDigest, Limiter, Registry};

use super::instance::Engine;
use crate::rules::{Newcomer, Part, Rules};

/// The most keys that are admitted in the background at a time. The others wait for a later request.
const MAX_JOINING: usize = 256;

/// The keys that are being admitted in the background.
#[derive(Default)]
pub(super) struct Joining(Mutex<HashSet<KeyDigest>>);

/// The limiters that may have counted a key by itself.
fn limiters(rules: &Rules) -> Vec<Limiter> {
    let by_one_value = rules.limiting.iter().filter(
        |rule| matches!(&rule.limit.key[..], [part] if !matches!(part, Part::Global | Part::Path)),
    );
    by_one_value.map(|rule| rule.limiter.clone()).collect()
}

async fn admit(
    newcomer: &Newcomer,
    registry: &Registry,
    limiters: &[Limiter],
) -> Result<(), StoreError> {
    let Newcomer { digest, own, account } = newcomer;
    if !registry.admit_key(digest, own).await? {
        return Ok(());
    }
    // The records come last, since an override says which counters the key has.
    let moves = Vec::from_iter(limiters.iter().map(|limiter| limiter.move_usage(*own, account)));
    let moved = futures_util::future::join_all(moves).await;
    registry.move_records(own, &account.key()).await?;
    moved.into_iter().collect()
}

impl Engine {
    pub async fn admit(&self, newcomer: &Newcomer, rules: &Rules) -> Result<(), StoreError> {
        admit(newcomer, &self.store.lasting_registry(), &limiters(rules)).await
    }

    /// The same for a request, which waits only if its key has something to bring that counts now.
    pub async fn admit_for_request(&self, newcomer: &Newcomer, rules: &Rules) {
        let (registry, limiters) = (self.store.lasting_registry(), limiters(rules));
        if registry.health().is_err() || self.joining.0.lock().contains(&newcomer.digest) {
            return;
        }
        let mut brings_any = registry.has_records(&newcomer.own);
        for limiter in &limiters {
            brings_any = brings_any || limiter.has_use(newcomer.own).await.unwrap_or(false);
        }
        {
            let mut joining = self.joining.0.lock();
            if (joining.len() >= MAX_JOINING && !brings_any) || !joining.insert(newcomer.digest) {
                return;
            }
        }
        let (newcomer, joining): (_, Arc<Joining>) = (newcomer.clone(), self.joining.clone());
        let admitted = tokio::spawn(async move {
            if let Err(cause) = admit(&newcomer, &registry, &limiters).await {
                tracing::warn!(account = newcomer.account.name(), %cause, "a key has not brought all its use along");
            }
            joining.0.lock().remove(&newcomer.digest);
        });
        if brings_any {
            _ = admitted.await;
        }
    }
}
