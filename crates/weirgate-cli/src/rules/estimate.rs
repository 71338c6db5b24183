//! What a request to a language model may cost, before the answer tells.

use std::sync::LazyLock;

use crate::content::{Content, Field};

/// Of English text. The rest of the JSON errs on the high side.
const BYTES_PER_TOKEN: usize = 4;

static CAPS: LazyLock<Vec<Field>> = LazyLock::new(|| {
    parse(&[
        "max_tokens",
        "max_completion_tokens",
        "max_output_tokens",
        "n_predict",
        "/options/num_predict",
        "/generationConfig/maxOutputTokens",
        "/generation_config/max_output_tokens",
    ])
});

static CHOICES: LazyLock<Vec<Field>> = LazyLock::new(|| {
    parse(&[
        "n",
        "best_of",
        "/generationConfig/candidateCount",
        "/generation_config/candidate_count",
    ])
});

fn parse(names: &[&str]) -> Vec<Field> {
    names.iter().map(|name| name.parse().expect("these are fields")).collect()
}

pub fn fields() -> impl Iterator<Item = &'static Field> {
    CAPS.iter().chain(&*CHOICES)
}

pub fn prompt(content: &Content) -> u64 {
    content.size.div_ceil(BYTES_PER_TOKEN) as u64
}

/// The most output that the request allows. `uncapped` stands in for a cap that is
/// missing, or is no positive number, as -1 is.
pub fn output(content: &Content, uncapped: u64) -> u64 {
    largest(content, &CAPS, uncapped).saturating_mul(largest(content, &CHOICES, 1))
}

/// Each API obeys its own field and ignores the others, so a low one must not hide a high one.
fn largest(content: &Content, fields: &[Field], otherwise: u64) -> u64 {
    let number = |text: &Vec<u8>| {
        let number: f64 = str::from_utf8(text).ok()?.trim().replace('_', "").parse().ok()?;
        (number > 0.0).then(|| number.ceil() as u64)
    };
    let numbers = fields
        .iter()
        .filter_map(|field| content.get(field))
        .flat_map(|found| found.values.iter().map(number).chain(found.doubt.map(|_| None)));
    numbers.map(|number| number.unwrap_or(otherwise)).max().unwrap_or(otherwise)
}
