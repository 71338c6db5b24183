//! Bans keys that exceeded their quota.
//!
//! Kept charges are counted in a second counter, named `NAME#kept`. The first also holds charges that
//! may yet be refunded, which must not earn a ban.

use std::sync::{Arc, Once};

use super::item::{Item, Items, Progress};
use super::settings::Settings;
use super::transaction::Transaction;
use crate::algorithm::{Cause, Operation};
use crate::store::StoreError;
use crate::{Key, Pending};

/// Bans the keys that a finished check has refused, and adds the new bans to the transaction.
pub(super) fn ban_refused(transaction: Transaction) -> Pending<Transaction> {
    let is_refused = |item: &Item| {
        item.limiter.bans_for_refusals()
            && item.entry.quota().can_earn_ban()
            && item.ban.is_none()
            && item.pause.is_none()
            && item.progress != Progress::Skipped
            && item.state.is_some_and(|state| state.cause == Cause::LimitReached)
    };
    // A request that a ban has stopped is no offence against any other limiter.
    if transaction.is_banned() || !transaction.items().iter().any(is_refused) {
        return Pending::ready(transaction);
    }
    ban_each(transaction.items().iter().filter(|item| is_refused(item)))
        .map(|()| transaction.with_new_bans())
}

/// Counts kept charges in counters of their own, apart from charges that may yet be refunded. Bans
/// each key whose kept charges have used up its quota.
pub(super) fn count_kept(kept: Items) -> Pending<Result<(), StoreError>> {
    if kept.is_empty() {
        return Pending::ready(Ok(()));
    }
    let ban_exhausted = |transaction: Transaction| {
        let is_used_up =
            |item: &&Item| item.state.is_some_and(|state| state.remaining() < item.cost.total);
        ban_each(transaction.items().iter().filter(is_used_up)).map(|()| transaction.into_result())
    };
    Transaction::settle(kept).finish(|transaction| transaction).then(ban_exhausted).unstoppable()
}

/// The item that adds `cost` to the kept charges of `item`'s counter.
pub(super) fn kept_item(item: &Item, cost: u64) -> Option<Item> {
    let named = item.kept_counter().filter(|_| cost > 0)?;
    let mut kept = item.clone();
    kept.entry.named = named;
    kept.entry.operation = Operation::spend(cost);
    // A ban follows when another such charge would not fit. After a correction the next cost is
    // unknown, so the ban then waits until nothing remains.
    kept.cost.total = if cost == item.cost.total { cost } else { 1 };
    kept.progress = Progress::Waiting;
    kept.state = None;
    kept.enter_window();
    Some(kept)
}

/// Records one offence for each limiter and key, concurrently.
fn ban_each<'a>(items: impl Iterator<Item = &'a Item>) -> Pending<()> {
    let mut offenders: Vec<&Item> = Vec::new();
    for item in items {
        if !offenders.iter().any(|other| other.limiter_key().is_sibling(item.limiter_key())) {
            offenders.push(item);
        }
    }
    let offences = offenders.into_iter().map(|item| ban(item.limiter.clone(), item.entry.key));
    offences.fold(Pending::ready(()), |earlier, next| earlier.then(|()| next))
}

/// Bans `key`, unless it is spared or banned already. A full registry may take no ban.
fn ban(limiter: Arc<Settings>, key: Key) -> Pending<()> {
    let Some(bans) = limiter.bans.clone().filter(|bans| !bans.spare(&key)) else {
        return Pending::ready(());
    };
    let offence = bans.offence(limiter.quotas.name(), &key, limiter.shadow);
    limiter.registry().record_offence(offence).map(move |result| match result {
        Ok(true) => limiter.ban_of(&key).iter().for_each(|ban| bans.report(ban)),
        Ok(false) => {}
        Err(cause) => {
            static LOGGED: Once = Once::new();
            LOGGED.call_once(|| {
                tracing::warn!(%cause, "keys are refused without a ban until others have ended");
            });
        }
    })
}
