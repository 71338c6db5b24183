//! The report's charts, as bars and labelled axes. Heights and positions are percentages.

use std::time::Duration;

use weirgate_rules::text::{duration, moment, number, round_numbers};

use super::report::Peaks;
use super::timeline::{Timeline, round_steps};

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
    /// The heights of the allowed part, and of the refused part on top of it.
    pub heights: [f64; 2],
    pub title: String,
}

pub struct Scale {
    pub title: String,
    pub ticks: Vec<(f64, String)>,
}

/// A time step in which there were refusals.
pub struct Step {
    pub start: String,
    pub allowed: u64,
    pub refused: u64,
}

pub fn over_time(timeline: &Timeline) -> Chart {
    let peak = timeline.steps.iter().map(|[allowed, refused]| allowed + refused).max().unwrap_or(0);
    let between = round_numbers().find(|step| step * MAX_TICKS >= peak).unwrap_or(peak);
    let top = peak.next_multiple_of(between).max(1);
    let height = |count: u64| 100.0 * count as f64 / top as f64;
    let busy = timeline.steps.iter().enumerate().filter(|(_, counts)| **counts != [0; 2]);
    let bars = busy.map(|(x, &[allowed, refused])| Bar {
        x,
        heights: [allowed, refused].map(height),
        title: format!("{}: {allowed} allowed, {refused} refused", start_of(timeline, x)),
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
    let steps = timeline.steps.iter().enumerate().filter(|(_, [_, refused])| *refused > 0);
    steps
        .map(|(x, &[allowed, refused])| Step { start: start_of(timeline, x), allowed, refused })
        .collect()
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

/// Both scales are logarithmic: most clients are quiet, and the few that matter are far above.
pub fn against_limit(Peaks { all, limit, period, highest, .. }: &Peaks) -> Chart {
    let width = all.len().min(MAX_RANKS);
    let ranks: Vec<usize> = (0..width)
        .map(|x| {
            let spread = (all.len() as f64).powf(x as f64 / (width - 1).max(1) as f64);
            (spread.round() as usize).clamp(x + 1, all.len())
        })
        .collect();
    let top = round_numbers().find(|top| top >= highest.max(limit)).unwrap_or(*highest);
    let height = |peak: u64| 100.0 * (peak as f64).ln_1p() / (top as f64).ln_1p();
    let bars = ranks.iter().enumerate().map(|(x, rank)| {
        let peak = all[all.len() - rank];
        let within = height(peak.min(*limit));
        Bar {
            x,
            heights: [within, height(peak) - within],
            title: format!("client {rank}: {peak} in {period}"),
        }
    });
    let position = |x: usize| 100.0 * (x as f64 + 0.5) / width as f64;
    let mut labelled: Vec<usize> = (0..4).map(|third| third * (width - 1) / 3).collect();
    labelled.dedup();
    let x = Scale {
        title: "Clients by rank, the busiest first".into(),
        ticks: labelled.into_iter().map(|x| (position(x), number(ranks[x] as u64))).collect(),
    };
    let powers = (0..13).map(|power| 10_u64.pow(power)).take_while(|&power| power <= top);
    let every = (top.ilog10() / MAX_TICKS as u32 + 1) as usize;
    let y = Scale {
        title: format!("Peak use in {period}, on a log scale"),
        ticks: powers.step_by(every).map(|power| (height(power), number(power))).collect(),
    };
    Chart { bars: bars.collect(), width, x, y, line: Some(height(*limit)) }
}
