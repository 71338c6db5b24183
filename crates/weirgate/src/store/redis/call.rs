//! One call of the script: jobs into arguments, and its reply into readings.

use std::collections::HashMap;

use redis::{Cmd, Value};
use smallvec::{SmallVec, smallvec};

use super::job::{Job, Target};
use super::level::Level;
use super::refusals::Refusals;
use super::script::{self, Terms};
use crate::algorithm::{Operation, StoreId, TIME_BITS};
use crate::store::Readings;

/// A call takes no more jobs once it has this many counters. That bounds how long it blocks Redis,
/// and leaves it other calls to work on while we read the reply.
pub(super) const FULL: usize = 64;
/// With the bound on a batch, this keeps each index within a byte.
pub(super) const MOST_JOBS: usize = 128;

#[derive(Default)]
pub(super) struct Call {
    #[expect(clippy::vec_box, reason = "jobs are large, and move from queue to queue")]
    pub jobs: Vec<Box<Job>>,
    /// In the order in which the script does them.
    folds: Vec<Fold>,
}

/// Identical checks, which the script does as one job that repeats.
struct Fold {
    /// Places in the call's jobs.
    jobs: SmallVec<[u8; 16]>,
    /// Where the arguments say how often it repeats.
    count_at: usize,
}

/// A key of the call.
struct Used {
    /// Its place in `KEYS`, from 1.
    number: u8,
    last_fold: usize,
}

type UsedKeys<'a> = HashMap<&'a str, Used, ahash::RandomState>;

impl Call {
    /// Writes the arguments that main.lua describes. `time` comes from an injected clock.
    pub fn command(&mut self, time: Option<u64>) -> Cmd {
        let mut used = UsedKeys::with_capacity_and_hasher(self.jobs.len(), Default::default());
        let mut keys = Vec::new();
        let mut all_terms: Vec<Terms> = Vec::new();
        let mut program: Vec<u8> = Vec::new();
        for (index, job) in self.jobs.iter().enumerate() {
            if let Some(fold) = last_fold_of_all(job, &used).map(|at| &mut self.folds[at])
                && job.repeats(&self.jobs[usize::from(fold.jobs[0])])
            {
                fold.jobs.push(index as u8);
                program[fold.count_at] += 1;
                continue;
            }
            let count_at = program.len() + 1;
            program.extend([job.targets.len() as u8, 1]);
            for Target { entry, name, .. } in &job.targets {
                let key = used.entry(name).or_insert_with(|| {
                    keys.push(name);
                    Used { number: keys.len() as u8, last_fold: 0 }
                });
                key.last_fold = self.folds.len();
                program.extend([key.number, number_of(script::terms(entry), &mut all_terms)]);
            }
            self.folds.push(Fold { jobs: smallvec![index as u8], count_at });
        }

        let mut command =
            Cmd::with_capacity(keys.len() + all_terms.len() + 6, 128 + 80 * keys.len());
        if self.jobs.iter().any(|job| job.retries.send_script) {
            command.arg("EVAL").arg(script::TEXT);
        } else {
            command.arg("EVALSHA").arg(&*script::SHA1);
        }
        let time = time.map(|time| time.to_string()).unwrap_or_default();
        let generation = fastrand::u16(..);
        command.arg(keys.len()).arg(keys).arg(time).arg(generation).arg(program);
        for terms in &all_terms {
            command.arg(&terms[..]);
        }
        command
    }

