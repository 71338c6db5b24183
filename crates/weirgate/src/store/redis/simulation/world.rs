//! Starting a simulation, and making checks in it.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};

use super::network::{self, Network, SharedNetwork};
use super::servers::{Account, Servers};
use crate::algorithm::Operation;
use crate::store::{Batch, Entry, NamedQuota, Store, StoreError};
use crate::{Clock, Key, RedisStore};

pub(super) const TIMEOUT: Duration = Duration::from_millis(250);
/// The quota of every key.
pub(super) const LIMIT: u64 = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Deployment {
    /// One name, which leads to the new primary after a failover.
    Single,
    Sentinel,
    Cluster,
    ClusterAcrossSlots,
}

/// What a caller was told.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Answer {
    Admitted,
    Refused,
    Overloaded,
    /// The store failed, and promises that it charged nothing.
    Unapplied,
    /// The store failed, and may have charged.
    Unknown,
}

#[derive(Clone)]
pub(super) struct World {
    deployment: Deployment,
    network: SharedNetwork,
    quota: NamedQuota,
}

/// Runs `test` in simulated time, with healthy servers that are 1 ms away.
pub(super) fn simulate<T>(
    seed: u64,
    deployment: Deployment,
    test: impl AsyncFnOnce(World) -> T,
) -> T {
    fastrand::seed(seed);
    let is_cluster = matches!(deployment, Deployment::Cluster | Deployment::ClusterAcrossSlots);
    let network = Arc::new(Mutex::new(Network {
        servers: Servers::new(if is_cluster { 2 } else { 1 }),
        round_trip: Duration::from_millis(1),
        jitter: Duration::ZERO,
        time_per_word: Duration::ZERO,
        faults: VecDeque::new(),
        connections: 0,
    }));
    let quota = NamedQuota::new("api".into(), format!("{LIMIT}/1h").parse().unwrap());
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_time().start_paused(true).build().unwrap();
    let test = test(World { deployment, network, quota });
    let result =
        runtime.block_on(async { tokio::time::timeout(Duration::from_secs(60), test).await });
    result.expect("the simulation must end within a simulated minute")
}

impl World {
    pub fn network(&self) -> MutexGuard<'_, Network> {
        self.network.lock()
    }

    /// Opens a store, as another instance would.
    pub fn open_store(&self) -> RedisStore {
        let url = match self.deployment {
            Deployment::Single => "redis://primary",
            Deployment::Sentinel => "redis+sentinel://sentinel:1/main",
            _ => "redis+cluster://server:1,server:3",
        };
        let settings = RedisStore::builder()
            .timeout(TIMEOUT)
            .clock(Clock::tokio())
            .across_slots(self.deployment == Deployment::ClusterAcrossSlots);
        let mut config = settings.config(url).unwrap();
        let network = self.network.clone();
        config.connector.simulated = Some(Box::new(move |address| {
            Box::pin(network::dial(network.clone(), address.clone()))
        }));
        let (store, io) = RedisStore::new(config, 50_000);
        tokio::spawn(io);
        store
    }

    /// Sends the operation now. The future only waits for its answer.
    pub fn apply(
        &self,
        store: &RedisStore,
        key: u64,
        operation: Operation,
    ) -> impl Future<Output = Answer> + use<> {
        let reply = store.apply(Batch::new(&[&self.entry(key, operation)], None));
        async move {
            match reply.await {
                Ok(states) if states.is_refusal() => Answer::Refused,
                Ok(_) => Answer::Admitted,
                Err(error) => Answer::of(&error),
            }
        }
    }

    pub fn check(&self, store: &RedisStore, key: u64) -> impl Future<Output = Answer> + use<> {
        self.apply(store, key, Operation::Check(1))
    }

    /// What the servers have done to the key's counter.
    pub fn account(&self, key: u64) -> Account {
        let name = format!("weirgate:1:{}", self.entry(key, Operation::Reset).id());
        self.network().servers.ledger.get(&name).copied().unwrap_or_default()
    }

    fn entry(&self, key: u64, operation: Operation) -> Entry {
        Entry::new(self.quota.clone(), Key::from(key), operation)
    }
}

impl Answer {
    fn of(error: &StoreError) -> Self {
        if error.is_overloaded() {
            Self::Overloaded
        } else if error.is_unapplied() {
            Self::Unapplied
        } else {
            Self::Unknown
        }
    }
}
