//! Masks secrets in the line that an error message shows.

use std::ops::Range;

/// A line that has one of these may hold a secret.
const SECRET_HINTS: [&str; 8] =
    ["@", "password", "_token", "secret", "keys", "headers", "query", "jwks_url"];

/// Keys whose values are no secret, even on a line that cannot be read.
const HARMLESS: [&str; 16] = [
    "name",
    "limit",
    "algorithm",
    "burst",
    "cost",
    "count_on",
    "shadow",
    "exempt",
    "path",
    "except",
    "methods",
    "host",
    "clients",
    "listen",
    "admin",
    "trusted_proxies",
];

/// How much is known of a line.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Content {
    Plain,
    /// The invalid value is a secret.
    Secret,
    /// The line is not TOML, so keys cannot be told from values.
    Unreadable,
}

/// The line with stars in place of what may be secret. Each byte keeps its position.
///
/// The value at `error` is shown if `message` quotes it anyway.
pub(super) fn mask(line: &str, content: Content, error: Range<usize>, message: &str) -> String {
    let lower = line.to_ascii_lowercase();
    let has_hint = SECRET_HINTS.iter().any(|word| lower.contains(word));
    let is_harmless = lower
        .split_once('=')
        .is_some_and(|(key, value)| HARMLESS.contains(&key.trim()) && !value.contains('='));
    let mut shown = match content {
        Content::Plain if !has_hint => return line.into(),
        Content::Unreadable if !has_hint && is_harmless => return line.into(),
        Content::Unreadable => {
            let first_key = 0..line.find(['=', '"', '\'']).map_or(0, |at| at + 1);
            vec![first_key]
        }
        Content::Plain | Content::Secret => keys(line),
    };
    let is_quoted =
        |value: &str| message.contains(&format!("{:?}", value.trim_matches(['"', '\''])));
    if content == Content::Plain && line.get(error.clone()).is_some_and(is_quoted) {
        shown.push(error);
    }

    let mut is_shown = vec![false; line.len()];
    for range in shown {
        is_shown[range].fill(true);
    }
    let mut masked = String::with_capacity(line.len());
    for (at, c) in line.char_indices() {
        if is_shown[at] || " \"'[]{},".contains(c) {
            masked.push(c);
        } else {
            masked.extend(std::iter::repeat_n('*', c.len_utf8()));
        }
    }
    masked
}

/// The bare keys of a line of TOML, each with its `=`.
fn keys(line: &str) -> Vec<Range<usize>> {
    let mut keys = Vec::new();
    let mut start = 0;
    for (at, c) in outside_strings(line) {
        if c == '#' {
            break;
        }
        if c == '=' && !line[start..at].contains(['"', '\'']) {
            keys.push(start..at + 1);
        }
        if "={},".contains(c) {
            start = at + 1;
        }
    }
    keys
}

/// The characters that are not between quotes.
pub(super) fn outside_strings(line: &str) -> impl Iterator<Item = (usize, char)> {
    let mut quote = None;
    let mut is_escaped = false;
    line.char_indices().filter(move |&(_, c)| {
        let was_outside = quote.is_none();
        match quote {
            None if c == '"' || c == '\'' => quote = Some(c),
            Some(opening) if c == opening && !is_escaped => quote = None,
            _ => {}
        }
        is_escaped = quote == Some('"') && c == '\\' && !is_escaped;
        was_outside && quote.is_none()
    })
}
