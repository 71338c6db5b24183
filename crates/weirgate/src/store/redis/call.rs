//! One call of the script: which jobs share it, and their arguments.

use std::collections::{HashMap, VecDeque};

use redis::Cmd;
use smallvec::{SmallVec, smallvec};

use super::job::{Job, Target};
use super::script::{self, Argument};
use crate::Key;
use crate::store::{Failure, StoreError};

/// A flight takes no more jobs once it has this many counters. That bounds how long a call blocks
/// Redis, and leaves it others to work on while we read the reply.
pub(super) const FULL: usize = 64;
/// With the bound on a batch, this keeps each number in the arguments within a byte.
const MOST_JOBS: usize = 128;

/// As in main.lua.
const SHADOW: u8 = 0;
const USUAL: u8 = 255;

/// Which jobs may be in one call.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Sharing {
    All,
    /// Those of one client, since the server has shards.
    OneClient,
    /// All, and a call with several clients does not declare its keys.
    AcrossSlots,
}

#[derive(Default)]
pub(super) struct Call {
    pub jobs: SmallVec<[Box<Job>; 1]>,
    /// In the order in which the script does them.
    pub folds: SmallVec<[Fold; 1]>,
    /// How much work it is for Redis.
    pub counters: usize,
    pub is_across_slots: bool,
}

/// Identical checks, which the script does as one job that repeats, by their places in the call.
pub(super) type Fold = SmallVec<[u8; 16]>;

/// Takes the calls of one flight from the queue. They leave together.
pub(super) fn take_flight(queue: &mut VecDeque<Box<Job>>, sharing: Sharing) -> Vec<Call> {
    let mut calls: Vec<Call> = Vec::new();
    let mut call_of_client: HashMap<Option<Key>, usize, ahash::RandomState> = HashMap::default();
    let mut counters = 0;
    let mut jobs = 0;
    while counters < FULL
        && jobs < MOST_JOBS
        && let Some(mut job) = queue.pop_front()
    {
        let client = job.client();
        // It was queued before the shards were known.
        if sharing != Sharing::All && client.is_none() {
            job.answer(Err(StoreError(Failure::Scattered)));
            continue;
        }
        let new = calls.len();
        let at = match sharing {
            _ if job.retries.alone || (new == 0 && queue.is_empty()) => new,
            Sharing::OneClient => *call_of_client.entry(client.copied()).or_insert(new),
            Sharing::All | Sharing::AcrossSlots => *call_of_client.entry(None).or_insert(new),
        };
        if at == new {
            calls.push(Call::default());
        }
        let call = &mut calls[at];
        let last = call.jobs.last();
        call.is_across_slots |= last.is_some_and(|last| last.slot != job.slot);
        // A job that folds into the one before it is no work for Redis.
        let work = if last.is_some_and(|last| job.repeats(last)) { 0 } else { job.targets.len() };
        call.counters += work;
        call.jobs.push(job);
        counters += work;
        jobs += 1;
    }
    calls
}

impl Call {
    pub fn of(jobs: impl IntoIterator<Item = Box<Job>>) -> Self {
        Self { jobs: jobs.into_iter().collect(), ..Self::default() }
    }

    /// Whether `ASKING` goes before it.
    pub fn is_asking(&self) -> bool {
        self.jobs[0].retries.asking
    }

    pub fn fail(self, error: &StoreError) {
        for mut job in self.jobs {
            job.answer(Err(error.clone()));
        }
    }

