//! The report as one page, with charts in SVG.

use std::time::Duration;

use askama::Template;

use super::report::{Peaks, Report, timestamp};
use super::timeline::Timeline;
use crate::text::{self, count};

const STYLE: &str = include_str!("../../assets/page.css");

#[derive(Template)]
#[template(path = "report.html")]
struct Page<'a> {
    report: &'a Report,
}

pub fn page(report: &Report) -> askama::Result<String> {
    Page { report }.render()
}

/// Bars in a box 100 high, one unit wide each.
struct Chart {
    bars: Vec<Bar>,
    width: usize,
    scale: String,
    ends: [String; 2],
    /// The height of a limit, where the chart has one.
    line: Option<f64>,
}

struct Bar {
    x: usize,
    /// The heights of the allowed part, and of the refused part on top of it.
    heights: [f64; 2],
    title: String,
}

impl Page<'_> {
    fn number(&self, value: &u64) -> String {
        text::number(*value)
    }

    fn share(&self, part: &u64, whole: &u64) -> String {
        text::share(*part, *whole)
    }

    fn over_time(&self, Timeline { start_s, step_s, steps }: &Timeline) -> Chart {
        let time = |step: usize| {
            timestamp(start_s + step as u64 * step_s).strftime("%b %d, %H:%M:%S UTC").to_string()
        };
        let peak = steps.iter().map(|[allowed, refused]| allowed + refused).max().unwrap_or(0);
        let bars =
            steps.iter().enumerate().filter(|(_, counts)| **counts != [0; 2]).map(|(x, counts)| {
                Bar {
                    x,
                    heights: counts.map(|count| 100.0 * count as f64 / peak as f64),
                    title: format!("{}: {} allowed, {} refused", time(x), counts[0], counts[1]),
                }
            });
        let scale = format!(
            "Up to {} in {}",
            count(peak, "request"),
            indicatif::HumanDuration(Duration::from_secs(*step_s))
        );
        Chart {
            bars: bars.collect(),
            width: steps.len(),
            scale,
            ends: [time(0), time(steps.len())],
            line: None,
        }
    }

    /// Both scales are logarithmic: most clients are quiet, and the few that matter are far above.
    fn against_limit(&self, Peaks { all, limit, period, highest, .. }: &Peaks) -> Chart {
        let width = all.len().min(60);
        let height =
            |peak: u64| 96.0 * (peak as f64).ln_1p() / (*highest.max(limit).max(&1) as f64).ln_1p();
        let bars = (0..width).map(|x| {
            let spread =
                (all.len() as f64).powf(x as f64 / (width - 1).max(1) as f64).round() as usize;
            let rank = spread.clamp(x + 1, all.len());
            let peak = all[all.len() - rank];
            let within = height(peak.min(*limit));
            Bar {
                x,
                heights: [within, height(peak) - within],
                title: format!("client {rank}: {peak} in {period}"),
            }
        });
        let scale = format!(
            "Each client's peak in {period}, on log scales. The line is the limit of {}.",
            text::number(*limit)
        );
        let ends = [
            format!("busiest: {}", text::number(*highest)),
            format!("quietest of {}", text::number(all.len() as u64)),
        ];
        Chart { bars: bars.collect(), width, scale, ends, line: Some(height(*limit)) }
    }
}
