//! Estimates the tokens of a request to a language model, before the response reports them.

use std::sync::LazyLock;

use crate::content::{Content, Field, Prompt};

/// Typical of English text. The JSON around the text is counted too, which errs on the high side.
const BYTES_PER_TOKEN: usize = 4;
/// The tokens assumed for each image, sound or file: about those of a large image at OpenAI and Anthropic.
const MEDIA_TOKENS: u64 = 1500;

static CAPS: LazyLock<Vec<Field>> = LazyLock::new(|| {
    parse(&[
        "max_tokens",
        "max_completion_tokens",
        "max_output_tokens",
        "n_predict",
        "/options/num_predict",
        "/generationConfig/maxOutputTokens",
        "/generation_config/max_output_tokens",
        "/inferenceConfig/maxTokens",
        "/inferenceConfig/max_new_tokens",
        "max_gen_len",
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

#[derive(Clone, Copy, Default)]
pub struct Estimate {
    pub total: u64,
    /// The tokens of the prompt, which are spent whatever the response is.
    pub prompt: u64,
    /// The tokens that the request's text and its own output cap account for. The rest of `total` is a
    /// guess.
    pub firm: u64,
}

impl Estimate {
    pub fn fixed(cost: u64) -> Self {
        Self { total: cost, prompt: 0, firm: cost }
    }

    /// `uncapped` is the output to assume if the request has no positive cap. Some APIs use -1 for no cap.
    pub fn of(content: Option<&Content>, uncapped: u64) -> Self {
        let Some(content) = content else { return Self { total: uncapped, ..Self::default() } };
        let Prompt { text_bytes, media, .. } = content.prompt.unwrap_or_default();
        let text = text_bytes.div_ceil(BYTES_PER_TOKEN) as u64;
        let prompt = text + media * MEDIA_TOKENS;
        let choices = largest(content, &CHOICES, 1);
        let output = largest(content, &CAPS, uncapped).saturating_mul(choices);
        let firm = match largest(content, &CAPS, 0) {
            0 => 0,
            cap => text.saturating_add(cap.saturating_mul(choices)),
        };
        Self { total: prompt.saturating_add(output), prompt, firm }
    }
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
        .flat_map(|found| found.values.iter().map(number).chain(found.ambiguity.map(|_| None)));
    numbers.map(|number| number.unwrap_or(otherwise)).max().unwrap_or(otherwise)
}
