//! Writing numbers, and other people's text, for people to read.

use std::time::Duration;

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

/// From seconds since 1970.
pub fn moment(second: u64) -> jiff::Timestamp {
    jiff::Timestamp::from_second(second as i64).unwrap_or_default()
}

/// At most 120 characters of `bytes`, with nothing in them that a terminal would act on.
pub fn printable(bytes: &[u8]) -> String {
    let text = String::from_utf8_lossy(bytes);
    let mut shown = String::new();
    for (at, c) in text.chars().enumerate() {
        match c {
            _ if at == 120 => return shown + "…",
            '"' | '\'' | '\\' => shown.push(c),
            _ => shown.extend(c.escape_debug()),
        }
    }
    shown
}

/// The one of `known` that `typed` most likely stands for.
pub fn nearest<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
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

/// Indented columns, of which the first `texts` are set to the left and the others to the right.
pub fn table<const N: usize>(
    titles: [&str; N],
    texts: usize,
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let mut table = comfy_table::Table::new();
    table.load_preset(comfy_table::presets::NOTHING).set_header(titles).add_rows(rows);
    table.column_iter_mut().for_each(|column| _ = column.set_padding((2, 0)));
    table
        .column_iter_mut()
        .skip(texts)
        .for_each(|column| column.set_cell_alignment(comfy_table::CellAlignment::Right));
    table.trim_fmt() + "\n"
}

/// `part` of `whole`, such as `14.3%`.
pub fn share(part: u64, whole: u64) -> String {
    format!("{:.1}%", 100.0 * part as f64 / whole.max(1) as f64)
}
