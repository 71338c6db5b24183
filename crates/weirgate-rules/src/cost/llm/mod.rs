//! Reads the token counts in a language model's response, in any of the [shapes] that APIs use.

mod shapes;
mod usage;

use std::sync::LazyLock;

use ahash::{AHashMap, AHashSet};
use aho_corasick::{AhoCorasick, MatchKind};
use http::HeaderMap;

use self::shapes::{
    ANTHROPIC_INDEX, BEDROCK_HEADERS, BEDROCK_METRICS_INDEX, Count, Counts, FIRST_FOR_ONE_CHOICE,
    GEMINI_INDEX, RESPONSES_INDEX, SHAPES,
};
pub use self::usage::Usage;
use super::outcome::{Cost, Ending};
use super::scanner::{Sink, units};

const MODEL_NAMES: [&str; 6] = [
    "/model",
    "/message/model",
    "/response/model",
    "/interaction/model",
    "/modelVersion",
    "/response/modelVersion",
];

const SERVICE_TIERS: [&str; 4] = [
    "/service_tier",
    "/usage/service_tier",
    "/message/usage/service_tier",
    "/response/service_tier",
];
const ERRORS: [&str; 2] = ["/error", "/response/error"];
/// Anthropic lists a request's iterations here. Only this list counts the tokens of context
/// compaction.
const ITERATIONS: &[u8] = b"/usage/iterations";

/// A stream that fails early may have sent this many events that hold no output.
const OPENING_EVENTS: u64 = 8;

/// An event that reports tokens or an error contains one of these strings.
static KEYWORDS: LazyLock<AhoCorasick> = LazyLock::new(|| {
    let words = ["oken", "eval_count", "predicted_n", "rror", "failed"];
    // Only the leftmost kinds search with SIMD.
    AhoCorasick::builder().match_kind(MatchKind::LeftmostFirst).build(words).expect("few words")
});

static POINTERS: LazyLock<Pointers> = LazyLock::new(Pointers::new);

#[derive(Default)]
struct Pointers {
    /// For each count's pointer, the shapes that have it, by their indexes in [`SHAPES`].
    counts: AHashMap<Vec<u8>, Vec<(usize, Count)>>,
    /// The pointers of the lists and objects that contain a value of interest.
    containers: AHashSet<Vec<u8>>,
}

impl Pointers {
    fn new() -> Self {
        let mut all = Self::default();
        for (at, shape) in SHAPES.iter().enumerate() {
            for (pointer, count) in shape.pointers() {
                all.counts.entry(pointer.into()).or_default().push((at, count));
            }
        }
        let counts = all.counts.keys().map(Vec::as_slice);
        for pointer in counts.chain(MODEL_NAMES.map(str::as_bytes)) {
            let ends = memchr::memchr_iter(b'/', pointer);
            all.containers.extend(ends.map(|end| pointer[..end].to_vec()));
        }
        all.containers.extend(ERRORS.map(Vec::from).into_iter().chain([ITERATIONS.to_vec()]));
        all
    }
}

/// Reads the usage from one response.
#[derive(Default)]
pub struct UsageReader {
    /// The latest counts for each of the [`SHAPES`].
    counts: [Counts; SHAPES.len()],
    iterations: Usage,
    model: Option<String>,
    pub service_tier: Option<String>,
    events: u64,
    /// How many events have reported tokens, not counting Anthropic's `message_start`.
    reports: u64,
    /// How many events have reported only zeros.
    empty_reports: u64,
    /// Whether the first report was the stream's first event.
    has_reported_early: bool,
    has_failed: bool,
    /// If the body is a list of responses, as llama.cpp gives for a list of prompts: the usage of
    /// the responses so far.
    listed: Option<Usage>,
    event: Option<Box<Event>>,
}

/// The counts in the current event so far.
#[derive(Default)]
struct Event {
    counts: [Counts; SHAPES.len()],
    iterations: Counts,
    is_opening: bool,
}

/// The rest of `pointer` after an iteration's index, such as `/input_tokens`.
fn within_iteration(pointer: &[u8]) -> Option<&[u8]> {
    let numbered = pointer.strip_prefix(ITERATIONS)?.strip_prefix(b"/")?;
    Some(&numbered[numbered.iter().take_while(|byte| byte.is_ascii_digit()).count()..])
}

fn is_in_error(pointer: &[u8]) -> bool {
    let within = |error: &&str| pointer.strip_prefix(error.as_bytes());
    ERRORS.iter().filter_map(within).any(|rest| matches!(rest, [] | [b'/', ..]))
}

fn has_parts(counts: &Counts) -> bool {
    counts[Count::Input as usize..].iter().any(|&tokens| tokens > 0)
}

impl UsageReader {
    pub fn new(headers: &HeaderMap) -> Self {
        let mut reader = Self::default();
        let counts = &mut reader.counts[BEDROCK_METRICS_INDEX];
        for (name, count) in BEDROCK_HEADERS {
            let tokens = headers.get(name).and_then(|value| units(value.as_bytes()));
            counts[count as usize] = tokens.unwrap_or(0);
        }
        reader.reports = has_parts(counts).into();
        reader
    }

    pub fn model(&self) -> Option<&str> {
        self.model.as_deref()
    }

    /// The usage that has been reported so far.
    pub fn usage(&self) -> Usage {
        self.listed.unwrap_or_default().plus(self.current_usage())
    }