    /// Writes the arguments that main.lua describes. `time` comes from an injected clock.
    pub fn command(&mut self, time: Option<u64>) -> Cmd {
        let (folds, keys) = fold(&self.jobs);
        let mut arguments = Arguments::default();
        let time_at = time.map_or(0, |time| arguments.add(script::decimal(time)));
        let mut program: Argument = smallvec![fastrand::u8(..), fastrand::u8(..), time_at, 0];
        for fold in &folds {
            let job = &self.jobs[usize::from(fold[0])];
            for (at, group) in job.groups().enumerate() {
                let is_usual = matches!(group, [only] if script::is_usual(&only.entry));
                let repeats = match fold.len() {
                    _ if at > 0 => SHADOW,
                    1 if is_usual => USUAL,
                    repeats => repeats as u8,
                };
                program.extend([group.len() as u8, repeats]);
                for Target { entry, name, .. } in group {
                    let lifetime = is_usual.then_some(|| script::lifetime(entry, time.is_some()));
                    let terms_at = arguments.terms(script::terms(entry), lifetime);
                    program.extend([keys.number_of(name), terms_at]);
                }
            }
        }

        let names = &keys.names[..];
        let size = 96 + program.len() + 80 * (names.len() + arguments.0.len());
        let mut command = Cmd::with_capacity(names.len() + arguments.0.len() + 4, size);
        if self.jobs.iter().any(|job| job.retries.send_script) {
            command.arg("EVAL").arg(script::TEXT);
        } else {
            command.arg("EVALSHA").arg(&*script::SHA1);
        }
        let (declared, undeclared) =
            if self.is_across_slots { (&[][..], names) } else { (names, &[][..]) };
        if self.is_across_slots {
            program[3] = arguments.next_place();
        }
        command.arg(declared.len()).arg(declared).arg(&program[..]);
        for argument in &arguments.0 {
            command.arg(&argument.text[..]);
        }
        command.arg(undeclared);
        drop(keys);
        self.folds = folds;
        command
    }
}

/// The keys of a call, each once.
#[derive(Default)]
struct Keys<'a> {
    names: SmallVec<[&'a str; 4]>,
    /// Places in `names`. A lone job's keys are quicker to search.
    places: Option<HashMap<&'a str, usize, ahash::RandomState>>,
}

impl<'a> Keys<'a> {
    fn place_of(&self, name: &str) -> Option<usize> {
        match &self.places {
            Some(places) => places.get(name).copied(),
            None => self.names.iter().position(|&known| known == name),
        }
    }

    fn add(&mut self, name: &'a str) -> usize {
        let new = self.names.len();
        let at = self.places.as_mut().map_or(new, |places| *places.entry(name).or_insert(new));
        if at == new {
            self.names.push(name);
        }
        at
    }

    /// Its place in `KEYS`.
    fn number_of(&self, name: &str) -> u8 {
        self.place_of(name).map_or(0, |at| at as u8 + 1)
    }
}

/// A job joins an identical one if no other has come between them on any of their keys.
fn fold(jobs: &[Box<Job>]) -> (SmallVec<[Fold; 1]>, Keys<'_>) {
    let mut folds: SmallVec<[Fold; 1]> = SmallVec::new();
    let places = || HashMap::with_capacity_and_hasher(jobs.len(), Default::default());
    let mut keys = Keys { names: SmallVec::new(), places: (jobs.len() > 1).then(places) };
    // For each key, the last fold that has it.
    let mut last_folds: SmallVec<[Option<usize>; 4]> = SmallVec::new();
    for (index, job) in jobs.iter().enumerate() {
        let places: SmallVec<[usize; 4]> =
            job.targets.iter().map(|target| keys.add(&target.name)).collect();
        last_folds.resize(keys.names.len(), None);
        let last = last_folds[places[0]].filter(|&last| {
            places.iter().all(|&at| last_folds[at] == Some(last))
                && job.repeats(&jobs[usize::from(folds[last][0])])
        });
        if let Some(last) = last {
            folds[last].push(index as u8);
        } else {
            places.iter().for_each(|&at| last_folds[at] = Some(folds.len()));
            folds.push(smallvec![index as u8]);
        }
    }
    (folds, keys)
}

/// What follows the jobs in `ARGV`.
#[derive(Default)]
struct Arguments(SmallVec<[Listed; 2]>);

struct Listed {
    text: Argument,
    /// Whether a lifetime follows.
    is_usual: bool,
}

impl Arguments {
    fn next_place(&self) -> u8 {
        self.0.len() as u8 + 2
    }

    fn add(&mut self, text: Argument) -> u8 {
        self.0.push(Listed { text, is_usual: false });
        self.next_place() - 1
    }

    /// The place of these terms. They are added if they are new.
    fn terms(&mut self, terms: Argument, lifetime: Option<impl Fn() -> Argument>) -> u8 {
        let is_usual = lifetime.is_some();
        let is_same = |listed: &Listed| listed.text == terms && listed.is_usual >= is_usual;
        if let Some(at) = self.0.iter().position(is_same) {
            return at as u8 + 2;
        }
        let place = self.next_place();
        self.0.push(Listed { text: terms, is_usual });
        if let Some(lifetime) = lifetime {
            self.add(lifetime());
        }
        place
    }
}
