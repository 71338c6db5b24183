//! The script, and how it is told what to do to a counter.

use std::sync::LazyLock;

use redis::Cmd;
use smallvec::{SmallVec, smallvec};

use crate::Algorithm;
use crate::algorithm::{Held, Operation, StoreId};
use crate::quota::MAX_UNITS;
use crate::store::Entry;

/// The general code is the body of a function, so that a call that does not need it does not pay for
/// defining it.
pub(super) const TEXT: &str = concat!(
    include_str!("constants.lua"),
    "local function general_code(...)\n",
    include_str!("counters.lua"),
    "end\n",
    include_str!("main.lua")
);

pub(super) static SHA1: LazyLock<String> =
    LazyLock::new(|| sha1_smol::Sha1::from(TEXT).digest().to_string());

/// As in constants.lua.
#[derive(Clone, Copy)]
enum Action {
    Check = 1,
    Peek = 2,
    Refuse = 3,
    Spend = 4,
    Refund = 5,
    Reset = 6,
}

pub(super) type Terms = SmallVec<[u8; 72]>;

/// A call of no jobs, which loads the script and shows that we may run it.
pub(super) fn probe() -> Cmd {
    redis::cmd("EVAL").arg(TEXT).arg(0).arg("").arg(0).arg("").take()
}

/// What the script needs to know of an entry, with all the dividing done: an action, the algorithm's
/// letter, and then numbers of 7 bytes. The Lua files name them.
pub(super) fn terms(entry: &Entry) -> Terms {
    let quota = entry.quota();
    let rate = &entry.named.meter.rate;
    let operation = entry.operation.in_store(StoreId::SHARED);
    let (action, units) = match operation {
        _ if operation.asked().is_some_and(|cost| cost > quota.burst) => (Action::Refuse, 0),
        Operation::Check(cost) => (Action::Check, cost),
        Operation::Peek(cost) | Operation::Explain(cost) => (Action::Peek, cost),
        Operation::Settle { held, cost } if cost >= held.cost => (Action::Spend, cost - held.cost),
        Operation::Settle { held, cost } => (Action::Refund, held.cost - cost),
        Operation::Reset => (Action::Reset, 0),
    };

    let mut terms: Terms = smallvec![action as u8, quota.algorithm.letter()];
    let mut put = |numbers: &[u64]| {
        for number in numbers {
            terms.extend_from_slice(&number.to_be_bytes()[1..]);
        }
    };
    let is_bucket = quota.algorithm == Algorithm::TokenBucket;
    if is_bucket {
        let span = rate.span(units);
        put(&[span.micros, span.slack, rate.capacity.micros, rate.capacity.slack, rate.ticks]);
    } else {
        put(&[units.min(MAX_UNITS), quota.limit, quota.period]);
    }
    if let (Action::Refund, Operation::Settle { held: Held { cost, mark }, .. }) =
        (action, operation)
    {
        if is_bucket {
            let span = rate.span(cost);
            put(&[span.micros, span.slack]);
        }
        put(&[mark.time, mark.generation.into()]);
    }
    terms
}
