//! The chart in the manual: how many of the quiet clients' requests are served, second by second.

use std::fmt::Write;

use testkit::crowd::{Exchange, share_served};

use super::ATTACK;
use super::sides::Side;

const COLOURS: [&str; Side::ALL.len()] = ["#1d7f4e", "#c98a08", "#7a5cc7", "#d4452c"];
const LEFT: f64 = 52.0;
const WIDTH: f64 = 500.0;
const TOP: f64 = 44.0;
const HEIGHT: f64 = 200.0;

/// Writes `overload.svg` to the temporary folder.
pub fn write(quiet: &[Vec<Exchange>; Side::ALL.len()], end: f64) {
    let (x, y) = (|time: f64| LEFT + WIDTH * time / end, |share: f64| TOP + HEIGHT * (1.0 - share));
    let mut svg = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 690 284' font-family='sans-serif' font-size='13' fill='#1b2430'>\n\
         <rect width='690' height='284' rx='8' fill='#fff'/>\n\
         <text x='{LEFT}' y='24' font-weight='bold'>Quiet clients' requests that are served</text>\n\
         <rect x='{0:.0}' y='{TOP}' width='{1:.0}' height='{HEIGHT}' fill='#f1f3f5'/>\n\
         <text x='{2:.0}' y='{3}' text-anchor='middle' fill='#5b6675'>a swarm sends five times the capacity</text>\n",
        x(ATTACK),
        x(end) - x(ATTACK),
        x(f64::midpoint(ATTACK, end)),
        y(0.75),
    );
    for share in [0.0, 0.5, 1.0] {
        let (at, label) = (y(share) + 4.0, 100.0 * share);
        _ = writeln!(svg, "<text x='{}' y='{at}' text-anchor='end'>{label}%</text>", LEFT - 8.0);
    }
    for time in (0..=end as u32).step_by(5) {
        let (at, below) = (x(time.into()), y(0.0) + 22.0);
        _ = writeln!(svg, "<text x='{at:.0}' y='{below}' text-anchor='middle'>{time} s</text>");
    }
    let mut last_label = 0.0;
    for ((side, exchanges), colour) in Side::ALL.iter().zip(quiet).zip(COLOURS) {
        let point = |second: u32| {
            let start = f64::from(second);
            format!(
                "{:.0},{:.0}",
                x(start + 0.5),
                y(share_served(exchanges, &(start..start + 1.0)))
            )
        };
        let points = Vec::from_iter((0..end as u32).map(point)).join(" ");
        // Lines that end together get their labels one below the other.
        last_label = (y(share_served(exchanges, &(end - 10.0..end))) + 4.0).max(last_label + 15.0);
        _ = writeln!(
            svg,
            "<polyline points='{points}' fill='none' stroke='{colour}' stroke-width='2'/>\n\
             <text x='{}' y='{last_label:.0}' fill='{colour}'>{}</text>",
            x(end) + 20.0,
            side.name()
        );
    }
    let path = std::env::temp_dir().join("overload.svg");
    std::fs::write(&path, svg + "</svg>\n").unwrap();
    eprintln!("the chart is in {}", path.display());
}
