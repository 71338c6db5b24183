//! The report's charts, as bars and labelled axes. Heights and positions are percentages.

use std::time::Duration;

use weirgate_rules::text::{duration, moment, number, round_numbers};

use super::report::Load;
use super::timeline::{ByOutcome, Outcome, Timeline, round_steps};

/// As many axis labels as fit on a phone.
const MAX_TICKS: u64 = 5;
const MAX_RANKS: usize = 60;

pub struct Chart {
    /// Each bar is one unit wide.
    pub bars: Vec<Bar>,
    pub width: usize,
    pub x: Scale,
    pub y: Scale,
    /// The height of the limit's line, if the chart has one.
    pub line: Option<f64>,
}

pub struct Bar {
    pub x: usize,
    /// From the bottom up.
    pub parts: Vec<BarPart>,
    /// Whether a dot above the chart points it out, since a few refusals make no visible bar.
    pub is_marked: bool,
    pub title: String,
}

pub struct BarPart {
    /// Its CSS class.
    pub series: &'static str,
    pub bottom: f64,
    pub height: f64,
}

/// An outcome's class and label. Refusals are at the bottom, where they can be compared.
const SERIES: [(Outcome, &str, &str); 4] = [
    (Outcome::Refused, "refused", "refused"),
    (Outcome::ShadowRefused, "shadow_refused", "would be refused"),
    (Outcome::RefusedByOther, "unavailable", "refused by another rule"),
    (Outcome::Allowed, "allowed", "allowed"),
];

