//! Formats numbers, tables and untrusted text for people to read.

use std::time::Duration;

use unicode_normalization::char::is_combining_mark;
use unicode_width::UnicodeWidthStr;

/// The styles that the status page and the replay report share.
pub const PAGE_CSS: &str = include_str!("../assets/page.css");

/// A wider cell sticks out of its column, so that it does not pad every other row.
const MAX_COLUMN_WIDTH: usize = 200;

/// `1234567` as `1,234,567`.
pub fn number(value: u64) -> String {
    indicatif::HumanCount(value).to_string()
}

/// 1, 2, 5, 10, 20 and so on, past the largest limit.
pub fn round_numbers() -> impl DoubleEndedIterator<Item = u64> {
    (0..13).flat_map(|power| [1, 2, 5].map(|digit| digit * 10_u64.pow(power)))
}

/// `2 rules`, `1 rule`.
pub fn count(value: u64, noun: &str) -> String {
    format!("{} {noun}{}", number(value), if value == 1 { "" } else { "s" })
}

/// `1h30m`, as a time is written in a rule.
pub fn duration(time: Duration) -> String {
    let text = weirgate::Quota::new(0, time).map(|quota| quota.to_string());
    text.map_or_else(|_| format!("{time:?}"), |text| text.trim_start_matches("0/").into())
}

/// Converts seconds since 1970.
pub fn moment(second: u64) -> jiff::Timestamp {
    jiff::Timestamp::from_second(second as i64).unwrap_or_default()
}

/// At most 120 characters of `bytes`, with nothing in them that a terminal would act on.
pub fn printable(bytes: &[u8]) -> String {
    printable_up_to(120, bytes)
}

/// Like [`printable`], for at most `max` characters.
pub fn printable_up_to(max: usize, bytes: &[u8]) -> String {
    let text = String::from_utf8_lossy(bytes);
    let mut shown = String::new();
    for (at, c) in text.chars().enumerate() {
        match c {
            _ if at == max => return shown + "…",
            '"' | '\'' | '\\' => shown.push(c),
            // Many scripts write their vowels so.
            _ if at > 0 && is_combining_mark(c) => shown.push(c),
            _ => shown.extend(c.escape_debug()),
        }
    }
    shown
}

/// The one of `known` that `typed` most likely stands for.
pub fn nearest<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    // A long text is slow to compare.
    let typed = &typed[..typed.floor_char_boundary(256)];
    let scores = known.into_iter().map(|name| (strsim::jaro_winkler(typed, name), name));
    scores
        .filter(|(score, _)| *score > 0.8)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, name)| name)
}

/// `; did you mean "pro"?`, to end a message with. It is empty if none of `known` is near.
pub fn suggestion<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    nearest(typed, known).map(|name| format!("; did you mean {name:?}?")).unwrap_or_default()
}

/// Indented columns, of which the first `texts` are aligned left and the others right.
pub fn table<const N: usize>(
    titles: [&str; N],
    texts: usize,
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    columns(&Vec::from_iter(std::iter::once(titles.map(String::from)).chain(rows)), texts)
}

/// Like [`table`], where the titles are the first of `rows`, which all have the same length.
pub fn columns(rows: &[impl AsRef<[String]>], texts: usize) -> String {
    let rows = Vec::from_iter(rows.iter().map(AsRef::as_ref));
    let widths = Vec::from_iter((0..rows[0].len()).map(|column| {
        let widths = rows.iter().map(|row| row[column].width());
        widths.filter(|&width| width <= MAX_COLUMN_WIDTH).max().unwrap_or(0)
    }));
    let mut table = String::new();
    for row in &rows {
        let mut line = String::new();
        for (column, cell) in row.iter().enumerate() {
            let padding = &" ".repeat(widths[column].saturating_sub(cell.width()));
            line.extend(if column < texts { ["  ", cell, padding] } else { ["  ", padding, cell] });
        }
        table.extend([line.trim_end(), "\n"]);
    }
    table
}

/// `part` of `whole`, such as `14.3%`. It is `0.0%` only of nothing.
pub fn share(part: u64, whole: u64) -> String {
    let percent = 100.0 * part as f64 / whole.max(1) as f64;
    if part > 0 && percent < 0.05 { "<0.1%".into() } else { format!("{percent:.1}%") }
}
