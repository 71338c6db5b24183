//! Encoding a call's jobs as the arguments that main.lua describes.

use std::collections::HashMap;

use redis::Cmd;
use smallvec::{SmallVec, smallvec};

use super::script::{self, Argument};
use crate::store::Entry;
use crate::store::remote::{Job, Target};

/// The repeat count that marks a shadow, as in counters.lua.
const SHADOW: u8 = 0;
/// The offsets in `ARGV[1]` of the bytes that point to the time and to the undeclared keys.
const TIME_AT: usize = 2;
const KEYS_AT: usize = 3;

/// The indexes in a call of identical checks, which the script runs as one job with a repeat count.
type Fold = SmallVec<[u8; 16]>;

/// A call's folds, in the order in which the script runs them and replies.
pub(super) type Folds = SmallVec<[Fold; 1]>;

#[derive(Clone, Copy, Default)]
pub(super) struct Encoding {
    /// The time of an injected clock.
    pub time: Option<u64>,
    /// Whether the server can run the script's fast path.
    pub has_struct: bool,
    /// Whether to send the script's text in place of its digest.
    pub with_script: bool,
    /// Whether to leave the keys undeclared, so that they can be in several slots.
    pub hides_keys: bool,
}

pub(super) fn encode(jobs: &[Box<Job>], encoding: Encoding) -> (Cmd, Folds) {
    let Encoding { time, has_struct, with_script, hides_keys } = encoding;
    let mut plan = Plan::of(jobs);
    let mut head: Argument = smallvec![fastrand::u8(..), fastrand::u8(..), 0, 0];
    let mut keys: SmallVec<[&str; 4]> = SmallVec::new();
    let mut folds = Folds::new();

    let entry = |step: &Step| &jobs[usize::from(step.fold[0])].targets[0].entry;
    let fits_fast_path = |step: &Step| {
        let is_alone = matches!(step.keys[..], [key] if plan.keys[key].steps == 1);
        has_struct && is_alone && step.fold.len() == 1 && script::fits_fast_path(entry(step))
    };
    let (mut fast, others): (Steps, Steps) = plan.steps.drain(..).partition(fits_fast_path);
    fast.sort_by_key(|step| fast_terms(entry(step)));
    for run in fast.chunk_by(|one, next| fast_terms(entry(one)) == fast_terms(entry(next))) {
        script::add_run(&mut head, run.len(), entry(&run[0]), time.is_some());
    }
    for step in fast {
        keys.push(plan.keys[step.keys[0]].name);
        folds.push(step.fold);
    }

    // The arguments from `ARGV[2]` on.
    let mut arguments: SmallVec<[Argument; 3]> = SmallVec::new();
    if !others.is_empty() {
        arguments.push(Argument::new());
    }
    for step in others {
        let mut step_keys = step.keys.iter();
        for (at, group) in Target::groups(&jobs[usize::from(step.fold[0])].targets).enumerate() {
            let repeats = if at == 0 { step.fold.len() as u8 } else { SHADOW };
            arguments[0].extend([group.len() as u8, repeats]);
            for (target, &key) in group.iter().zip(&mut step_keys) {
                let number = *plan.keys[key].number.get_or_insert_with(|| {
                    keys.push(&target.name);
                    keys.len() as u8
                });
                let terms_at = index_of(script::terms(&target.entry), &mut arguments);
                arguments[0].extend([number, terms_at]);
            }
        }
        folds.push(step.fold);
    }
    if let Some(time) = time {
        head[TIME_AT] = next_index(&arguments);
        arguments.push(script::decimal(time));
    }
    let mut undeclared = SmallVec::new();
    if hides_keys {
        head[KEYS_AT] = next_index(&arguments);
        undeclared = std::mem::take(&mut keys);
    }

    let words = 4 + keys.len() + arguments.len() + undeclared.len();
    let mut command = Cmd::with_capacity(words, 64 * words);
    if with_script {
        command.arg("EVAL").arg(script::TEXT);
    } else {
        command.arg("EVALSHA").arg(&*script::SHA1);
    }
    command.arg(keys.len()).arg(&keys[..]).arg(&head[..]);
    for argument in &arguments {
        command.arg(&argument[..]);
    }
    command.arg(&undeclared[..]);
    (command, folds)
}

fn fast_terms(entry: &Entry) -> (Option<u64>, u64, u64) {
    (entry.operation.asked(), entry.quota().limit, entry.quota().period)
}

fn next_index(arguments: &[Argument]) -> u8 {
    arguments.len() as u8 + 2
}

/// The index of `terms` in `ARGV`, where they are added if they are new.
fn index_of(terms: Argument, arguments: &mut SmallVec<[Argument; 3]>) -> u8 {
    let known = (1..arguments.len()).find(|&at| arguments[at] == terms);
    let index = next_index(&arguments[..known.unwrap_or(arguments.len())]);
    if known.is_none() {
        arguments.push(terms);
    }
    index
}

/// What the script is to do, with identical checks folded.
struct Plan<'a> {
    steps: Steps,
    keys: SmallVec<[PlannedKey<'a>; 4]>,
}

type Steps = SmallVec<[Step; 1]>;

struct Step {
    fold: Fold,
    /// For each target of the fold's jobs, an index into the plan's keys.
    keys: SmallVec<[usize; 2]>,
}

struct PlannedKey<'a> {
    name: &'a str,
    /// How many steps use the key, and which was the last.
    steps: usize,
    last_step: usize,
    /// The key's index in `KEYS`, once it has one.
    number: Option<u8>,
}

impl<'a> Plan<'a> {
    /// A job is folded into an identical one if no other job has used any of their keys in between.
    fn of(jobs: &'a [Box<Job>]) -> Self {
        let mut plan = Self { steps: Steps::new(), keys: SmallVec::new() };
        // The keys of one job all differ, so a lone job needs no table.
        let table = || HashMap::with_capacity_and_hasher(jobs.len(), ahash::RandomState::new());
        let mut indexes = (jobs.len() > 1).then(table);
        for (index, job) in jobs.iter().enumerate() {
            let mut keys: SmallVec<[usize; 2]> = SmallVec::new();
            for target in &job.targets {
                let name = target.name.as_str();
                let new = plan.keys.len();
                let at =
                    indexes.as_mut().map_or(new, |indexes| *indexes.entry(name).or_insert(new));
                if at == new {
                    plan.keys.push(PlannedKey { name, steps: 0, last_step: 0, number: None });
                }
                keys.push(at);
            }
            let last = plan.keys[keys[0]].last_step;
            let is_last = |&at: &usize| plan.keys[at].steps > 0 && plan.keys[at].last_step == last;
            if keys.iter().all(is_last) && job.repeats(&jobs[usize::from(plan.steps[last].fold[0])])
            {
                plan.steps[last].fold.push(index as u8);
                continue;
            }
            for &at in &keys {
                plan.keys[at].steps += 1;
                plan.keys[at].last_step = plan.steps.len();
            }
            plan.steps.push(Step { fold: smallvec![index as u8], keys });
        }
        plan
    }
}
