//! Tracks a shared store's replies and failures, so that an outage loses nothing.

use super::item::{Item, Location, Progress};
use crate::algorithm::Operation;
use crate::store::{Entry, StoreError};

/// Called after a reply about `item`, from the shared store or from the local store.
pub(super) fn after_reply(item: &mut Item) {
    let Some(state) = item.state else { return };
    let operation = item.entry.operation;
    if item.location == Location::Store {
        item.limiter.exhausted.record(&item.entry, state);
    }
    match (item.location, operation) {
        // A reset also clears what was counted locally during an earlier outage.
        (Location::Store, Operation::Reset) => {
            item.limiter.backlog.forget(&item.entry);
            if item.limiter.local.get().is_some() {
                item.move_to_local();
            }
        }
        (Location::Store, _) => {}
        (Location::Local, _) => {
            let is_in_doubt = std::mem::take(&mut item.is_in_doubt);
            let is_use = matches!(operation, Operation::Settle { .. } | Operation::Credit(_))
                || matches!(item.progress, Progress::Charged(_));
            if is_use && !is_in_doubt && item.entry.quota().is_long_term() {
                item.limiter.backlog.add_local_use(&item.entry);
            }
        }
    }
}

/// Called after a store has failed to reply about `item`. A new charge is left to the failure
/// policy.
pub(super) fn after_failure(item: &mut Item, error: &StoreError, is_new_charge: bool) {
    if item.location == Location::Local {
        return;
    }
    let operation = item.entry.operation;
    item.is_in_doubt = !error.is_unapplied();
    let is_slot = item.entry.quota().is_concurrency();
    let missed = match operation {
        Operation::Check(_) if is_slot && item.is_in_doubt => Some(item.release()),
        Operation::Settle { .. } if is_slot || !(is_new_charge || item.is_in_doubt) => {
            Some(operation)
        }
        _ => None,
    };
    if let Some(operation) = missed {
        item.limiter.backlog.add(&Entry { operation, ..item.entry.clone() });
    }
    if operation.units() < 0 || operation == Operation::Reset {
        item.limiter.exhausted.forget(&item.entry);
    }
}
