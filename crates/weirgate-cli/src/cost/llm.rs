//! The tokens that a language model's answer reports, in the APIs of OpenAI, Anthropic, Gemini, Ollama
//! and llama.cpp.

use std::ops::Range;
use std::sync::LazyLock;

use memchr::memmem::Finder;

use super::scanner::Sink;
use super::{Cost, Ending};

/// Each list adds up to all of a request's tokens. Some answers have several, which then agree.
const SUMS: [&[&str]; 8] = [
    &["/usage/total_tokens"],
    &["/usage/prompt_tokens", "/usage/completion_tokens"],
    ANTHROPIC,
    &["/usageMetadata/totalTokenCount"],
    &[
        "/usageMetadata/promptTokenCount",
        "/usageMetadata/candidatesTokenCount",
        "/usageMetadata/thoughtsTokenCount",
        "/usageMetadata/toolUsePromptTokenCount",
    ],
    &["/prompt_eval_count", "/eval_count"],
    &["/tokens_evaluated", "/tokens_predicted"],
    &["/timings/prompt_n", "/timings/cache_n", "/timings/predicted_n"],
];

/// OpenAI's Responses API has the first two as well.
const ANTHROPIC: &[&str] = &[
    "/usage/input_tokens",
    "/usage/output_tokens",
    "/usage/cache_creation_input_tokens",
    "/usage/cache_read_input_tokens",
];

/// The places in [`SUMS`] of Gemini's, whose list is a stream of one answer.
const GEMINI: Range<usize> = 3..5;

/// The sums from here on are llama.cpp's own, which are for one choice of the several in a stream.
const FIRST_FOR_ONE_CHOICE: usize = 6;

/// An event that reports tokens has one of these.
static TELLTALES: LazyLock<[Finder<'_>; 3]> =
    LazyLock::new(|| ["oken", "eval_count", "predicted_n"].map(Finder::new));

#[derive(Default)]
pub struct Usage {
    /// In the shape of [`SUMS`]. A later count replaces an earlier one.
    counts: [[u64; 4]; SUMS.len()],
    /// Anthropic lists a request's rounds, and only there counts those that compact its context.
    rounds: u64,
    events: u64,
    /// How many events have had counts, apart from Anthropic's first.
    reports: u64,
    /// Whether the first of them was the stream's first.
    has_reported_early: bool,
    /// If the body is a list of answers, as llama.cpp gives for a list of prompts, what those so far took.
    listed: Option<u64>,
    event: Event,
}

/// What the present event has had so far.
#[derive(Default)]
struct Event {
    is_report: bool,
    rounds: u64,
}

/// Anthropic's first event, and those of the Responses API, wrap their usage.
fn unwrapped(pointer: &[u8]) -> &[u8] {
    let inner = pointer.strip_prefix(b"/message").or_else(|| pointer.strip_prefix(b"/response"));
    inner.filter(|inner| inner.starts_with(b"/usage")).unwrap_or(pointer)
}

/// What follows the round's number, such as `/input_tokens`.
fn within_round(pointer: &[u8]) -> Option<&[u8]> {
    let numbered = pointer.strip_prefix(b"/usage/iterations/")?;
    Some(&numbered[numbered.iter().take_while(|byte| byte.is_ascii_digit()).count()..])
}

impl Usage {
    /// Those of the present answer, which has had so many events.
    fn tokens(&self, events: u64) -> u64 {
        let sums = self.counts.map(|counts| counts.into_iter().fold(0, u64::saturating_add));
        let (whole, for_one_choice) = sums.split_at(FIRST_FOR_ONE_CHOICE);
        match whole.iter().copied().fold(self.rounds, u64::max) {
            0 => for_one_choice.iter().copied().fold(events, u64::max),
            tokens => tokens,
        }
    }
}

impl Sink for Usage {
    const READS_LISTS: bool = false;

    fn enters(&self, pointer: &[u8]) -> bool {
        match unwrapped(pointer) {
            b"/message" | b"/response" | b"/usage" | b"/usage/iterations" => true,
            b"/usageMetadata" | b"/timings" => true,
            other => within_round(other).is_some_and(<[u8]>::is_empty),
        }
    }

    fn may_want(&self, text: &[u8]) -> bool {
        TELLTALES.iter().any(|telltale| telltale.find(text).is_some())
    }

    fn number(&mut self, pointer: &[u8], units: u64) {
        let is_opening = pointer.starts_with(b"/message/");
        let pointer = unwrapped(pointer);
        if let Some(name) = within_round(pointer) {
            let is_part = |part: &&str| part.as_bytes().strip_prefix(b"/usage") == Some(name);
            if ANTHROPIC.iter().any(is_part) {
                self.event.rounds = self.event.rounds.saturating_add(units);
            }
            return;
        }
        for (parts, counts) in SUMS.iter().zip(&mut self.counts) {
            if let Some(at) = parts.iter().position(|part| part.as_bytes() == pointer) {
                counts[at] = units;
                self.event.is_report |= !is_opening && units > 0;
            }
        }
    }

    fn begin_list(&mut self) {
        self.listed = Some(0);
    }

    fn end_document(&mut self) {
        let Event { is_report, rounds } = std::mem::take(&mut self.event);
        self.has_reported_early |= is_report && self.events == 0;
        self.reports += u64::from(is_report);
        self.events += 1;
        self.rounds = self.rounds.max(rounds);
        if let Some(earlier) = self.listed
            && self.counts[GEMINI].as_flattened().iter().all(|&count| count == 0)
        {
            self.listed = Some(earlier.saturating_add(self.tokens(0)));
            (self.counts, self.rounds) = Default::default();
        }
    }

    fn cost(&self, ending: Ending) -> Cost {
        let tokens = match self.listed {
            Some(earlier) => earlier.saturating_add(self.tokens(0)),
            None => self.tokens(self.events),
        };
        // Counts that come with every event are only those so far. One that comes once is the last.
        let is_final = match ending {
            Ending::Whole => self.reports > 0,
            Ending::Cut => self.reports == 1 && !self.has_reported_early,
        };
        if is_final { Cost::Exact(tokens) } else { Cost::AtLeast(tokens.max(self.events)) }
    }
}