    /// Answers the jobs, and returns those that now have a charge to take back. Returns `None`, with
    /// some unanswered, if the reply is not the script's.
    pub fn answer(
        &mut self,
        mut reply: &[Value],
        refusals: Option<&Refusals>,
    ) -> Option<impl Iterator<Item = Box<Job>> + use<>> {
        let now = take_number(&mut reply)?;
        let mut is_reversed = [false; MOST_JOBS];
        for fold in &self.folds {
            let last = &self.jobs[usize::from(*fold.jobs.last()?)];
            let result = FoldResult::take(&mut reply, last, fold.jobs.len() as u64)?;
            if let Some(refusals) = refusals {
                result.tell(refusals, last);
            }
            for (turn, &index) in (1..).zip(&fold.jobs) {
                let job = &mut self.jobs[usize::from(index)];
                let readings = result.readings(job, turn, now);
                if job.has_charged_in_vain(&readings) {
                    job.reverse(&readings);
                    is_reversed[usize::from(index)] = true;
                }
                job.answer(Ok(readings));
            }
        }
        let jobs = std::mem::take(&mut self.jobs).into_iter().zip(is_reversed);
        Some(jobs.filter_map(|(job, is_reversed)| is_reversed.then_some(job)))
    }
}

/// The fold that was the last to use each of the job's keys, if that is one and the same.
fn last_fold_of_all(job: &Job, used: &UsedKeys<'_>) -> Option<usize> {
    let mut folds = job.targets.iter().map(|target| Some(used.get(&*target.name)?.last_fold));
    let first = folds.next()??;
    folds.all(|other| other == Some(first)).then_some(first)
}

/// The place of `terms` in `all`, from 1. They are added if they are new.
fn number_of(terms: Terms, all: &mut Vec<Terms>) -> u8 {
    let at = all.iter().position(|other| *other == terms).unwrap_or_else(|| {
        all.push(terms);
        all.len() - 1
    });
    at as u8 + 1
}

/// What came of a fold.
struct FoldResult {
    repeats: u64,
    /// For so many of the repeats there was room.
    admitted: u64,
    levels: SmallVec<[Level; 2]>,
}

impl FoldResult {
    /// Takes the numbers of a fold from the start of `reply`.
    fn take(reply: &mut &[Value], job: &Job, repeats: u64) -> Option<Self> {
        // The script's short path answers with one negative number.
        if let (Some(&Value::Int(packed @ ..0)), [target]) = (reply.first(), &job.targets[..]) {
            reply.split_off_first();
            let packed = packed.unsigned_abs();
            let level = Level {
                used: packed >> u16::BITS,
                wait: 0,
                reset: target.entry.quota().period,
                steady: 0,
                generation: packed as u16,
            };
            return Some(Self { repeats, admitted: 1, levels: smallvec![level] });
        }
        let admitted = take_number(reply)?.min(repeats);
        let mut levels = SmallVec::new();
        for _ in &job.targets {
            levels.push(Level {
                used: take_number(reply)?,
                wait: take_number(reply)?,
                reset: take_number(reply)?,
                steady: take_number(reply)?,
                generation: take_number(reply)? as u16,
            });
        }
        Some(Self { repeats, admitted, levels })
    }

    /// What the counters showed to the repeat that had this `turn`, from 1.
    fn readings(&self, job: &Job, turn: u64, now: u64) -> Readings {
        let results = job.targets.iter().zip(&self.levels).map(|(target, level)| {
            let meter = &target.entry.named.meter;
            let reading = match target.entry.operation {
                Operation::Check(cost) if turn <= self.admitted => {
                    let charged_later = (self.admitted - turn).saturating_mul(cost);
                    level.before(meter, charged_later).reading(meter, 0)
                }
                operation => level.reading(meter, operation.asked().unwrap_or(0)),
            };
            (reading, meter.mark(reading, now, level.generation, StoreId::SHARED))
        });
        Readings(results.collect())
    }

    /// `last` is the last of the repeats.
    fn tell(&self, refusals: &Refusals, last: &Job) {
        let was_refused = self.admitted < self.repeats;
        for (target, &level) in last.targets.iter().zip(&self.levels) {
            if let Some(stamp) = target.stamp {
                refusals.hear(&target.entry, stamp, level, was_refused);
            }
        }
    }
}

fn take_number(reply: &mut &[Value]) -> Option<u64> {
    let &Value::Int(number) = reply.split_off_first()? else { return None };
    u64::try_from(number).ok().filter(|number| number >> TIME_BITS == 0)
}