    /// The usage of the current response, without the earlier responses of a list.
    fn current_usage(&self) -> Usage {
        let Some(at) = self.shape() else { return self.iterations };
        let mut counts = self.counts[at];
        // Bedrock bills by its own counts, which can differ from the model's, and have fewer details.
        for (count, billed) in counts.iter_mut().zip(self.counts[BEDROCK_METRICS_INDEX]) {
            if at == ANTHROPIC_INDEX && billed > 0 {
                *count = billed;
            }
        }
        let usage = SHAPES[at].usage(counts);
        if self.iterations.total() > usage.total() { self.iterations } else { usage }
    }

    /// The index in [`SHAPES`] of the shape that the response uses.
    fn shape(&self) -> Option<usize> {
        let has_total = |counts: &Counts| counts[Count::Total as usize] > 0;
        let all = || self.counts.iter();
        let at = all().position(has_parts).or_else(|| all().position(has_total))?;
        // Anthropic and OpenAI's Responses API name input and output alike, but not the details.
        let has_details = |at: usize| {
            let details = [Count::CacheRead, Count::CacheWrite, Count::Reasoning];
            details.iter().any(|&count| self.counts[at][count as usize] > 0)
        };
        let is_responses =
            at == ANTHROPIC_INDEX && !has_details(at) && has_details(RESPONSES_INDEX);
        Some(if is_responses { RESPONSES_INDEX } else { at })
    }

    fn merge_event(&mut self, event: &Event) {
        let mut has_tokens = false;
        for ((shape, known), stated) in SHAPES.iter().zip(&mut self.counts).zip(event.counts) {
            if stated == Counts::default() {
                continue;
            }
            has_tokens = true;
            let before = std::mem::replace(known, stated);
            // Keep the earlier counts that the event omits, except the total, which is out of date.
            for (now, before) in known.iter_mut().zip(before).skip(Count::Input as usize) {
                if shape.is_incremental && *now == 0 {
                    *now = before;
                }
            }
        }
        let iterations = SHAPES[ANTHROPIC_INDEX].usage(event.iterations);
        if iterations.total() > self.iterations.total() {
            self.iterations = iterations;
        }
        if !event.is_opening {
            self.has_reported_early |= has_tokens && self.events == 0;
            self.reports += u64::from(has_tokens);
            self.empty_reports += u64::from(!has_tokens);
        }
    }
}

impl Sink for UsageReader {
    const READS_LISTS: bool = false;

    fn enters(&self, pointer: &[u8]) -> bool {
        POINTERS.containers.contains(pointer)
            || matches!(within_iteration(pointer), Some(b"" | b"/cache_creation"))
    }

    fn unwanted(&self, text: &[u8]) -> usize {
        KEYWORDS.find(text).map_or(text.len(), |keyword| keyword.start())
    }

    fn number(&mut self, pointer: &[u8], units: u64) {
        if let Some(indexes) = POINTERS.counts.get(pointer) {
            let event = self.event.get_or_insert_default();
            event.is_opening |= pointer.starts_with(b"/message/");
            indexes.iter().for_each(|&(at, count)| event.counts[at][count as usize] = units);
        } else if let Some(count) =
            within_iteration(pointer).and_then(|name| SHAPES[ANTHROPIC_INDEX].count_named(name))
        {
            let sum = &mut self.event.get_or_insert_default().iterations[count as usize];
            *sum = sum.saturating_add(units);
        } else {
            self.has_failed |= units > 0 && is_in_error(pointer);
        }
    }

    fn text(&mut self, pointer: &[u8], text: &[u8]) {
        match (pointer, text) {
            (_, b"") => {}
            (b"/type" | b"/object", b"error" | b"response.failed") | (b"/status", b"failed") => {
                self.fail();
            }
            _ if is_in_error(pointer) => self.fail(),
            _ if SERVICE_TIERS.iter().any(|name| name.as_bytes() == pointer) => {
                self.service_tier = String::from_utf8(text.into()).ok();
            }
            _ if MODEL_NAMES.iter().any(|name| name.as_bytes() == pointer) => {
                self.model = serde_json::from_slice(&[b"\"", text, b"\""].concat()).ok();
            }
            _ => {}
        }
    }

    fn fail(&mut self) {
        self.has_failed = true;
    }

    fn begin_list(&mut self) {
        self.listed = Some(Usage::default());
    }

    fn end_document(&mut self) {
        if let Some(event) = self.event.take() {
            self.merge_event(&event);
            // Gemini's list is a stream of one response, so its items do not add up.
            if self.listed.is_some() && self.shape() != Some(GEMINI_INDEX) {
                self.listed = Some(self.usage());
                (self.counts, self.iterations) = Default::default();
            }
        }
        self.events += 1;
    }

    fn cost(&self, ending: Ending) -> Cost {
        let mut tokens = self.usage().total();
        if self.shape().is_some_and(|at| at >= FIRST_FOR_ONE_CHOICE) {
            tokens = tokens.max(self.events);
        }
        // Counts that come with every event are running totals. A count that comes once is final.
        let is_final = match ending {
            _ if self.reports == 0 && self.empty_reports == 1 => ending == Ending::Whole,
            Ending::Whole => self.reports > 0,
            Ending::Interrupted => self.reports == 1 && !self.has_reported_early,
        };
        if is_final {
            Cost::Exact(tokens)
        } else if self.has_failed {
            Cost::Exact(tokens.max(self.events.saturating_sub(OPENING_EVENTS)))
        } else {
            Cost::AtLeast(tokens.max(self.events))
        }
    }
}
