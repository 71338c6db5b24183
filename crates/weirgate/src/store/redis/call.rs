//! One call of the script: jobs into arguments, and its reply into readings.

use std::collections::HashMap;
use std::sync::LazyLock;

use redis::{Cmd, Value};
use smallvec::{SmallVec, smallvec};

use super::job::{Counter, Job};
use crate::Algorithm;
use crate::algorithm::bucket::Span;
use crate::algorithm::{NEVER, Reading};
use crate::quota::MAX_UNITS;
use crate::store::{Operation, Readings};

const SCRIPT: &str = concat!(
    "local function any_counter(...)\n",
    include_str!("counters.lua"),
    "end\n",
    include_str!("script.lua")
);
static SCRIPT_SHA1: LazyLock<String> =
    LazyLock::new(|| sha1_smol::Sha1::from(SCRIPT).digest().to_string());

/// A call takes no more jobs once it has this many counters. That bounds how long it blocks Redis,
/// and leaves it other calls to work on while we read the reply.
pub(super) const FULL: usize = 64;
/// With the bound on a batch, this keeps each index within a byte.
pub(super) const MOST_JOBS: usize = 128;

const CHECK: u8 = 1;
const PEEK: u8 = 2;
const SPEND: u8 = 3;
const REFUND: u8 = 4;
const RESET: u8 = 5;

type Terms = SmallVec<[u8; 72]>;

/// A call of no jobs, which loads the script and shows that we may run it.
pub(super) fn probe() -> Cmd {
    redis::cmd("EVAL").arg(SCRIPT).arg(0).arg("").arg(0).arg("").take()
}

#[derive(Default)]
pub(super) struct Call {
    #[expect(clippy::vec_box, reason = "jobs are large, and move from queue to queue")]
    pub jobs: Vec<Box<Job>>,
    /// The indexes of the jobs that the script does as one, in its order.
    folds: Vec<SmallVec<[u8; 16]>>,
}

impl Call {
    /// `time` comes from an injected clock.
    pub fn command(&mut self, time: Option<u64>) -> Cmd {
        // Each key's index, and the last fold that used it.
        let mut seen: HashMap<&str, (u8, usize), ahash::RandomState> =
            HashMap::with_capacity_and_hasher(self.jobs.len(), ahash::RandomState::new());
        let (mut keys, mut all_terms, mut program) = (Vec::new(), Vec::<Terms>::new(), Vec::new());
        let mut repeats_at = Vec::new();
        for (index, job) in self.jobs.iter().enumerate() {
            let mut last_folds =
                job.counters.iter().map(|counter| seen.get(&*counter.name).map(|&(_, fold)| fold));
            if let Some(Some(fold)) = last_folds.next()
                && last_folds.all(|other| other == Some(fold))
                && job.repeats(&self.jobs[usize::from(self.folds[fold][0])])
            {
                self.folds[fold].push(index as u8);
                program[repeats_at[fold]] += 1;
                continue;
            }
            repeats_at.push(program.len() + 1);
            program.extend([job.counters.len() as u8, 1]);
            let possible =
                job.counters.iter().all(|counter| counter.cost <= counter.meter.quota.burst);
            for counter in &job.counters {
                let (key, fold) = seen.entry(&counter.name).or_insert_with(|| {
                    keys.push(&counter.name);
                    (keys.len() as u8, 0)
                });
                *fold = self.folds.len();
                let terms = terms(job.operation, counter, possible);
                let known =
                    all_terms.iter().position(|other| *other == terms).unwrap_or_else(|| {
                        all_terms.push(terms);
                        all_terms.len() - 1
                    });
                program.extend([*key, known as u8 + 1]);
            }
            self.folds.push(smallvec![index as u8]);
        }

        let mut command =
            Cmd::with_capacity(keys.len() + all_terms.len() + 6, 128 + 80 * keys.len());
        if self.jobs.iter().any(|job| job.detours.spell_out) {
            command.arg("EVAL").arg(SCRIPT);
        } else {
            command.arg("EVALSHA").arg(&*SCRIPT_SHA1);
        }
        let time = time.map(|time| time.to_string()).unwrap_or_default();
        command.arg(keys.len()).arg(keys).arg(time).arg(fastrand::u16(..)).arg(program);
        all_terms.iter().for_each(|terms| _ = command.arg(&terms[..]));
        command
    }

