//! The page that a refused browser gets.

use std::sync::Arc;

/// The HTML, split at each `{{retry_after}}`.
#[derive(Clone)]
pub struct Page(Arc<[String]>);

impl Page {
    pub fn new(html: &str) -> Self {
        let mut pieces = Vec::new();
        let mut start = 0;
        for (open, _) in html.match_indices("{{") {
            if let Some(len) = placeholder_len(&html[open..]) {
                pieces.push(html[start..open].to_owned());
                start = open + len;
            }
        }
        pieces.push(html[start..].to_owned());
        Self(pieces.into())
    }

    /// `seconds` is `None` if the request can never pass.
    pub fn fill(&self, seconds: Option<&str>) -> String {
        self.0.join(seconds.unwrap_or("∞"))
    }
}

/// The length of the placeholder that starts `text`: `{{retry_after}}`, or a spelling such as `{{
/// Retry-After }}`.
fn placeholder_len(text: &str) -> Option<usize> {
    let (name, rest) =
        text.strip_prefix("{{")?.trim_start().split_at_checked("retry_after".len())?;
    let rest = rest.trim_start().strip_prefix("}}")?;
    name.replace('-', "_").eq_ignore_ascii_case("retry_after").then(|| text.len() - rest.len())
}
