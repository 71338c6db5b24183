//! Allowed and refused requests over time.

use std::ops::Range;

use serde::Serialize;

/// The most steps on a time axis.
const MAX_STEPS: u64 = 120;
/// The most steps to keep while counting. Only steps that have requests are kept.
const MAX_COUNTED: usize = 2 * MAX_STEPS as usize;
const DAY: u64 = 86_400;

/// Round lengths of time in seconds, each a multiple of the one before.
pub fn round_steps() -> impl Iterator<Item = u64> {
    let short = [1, 5, 10, 30, 60, 300, 600, 1800, 3600, 10_800, 21_600, 43_200];
    short.into_iter().chain((0..32).map(|doublings| DAY << doublings))
}

/// What became of a request, in the whole replay or under one rule.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    Allowed,
    Refused,
    /// It was allowed, and a shadow rule would have refused it.
    ShadowRefused,
    /// It was within this rule's limit, and another rule refused it.
    RefusedByOther,
}

/// The requests with each [`Outcome`].
pub type ByOutcome = [u64; 4];

/// Request counts over time, in bounded memory. One outlying time does not make the steps coarser.
pub struct Counts {
    step: u64,
    /// The start of each step that has requests, in order, with its counts.
    steps: Vec<(u64, ByOutcome)>,
}

/// Equal steps, which all of a report's timelines share.
#[derive(Clone, Copy)]
pub struct Axis {
    start: u64,
    step: u64,
    len: usize,
}

#[derive(Clone, Serialize)]
#[serde(into = "TimelineJson")]
pub struct Timeline {
    /// When the first step starts, in seconds since 1970.
    pub start_s: u64,
    pub step_s: u64,
    pub steps: Vec<ByOutcome>,
}

#[derive(Serialize)]
struct TimelineJson {
    start_s: u64,
    step_s: u64,
    /// Allowed, then refused.
    steps: Vec<[u64; 2]>,
    /// These are among the allowed.
    shadow_refused: Vec<u64>,
    refused_by_others: Vec<u64>,
}

impl From<Timeline> for TimelineJson {
    fn from(Timeline { start_s, step_s, steps }: Timeline) -> Self {
        let of = |outcome: Outcome| steps.iter().map(|counts| counts[outcome as usize]).collect();
        Self {
            start_s,
            step_s,
            shadow_refused: of(Outcome::ShadowRefused),
            refused_by_others: of(Outcome::RefusedByOther),
            steps: steps
                .iter()
                .map(|[allowed, refused, shadow, _]| [allowed + shadow, *refused])
                .collect(),
        }
    }
}

fn add_to(sums: &mut ByOutcome, more: ByOutcome) {
    sums.iter_mut().zip(more).for_each(|(sum, count)| *sum += count);
}

impl Default for Counts {
    fn default() -> Self {
        Self { step: 1, steps: Vec::new() }
    }
}

impl Counts {
    pub fn add(&mut self, second: u64, outcome: Outcome) {
        let is_in_last = |&(start, _): &(u64, _)| (start..start + self.step).contains(&second);
        let at = match self.steps.last() {
            Some(last) if is_in_last(last) => self.steps.len() - 1,
            _ => self.index_of(second - second % self.step),
        };
        self.steps[at].1[outcome as usize] += 1;
        while self.steps.len() > MAX_COUNTED {
            self.widen();
        }
    }

    fn index_of(&mut self, start: u64) -> usize {
        self.steps.binary_search_by_key(&start, |&(start, _)| start).unwrap_or_else(|at| {
            self.steps.insert(at, (start, [0; 4]));
            at
        })
    }

    fn widen(&mut self) {
        self.step = round_steps().find(|&step| step > self.step).unwrap_or(u64::MAX);
        for (start, counts) in std::mem::take(&mut self.steps) {
            let at = self.index_of(start - start % self.step);
            add_to(&mut self.steps[at].1, counts);
        }
    }

    /// An axis that covers these counts, except for a few outliers.
    pub fn axis(&self) -> Axis {
        let span = self.span_without_outliers();
        let len = |step: u64| (span.end - 1) / step - span.start / step + 1;
        let fits = |&step: &u64| step >= self.step && len(step) <= MAX_STEPS;
        let step = round_steps().find(fits).unwrap_or(self.step);
        Axis { start: span.start - span.start % step, step, len: len(step) as usize }
    }

    /// Outliers are among the first or last 1% of the requests, and are further from the others
    /// than both a day and ten times the others' span.
    fn span_without_outliers(&self) -> Range<u64> {
        let total: u64 = self.steps.iter().flat_map(|(_, counts)| counts).sum();
        let mut passed = 0;
        let mut core = self.steps.iter().filter(|(_, counts)| {
            let before = passed;
            passed += counts.iter().sum::<u64>();
            passed > total / 100 && before < total - total / 100
        });
        let first = core.next().map_or(0, |&(start, _)| start);
        let last = core.last().map_or(first, |&(start, _)| start);
        let reach = DAY.max(10 * (last - first));
        let starts = self.steps.iter().map(|&(start, _)| start);
        let mut near =
            starts.filter(|start| (first.saturating_sub(reach)..=last + reach).contains(start));
        let start = near.next().unwrap_or(first);
        start..near.next_back().unwrap_or(start) + 1
    }

    /// Resamples the counts onto `axis`, which must come from these counts or a superset of them.
    pub fn along(&self, axis: Axis) -> Timeline {
        let mut steps = vec![[0; 4]; axis.len];
        for &(start, counts) in &self.steps {
            let at = start.checked_sub(axis.start).map(|since| (since / axis.step) as usize);
            if let Some(step) = at.and_then(|at| steps.get_mut(at)) {
                add_to(step, counts);
            }
        }
        Timeline { start_s: axis.start, step_s: axis.step, steps }
    }
}

impl Axis {
    pub fn seconds(self) -> u64 {
        self.step * self.len as u64
    }
}

impl Timeline {
    /// Moves the requests that `refused` has from the allowed to the refused. Both must have one axis.
    pub fn refuse(&mut self, refused: &Self) {
        for ([allowed, own, ..], [_, count, ..]) in self.steps.iter_mut().zip(&refused.steps) {
            (*allowed, *own) = (allowed.saturating_sub(*count), *own + count);
        }
    }

    pub fn requests(&self) -> u64 {
        self.steps.as_flattened().iter().sum()
    }
}