    /// Answers the jobs, and returns those that now have a charge to take back. Returns `None`, with
    /// some unanswered, if the reply is not the script's.
    pub fn answer(&mut self, reply: &[Value]) -> Option<impl Iterator<Item = Box<Job>> + use<>> {
        let mut reversed = 0_u128;
        let (now, mut rest) =
            reply.split_first().and_then(|(now, rest)| Some((number(now)?, rest)))?;
        for fold in &self.folds {
            let (admitted, levels) = Level::read(&mut rest, &self.jobs[usize::from(fold[0])])?;
            let admitted = admitted.min(fold.len() as u64);
            for (turn, &index) in (1..).zip(fold) {
                let job = &mut self.jobs[usize::from(index)];
                let asks = job.operation.is_question() && turn > admitted;
                let lines = job.counters.iter().zip(&levels).map(|(counter, level)| {
                    let reading = level.reading(counter, admitted.saturating_sub(turn), asks);
                    (reading, counter.meter.mark(now, reading.reset, level.generation))
                });
                let readings = Readings(lines.collect());
                if job.caller.is_none()
                    && job.operation == Operation::Check
                    && !readings.is_refusal()
                {
                    job.reverse(&readings);
                    reversed |= 1 << index;
                }
                job.answer(Ok(readings));
            }
        }
        let jobs = std::mem::take(&mut self.jobs).into_iter().enumerate();
        Some(jobs.filter(move |(index, _)| reversed >> index & 1 == 1).map(|(_, job)| job))
    }
}

/// A counter after all the repeats of a job.
struct Level {
    /// A window's units, or a bucket's slack.
    used: u64,
    wait: u64,
    reset: u64,
    generation: u16,
}

fn number(value: &Value) -> Option<u64> {
    let &Value::Int(number) = value else { return None };
    u64::try_from(number).ok().filter(|number| number >> 53 == 0)
}

impl Level {
    /// How many of a job's repeats were admitted, and each of its counters. A negative number stands
    /// for all that where one admission was appended to a log.
    fn read(reply: &mut &[Value], job: &Job) -> Option<(u64, SmallVec<[Self; 2]>)> {
        let first = reply.split_off_first()?;
        if let (&Value::Int(short @ ..0), [counter]) = (first, &job.counters[..]) {
            let (short, reset) = (short.unsigned_abs(), counter.meter.quota.period);
            return Some((
                1,
                smallvec![Self { used: short >> 16, wait: 0, reset, generation: short as u16 }],
            ));
        }
        let levels = job.counters.iter().map(|_| {
            let mut next = || number(reply.split_off_first()?);
            Some(Self { used: next()?, wait: next()?, reset: next()?, generation: next()? as u16 })
        });
        Some((number(first)?, levels.collect::<Option<_>>()?))
    }

    /// What the counter showed before the `later` repeats. `asks` is whether its cost is unpaid.
    fn reading(&self, Counter { meter, cost, .. }: &Counter, later: u64, asks: bool) -> Reading {
        let (paid_later, never) = (later.saturating_mul(*cost), asks && *cost > meter.quota.burst);
        let reading = if meter.quota.algorithm == Algorithm::TokenBucket {
            let debt = Span { micros: self.reset, slack: self.used % meter.rate.ticks };
            let debt = meter.rate.subtract(debt, meter.rate.span(paid_later));
            meter.rate.reading(debt, if asks && !never { *cost } else { 0 })
        } else {
            let remaining = meter.quota.limit.saturating_sub(self.used.saturating_sub(paid_later));
            Reading { remaining, wait: if asks { self.wait } else { 0 }, reset: self.reset }
        };
        Reading { wait: if never { NEVER } else { reading.wait }, ..reading }
    }
}

/// What the script needs to know of a counter, with all the dividing done.
fn terms(
    operation: Operation,
    Counter { meter, cost, held, .. }: &Counter,
    possible: bool,
) -> Terms {
    let (quota, rate) = (&meter.quota, &meter.rate);
    let (operation, units) = match operation {
        Operation::Check if possible => (CHECK, *cost),
        Operation::Check | Operation::Peek => (PEEK, if *cost > quota.burst { 0 } else { *cost }),
        Operation::Settle if *cost >= held.cost => (SPEND, cost - held.cost),
        Operation::Settle => (REFUND, held.cost - cost),
        Operation::Reset => (RESET, 0),
    };
    let mut terms = smallvec![operation, quota.algorithm.letter()];
    let mut put = |numbers: &[u64]| {
        numbers
            .iter()
            .for_each(|number| Terms::extend_from_slice(&mut terms, &number.to_be_bytes()[1..]));
    };
    if quota.algorithm == Algorithm::TokenBucket {
        let span = rate.span(units);
        put(&[span.micros, span.slack, rate.capacity.micros, rate.capacity.slack, rate.ticks]);
        if operation == REFUND {
            let span = rate.span(held.cost);
            put(&[span.micros, span.slack]);
        }
    } else {
        put(&[units.min(MAX_UNITS), quota.limit, quota.period]);
    }
    if operation == REFUND {
        put(&[held.mark.time, held.mark.generation.into()]);
    }
    terms
}