fn stacked(heights: impl IntoIterator<Item = (&'static str, f64)>) -> Vec<BarPart> {
    let mut top = 0.0;
    let part = |(series, height)| {
        top += height;
        BarPart { series, bottom: top - height, height }
    };
    heights.into_iter().filter(|&(_, height)| height > 0.0).map(part).collect()
}

pub struct Scale {
    pub title: String,
    pub ticks: Vec<(f64, String)>,
}

/// A time step in which there were refusals.
pub struct Step {
    pub start: String,
    /// One for each of [`legend`].
    pub counts: Vec<u64>,
}

/// The series that a timeline has.
fn series_of(timeline: &Timeline) -> impl Iterator<Item = (Outcome, &'static str, &'static str)> {
    SERIES
        .into_iter()
        .filter(|&(outcome, ..)| timeline.steps.iter().any(|it| it[outcome as usize] > 0))
}

/// The class and the label of each series.
pub fn legend(timeline: &Timeline) -> Vec<(&'static str, &'static str)> {
    series_of(timeline).map(|(_, class, label)| (class, label)).collect()
}

fn has_refusals(counts: &ByOutcome) -> bool {
    counts[Outcome::Refused as usize] + counts[Outcome::ShadowRefused as usize] > 0
}

pub fn over_time(timeline: &Timeline) -> Chart {
    let peak = timeline.steps.iter().map(|counts| counts.iter().sum()).max().unwrap_or(0);
    let between = round_numbers().find(|step| step * MAX_TICKS >= peak).unwrap_or(peak);
    let top = peak.next_multiple_of(between).max(1);
    let height = |count: u64| 100.0 * count as f64 / top as f64;
    let series = Vec::from_iter(series_of(timeline));
    let busy = timeline.steps.iter().enumerate().filter(|(_, counts)| **counts != [0; 4]);
    let bars = busy.map(|(x, counts)| {
        let told = series
            .iter()
            .map(|&(outcome, _, label)| format!("{} {label}", counts[outcome as usize]));
        Bar {
            x,
            parts: stacked(
                series.iter().map(|&(outcome, class, _)| (class, height(counts[outcome as usize]))),
            ),
            is_marked: has_refusals(counts),
            title: format!("{}: {}", start_of(timeline, x), Vec::from_iter(told).join(", ")),
        }
    });
    let y = Scale {
        title: format!("Requests in {}", duration(Duration::from_secs(timeline.step_s))),
        ticks: (0..=top)
            .step_by(between as usize)
            .map(|count| (height(count), number(count)))
            .collect(),
    };
    Chart {
        bars: bars.collect(),
        width: timeline.steps.len(),
        x: time_scale(timeline),
        y,
        line: None,
    }
}

pub fn steps_with_refusals(timeline: &Timeline) -> Vec<Step> {
    let series = Vec::from_iter(series_of(timeline));
    let steps = timeline.steps.iter().enumerate().filter(|(_, counts)| has_refusals(counts));
    let step = |(x, counts): (_, &ByOutcome)| Step {
        start: start_of(timeline, x),
        counts: series.iter().map(|&(outcome, ..)| counts[outcome as usize]).collect(),
    };
    steps.map(step).collect()
}

fn start_of(timeline: &Timeline, step: usize) -> String {
    moment(timeline.start_s + step as u64 * timeline.step_s).strftime("%b %d, %H:%M:%S").to_string()
}

fn time_scale(&Timeline { start_s, step_s, ref steps }: &Timeline) -> Scale {
    let span = step_s * steps.len() as u64;
    let between =
        round_steps().find(|&step| step >= step_s && step * MAX_TICKS >= span).unwrap_or(span);
    let label = |second: u64| {
        let pattern = match between {
            ..60 => "%H:%M:%S",
            _ if second.is_multiple_of(86_400) => "%b %d",
            _ => "%H:%M",
        };
        moment(second).strftime(pattern).to_string()
    };
    let ticks = (start_s.next_multiple_of(between)..=start_s + span).step_by(between as usize);
    let day = |second: u64| moment(second).strftime("%b %d, %Y").to_string();
    let mut days = vec![day(start_s), day(start_s + span - 1)];
    days.dedup();
    Scale {
        title: format!("Time in UTC, {}", days.join(" to ")),
        ticks: ticks
            .map(|second| (100.0 * (second - start_s) as f64 / span as f64, label(second)))
            .collect(),
    }
}

/// Each client against its own limit. Both scales are logarithmic: most clients are quiet, and the few that matter
/// are far above. `all` must not be empty.
pub fn against_limit(all: &[Load]) -> Chart {
    let width = all.len().min(MAX_RANKS);
    let ranks: Vec<usize> = (0..width)
        .map(|x| {
            let spread = (all.len() as f64).powf(x as f64 / (width - 1).max(1) as f64);
            (spread.round() as usize).clamp(x + 1, all.len())
        })
        .collect();
    let percent = |load: &Load| 100.0 * f64::from(load.share);
    let highest = all.iter().map(percent).fold(100.0, f64::max);
    let top = round_numbers().find(|&top| top as f64 >= highest).unwrap_or(highest as u64);
    let height = |percent: f64| 100.0 * percent.ln_1p() / (top as f64).ln_1p();
    let bars = ranks.iter().enumerate().map(|(x, rank)| {
        let load = &all[rank - 1];
        let series = if load.is_refused { "refused" } else { "allowed" };
        Bar {
            x,
            parts: stacked([(series, height(percent(load)))]),
            is_marked: false,
            title: format!("client {rank}: {:.0}% of its limit", percent(load)),
        }
    });
    let position = |x: usize| 100.0 * (x as f64 + 0.5) / width as f64;
    let mut labelled: Vec<usize> = (0..4).map(|third| third * (width - 1) / 3).collect();
    labelled.dedup();
    let x = Scale {
        title: "Clients by rank, the refused first".into(),
        ticks: labelled.into_iter().map(|x| (position(x), number(ranks[x] as u64))).collect(),
    };
    let powers = (0..13).map(|power| 10_u64.pow(power)).take_while(|&power| power <= top);
    let every = (top.ilog10() / MAX_TICKS as u32 + 1) as usize;
    let y = Scale {
        title: "Peak use as a share of the client's own limit, on a log scale".into(),
        ticks: powers
            .step_by(every)
            .map(|power| (height(power as f64), format!("{}%", number(power))))
            .collect(),
    };
    Chart { bars: bars.collect(), width, x, y, line: Some(height(100.0)) }
}
