//! The report as one page, which needs no script and loads nothing.

use askama::Template;
use weirgate_rules::text;

use super::chart;
use super::report::Report;

/// How many clients the page lists for each rule, unless `--top` asks for more.
pub const LISTED: usize = 500;

/// How many of them it shows before a fold, which is also all that is printed.
const UNFOLDED: usize = 10;

const STYLE: [&str; 2] = [weirgate_rules::text::PAGE_CSS, include_str!("../assets/report.css")];

#[derive(Template)]
#[template(path = "report.html")]
struct Page<'a> {
    report: &'a Report,
}

pub fn page(report: &Report) -> askama::Result<String> {
    Page { report }.render()
}

impl Page<'_> {
    fn number(&self, value: &u64) -> String {
        text::number(*value)
    }

    fn count(&self, value: &u64, noun: &str) -> String {
        text::count(*value, noun)
    }

    fn share(&self, part: &u64, whole: &u64) -> String {
        text::share(*part, *whole)
    }
}
