//! Where each API reports its tokens, and what its counts include.
//!
//! A total that the server states wins over the sum of its parts.
//!
//! | API | Usage | Cap, and choices |
//! |---|---|---|
//! | OpenAI's chat, completions and embeddings; vLLM; xAI; Groq | `usage`, or `x_groq.usage` | `max_tokens` or `max_completion_tokens`; `n`, `best_of` |
//! | OpenAI's responses | `usage`, or `response.usage` in a stream | `max_output_tokens` |
//! | Anthropic | the sum of input, cache and output tokens, or of `iterations`. A later count replaces an earlier one, unless it is 0 | `max_tokens` |
//! | Gemini | the last `usageMetadata`, or an interaction's `usage` | `maxOutputTokens`; `candidateCount` |
//! | Bedrock | Converse's `usage`. For `invoke`, the model's own, or Bedrock's headers or `invocationMetrics`. Event streams are read | `inferenceConfig.maxTokens` |
//! | Cohere | `billed_units`, or else `tokens` | `max_tokens` |
//! | Ollama | `prompt_eval_count` and `eval_count` | `options.num_predict` |
//! | llama.cpp | `usage`, or else `timings`, or `tokens_evaluated` and `tokens_predicted`. A list of responses adds up | `n_predict` |

use self::Count::{
    CacheRead, CacheWrite, CacheWrite1h, Input, Output, Reasoning, ToolInput, Total,
};
use super::usage::Usage;

#[derive(Clone, Copy)]
pub(super) enum Count {
    Total,
    Input,
    ToolInput,
    CacheRead,
    /// Includes `CacheWrite1h`.
    CacheWrite,
    CacheWrite1h,
    Output,
    Reasoning,
}

/// The counts that a server has reported, indexed by [`Count`]. An omitted count is 0.
pub(super) type Counts = [u64; Reasoning as usize + 1];

/// The layout in which one API reports its tokens.
pub(super) struct Shape {
    /// The JSON pointers of the objects that may have the counts.
    roots: &'static [&'static str],
    names: &'static [(&'static str, Count)],
    input_has_cache: bool,
    output_has_reasoning: bool,
    /// Whether a later event gives only the counts that have changed. If not, it replaces them all.
    pub is_incremental: bool,
}

const fn shape(roots: &'static [&'static str], names: &'static [(&'static str, Count)]) -> Shape {
    Shape { roots, names, input_has_cache: true, output_has_reasoning: true, is_incremental: false }
}

/// A response may fit several shapes. The first one that has tokens is used.
pub(super) const SHAPES: [Shape; 14] = [
    OPENAI_CHAT,
    ANTHROPIC,
    OPENAI_RESPONSES,
    GEMINI,
    GEMINI_INTERACTIONS,
    BEDROCK_CONVERSE,
    BEDROCK_METRICS,
    COHERE_BILLED,
    COHERE,
    OLLAMA,
    BEDROCK_LLAMA,
    BEDROCK_TITAN,
    LLAMA_CPP,
    LLAMA_CPP_TIMINGS,
];

// Indexes into `SHAPES`.
pub(super) const ANTHROPIC_INDEX: usize = 1;
pub(super) const RESPONSES_INDEX: usize = 2;
pub(super) const GEMINI_INDEX: usize = 3;
pub(super) const BEDROCK_METRICS_INDEX: usize = 6;
/// The shapes from this index on are llama.cpp's, which count only one of a stream's choices.
pub(super) const FIRST_FOR_ONE_CHOICE: usize = 12;

const OPENAI_CHAT: Shape = shape(
    &["/usage", "/x_groq/usage"],
    &[
        ("/total_tokens", Total),
        ("/prompt_tokens", Input),
        ("/prompt_tokens_details/cached_tokens", CacheRead),
        ("/prompt_cache_hit_tokens", CacheRead),
        ("/prompt_tokens_details/cache_write_tokens", CacheWrite),
        ("/completion_tokens", Output),
        ("/completion_tokens_details/reasoning_tokens", Reasoning),
    ],
);

const ANTHROPIC: Shape = Shape {
    input_has_cache: false,
    is_incremental: true,
    ..shape(
        &["/usage", "/message/usage"],
        &[
            ("/total_tokens", Total),
            ("/input_tokens", Input),
            ("/cache_read_input_tokens", CacheRead),
            ("/cache_creation_input_tokens", CacheWrite),
            ("/cache_creation/ephemeral_1h_input_tokens", CacheWrite1h),
            ("/output_tokens", Output),
            ("/output_tokens_details/thinking_tokens", Reasoning),
        ],
    )
};

const OPENAI_RESPONSES: Shape = shape(
    &["/usage", "/response/usage"],
    &[
        ("/total_tokens", Total),
        ("/input_tokens", Input),
        ("/input_tokens_details/cached_tokens", CacheRead),
        ("/input_tokens_details/cache_write_tokens", CacheWrite),
        ("/output_tokens", Output),
        ("/output_tokens_details/reasoning_tokens", Reasoning),
    ],
);

