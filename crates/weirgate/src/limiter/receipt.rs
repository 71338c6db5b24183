use std::fmt;
use std::time::Duration;

use super::Limiter;
use super::run::{Item, Progress, Run};
use crate::algorithm::Mark;
use crate::store::{Entry, Held, Operation, Rule, StoreError};
use crate::{Algorithm, Error, Key, Pending, Quota};

const VERSION: u8 = 1;

/// The right to correct one [reserved](crate::Charge::reserve) charge, once. Dropping it keeps the
/// charge as it is.
///
/// ```
/// let tokens = weirgate::Limiter::new("tokens", "1000/1m".parse()?);
///
/// let (decision, receipt) = tokens.charge("alice").cost(800).reserve().wait();
/// assert_eq!(decision.remaining(), 200);
///
/// receipt.settle(300).wait()?;
/// assert_eq!(tokens.peek("alice").wait().remaining(), 700);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Receipt(Vec<Item>);

impl Receipt {
    pub(super) fn new(run: &mut Run) -> Self {
        Self(run.items.drain(..).filter(|item| item.progress == Progress::Charged).collect())
    }

    /// Replaces the reserved cost with the true one.
    ///
    /// What is above the estimate is charged now, even past the limit. What is below comes back,
    /// as far as the charge still holds it: a window that has passed, or tokens that have refilled,
    /// are not given twice.
    ///
    /// If only some of the joined charges were given a [`cost`](crate::Charge::cost), only those
    /// change. So one receipt can cover a limit on tokens and a limit on requests.
    pub fn settle(self, cost: u64) -> Pending<Result<(), StoreError>> {
        self.correct(|item| item.flat.saturating_add(item.estimates.saturating_mul(cost)))
    }

    /// Gives back all that the charges still hold.
    pub fn refund(self) -> Pending<Result<(), StoreError>> {
        self.correct(|_| 0)
    }

    /// Narrows the receipt to the limiters whose name `wanted` accepts. The other charges stand.
    #[must_use]
    pub fn only(mut self, wanted: impl Fn(&str) -> bool) -> Self {
        self.0.retain(|item| wanted(item.entry.name()));
        self
    }

    fn correct(self, true_cost: impl Fn(&Item) -> u64) -> Pending<Result<(), StoreError>> {
        let mut run = Run::new(Operation::Settle);
        for mut item in self.0 {
            (item.entry.cost, item.progress) = (true_cost(&item), Progress::Waiting);
            if item.entry.cost != item.entry.held.cost {
                run.items.push(item);
            }
        }
        run.finish(|run| run.result())
    }

    /// The receipt as bytes, to be settled in another process that shares the store.
    ///
    /// The bytes hold the keys, and are neither secret nor signed. It is up to you that they are
    /// settled only once.
    pub fn into_bytes(self) -> Vec<u8> {
        let mut bytes = vec![VERSION];
        for Item { entry, estimates, flat, local, .. } in &self.0 {
            let (Quota { limit, burst, period, algorithm }, Held { cost, mark }) =
                (entry.quota(), entry.held);
            let name = entry.name().as_bytes();
            let flags =
                u64::from(mark.generation) << 16 | u64::from(*local) << 8 | algorithm as u64;
            let words = [
                limit,
                burst,
                period,
                cost,
                mark.time,
                *estimates,
                *flat,
                flags,
                name.len() as u64,
            ];
            bytes.extend(words.into_iter().flat_map(u64::to_le_bytes));
            bytes.extend(name.iter().chain(entry.key.encoded()));
        }
        bytes
    }

    /// Reads what [`into_bytes`](Self::into_bytes) wrote. `limiter` finds a limiter by its name.
    ///
    /// # Errors
    ///
    /// If the bytes are not a receipt, or a limiter is not found.
    pub fn from_bytes(
        bytes: &[u8],
        limiter: impl Fn(&str) -> Option<Limiter>,
    ) -> Result<Self, Error> {
        let damaged = || Error::new("this is not a receipt, or it is damaged");
        let mut rest = bytes.strip_prefix(&[VERSION]).ok_or_else(damaged)?;
        let mut items: Vec<Item> = Vec::new();
        while !rest.is_empty() {
            let (entry, [estimates, flat, local]) = read_entry(&mut rest).ok_or_else(damaged)?;
            let unknown = || {
                Error::new(format!("the receipt is for {:?}, which is unknown here", entry.name()))
            };
            let mut item = Item::new(limiter(entry.name()).ok_or_else(unknown)?.0, entry);
            (item.estimates, item.flat, item.local) = (estimates, flat, local != 0);
            // A batch must not name a counter twice.
            item.alone = !items.is_empty();
            items.push(item);
        }
        Ok(Self(items))
    }
}

fn read_entry(rest: &mut &[u8]) -> Option<(Entry, [u64; 3])> {
    let words = rest.split_off(..72)?.as_chunks().0;
    let [limit, burst, period, cost, time, estimates, flat, flags, name] =
        std::array::from_fn(|at| u64::from_le_bytes(words[at]));
    let name = str::from_utf8(rest.split_off(..usize::try_from(name).ok()?)?).ok()?;
    let key;
    (key, *rest) = Key::decode(rest)?;
    let quota =
        Quota::new(limit, Duration::from_micros(period)).and_then(|q| q.with_burst(burst)).ok()?;
    let rule =
        Rule::new(name.into(), quota.with_algorithm(*Algorithm::ALL.get(flags as u8 as usize)?));
    let held = Held { cost, mark: Mark { time, generation: (flags >> 16) as u16 } };
    let entry = Entry { rule, key, cost, held };
    (cost <= burst && time >> 53 == 0).then_some((entry, [estimates, flat, flags >> 8 & 1]))
}

impl fmt::Debug for Receipt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let held =
            self.0.iter().map(|Item { entry, .. }| (entry.name(), entry.key, entry.held.cost));
        f.debug_list().entries(held).finish()
    }
}
