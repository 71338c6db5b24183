//! The page that a refused browser gets.

use std::sync::Arc;

const PLACEHOLDERS: [&str; 2] = ["{{retry_after}}", "{{ retry_after }}"];

/// The HTML around each place where the wait goes.
#[derive(Clone)]
pub struct Page(Arc<[String]>);

impl Page {
    pub fn new(html: &str) -> Self {
        let [usual, spaced] = PLACEHOLDERS;
        Self(html.replace(spaced, usual).split(usual).map(str::to_owned).collect())
    }

    /// `seconds` is `None` if the request can never pass.
    pub fn fill(&self, seconds: Option<&str>) -> String {
        self.0.join(seconds.unwrap_or("∞"))
    }
}