const GEMINI: Shape = Shape {
    output_has_reasoning: false,
    ..shape(
        &["/usageMetadata", "/response/usageMetadata"],
        &[
            ("/totalTokenCount", Total),
            ("/promptTokenCount", Input),
            ("/toolUsePromptTokenCount", ToolInput),
            ("/cachedContentTokenCount", CacheRead),
            ("/candidatesTokenCount", Output),
            ("/thoughtsTokenCount", Reasoning),
        ],
    )
};

const GEMINI_INTERACTIONS: Shape = Shape {
    output_has_reasoning: false,
    ..shape(
        &["/usage", "/interaction/usage"],
        &[
            ("/total_tokens", Total),
            ("/total_input_tokens", Input),
            ("/total_tool_use_tokens", ToolInput),
            ("/total_cached_tokens", CacheRead),
            ("/total_output_tokens", Output),
            ("/total_thought_tokens", Reasoning),
        ],
    )
};

/// The names that end in `Count` are those of Nova's native responses.
const BEDROCK_CONVERSE: Shape = Shape {
    input_has_cache: false,
    ..shape(
        &["/usage"],
        &[
            ("/totalTokens", Total),
            ("/inputTokens", Input),
            ("/cacheReadInputTokens", CacheRead),
            ("/cacheReadInputTokenCount", CacheRead),
            ("/cacheWriteInputTokens", CacheWrite),
            ("/cacheWriteInputTokenCount", CacheWrite),
            ("/outputTokens", Output),
        ],
    )
};

const BEDROCK_METRICS: Shape = Shape {
    input_has_cache: false,
    ..shape(
        &["/amazon-bedrock-invocationMetrics"],
        &[
            ("/inputTokenCount", Input),
            ("/cacheReadInputTokenCount", CacheRead),
            ("/cacheWriteInputTokenCount", CacheWrite),
            ("/outputTokenCount", Output),
        ],
    )
};

/// The headers in which Bedrock's `invoke` API reports those metrics, when it does not stream.
pub(super) const BEDROCK_HEADERS: [(&str, Count); 4] = [
    ("x-amzn-bedrock-input-token-count", Input),
    ("x-amzn-bedrock-cache-read-input-token-count", CacheRead),
    ("x-amzn-bedrock-cache-write-input-token-count", CacheWrite),
    ("x-amzn-bedrock-output-token-count", Output),
];

const COHERE_ROOTS: &[&str] = &["/usage", "/meta", "/delta/usage", "/response/meta"];

/// Cohere does not bill the tokens that it adds itself.
const COHERE_BILLED: Shape = shape(
    COHERE_ROOTS,
    &[("/billed_units/input_tokens", Input), ("/billed_units/output_tokens", Output)],
);

const COHERE: Shape =
    shape(COHERE_ROOTS, &[("/tokens/input_tokens", Input), ("/tokens/output_tokens", Output)]);

const OLLAMA: Shape = shape(
    &[""],
    &[
        ("/prompt_eval_count", Input),
        ("/prompt_eval_cached_count", CacheRead),
        ("/eval_count", Output),
    ],
);

const BEDROCK_LLAMA: Shape = Shape {
    is_incremental: true,
    ..shape(&[""], &[("/prompt_token_count", Input), ("/generation_token_count", Output)])
};

const BEDROCK_TITAN: Shape =
    shape(&[""], &[("/inputTextTokenCount", Input), ("/results/0/tokenCount", Output)]);

const LLAMA_CPP: Shape =
    shape(&[""], &[("/tokens_evaluated", Input), ("/tokens_predicted", Output)]);

const LLAMA_CPP_TIMINGS: Shape = Shape {
    input_has_cache: false,
    ..shape(
        &["/timings"],
        &[("/prompt_n", Input), ("/cache_n", CacheRead), ("/predicted_n", Output)],
    )
};

impl Shape {
    /// Each count with its full JSON pointer.
    pub fn pointers(&self) -> impl Iterator<Item = (String, Count)> {
        let below =
            |root| self.names.iter().map(move |&(name, count)| ([root, name].concat(), count));
        self.roots.iter().copied().flat_map(below)
    }

    /// The count that has this name within the shape's object.
    pub fn count_named(&self, name: &[u8]) -> Option<Count> {
        self.names.iter().find(|(known, _)| known.as_bytes() == name).map(|&(_, count)| count)
    }

    pub fn usage(&self, counts: Counts) -> Usage {
        let [total, input, tool_input, cache_read, cache_write, for_an_hour, output, reasoning] =
            counts;
        let cached = if self.input_has_cache { cache_read.saturating_add(cache_write) } else { 0 };
        let usage = Usage {
            input: input.saturating_sub(cached).saturating_add(tool_input),
            cache_read,
            cache_write: cache_write.saturating_sub(for_an_hour),
            cache_write_1h: for_an_hour.min(cache_write),
            output: output.saturating_sub(if self.output_has_reasoning { reasoning } else { 0 }),
            reasoning,
        };
        if total == 0 { usage } else { usage.with_total(total) }
    }
}
