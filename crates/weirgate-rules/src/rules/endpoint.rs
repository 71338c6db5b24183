//! Classifies a request to a language model's API by its method and path.

use weirgate::http::Head;

use super::attributes::BodyState;
use super::path::segments;
use super::request::Request;

/// The last segments of paths that run no model. Google's methods follow a colon.
const FREE: [&str; 9] = [
    "count_tokens",
    "count-tokens",
    "counttokens",
    "computetokens",
    "input_tokens",
    "tokenize",
    "detokenize",
    "apply-template",
    "moderations",
];

/// Like the list above, for words that other APIs use too. Each pair is an earlier segment and the last
/// segment.
const FREE_BELOW: [(&str, &str); 8] = [
    ("v1", "files"),
    ("v1beta", "files"),
    ("openai", "files"),
    ("v1", "uploads"),
    ("uploads", "parts"),
    ("uploads", "complete"),
    ("v1", "vector_stores"),
    ("vector_stores", "file_batches"),
];

/// Ollama's paths for managing its models.
const OLLAMA: [&str; 7] =
    ["/api/show", "/api/pull", "/api/copy", "/api/create", "/api/delete", "/api/tags", "/api/ps"];

/// The segments under which a `GET` reads something stored.
const STORED: [&str; 11] = [
    "models",
    "responses",
    "completions",
    "interactions",
    "conversations",
    "threads",
    "batches",
    "files",
    "vector_stores",
    "fine_tuning",
    "evals",
];

/// The last segments of paths whose work is done later, or over another connection.
const UNMETERED: [&str; 10] = [
    "batches",
    "batchgeneratecontent",
    "asyncbatchembedcontent",
    "batchpredictionjobs",
    "predictlongrunning",
    "model-invocation-job",
    "async-invoke",
    "videos",
    "client_secrets",
    "auth_tokens",
];

/// Like the list above, for words that other APIs use too. Each pair is an earlier segment and the last
/// segment.
const UNMETERED_BELOW: [(&str, &str); 6] = [
    ("batch", "jobs"),
    ("fine_tuning", "jobs"),
    ("threads", "runs"),
    ("evals", "runs"),
    ("realtime", "sessions"),
    ("realtime", "calls"),
];

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Endpoint {
    #[default]
    Model,
    /// A model in OpenAI's chat or completions API, whose streams report their usage only if asked.
    Completions,
    /// The request runs no model, so its response should report no usage.
    Free,
    /// The request reads, cancels or deletes something stored, whose usage was charged earlier.
    Stored,
    /// A `GET` of a path that no model's API has. An application may run a model for it.
    Unknown,
    /// The response does not report the usage. The text names such requests in error messages.
    Unmetered(&'static str),
}

impl Endpoint {
    /// A path is free only if every interpretation of it is.
    pub fn of(request: &Request<'_, impl Head>) -> Self {
        let mut upgrades = request.head.header_lines("upgrade");
        if upgrades
            .any(|line| line.to_ascii_lowercase().windows(9).any(|word| word == b"websocket"))
        {
            return Self::Unmetered("WebSockets");
        }
        let has_body = !matches!(request.attributes.body, BodyState::NoBody);
        let interpretations = || request.target.interpretations();
        let all = |holds: fn(&[u8]) -> bool| {
            interpretations().next().is_some() && interpretations().all(holds)
        };
        if request.target.has_too_many_interpretations() {
            return Self::Unmetered("paths that can be read in so many ways");
        }
        match request.method {
            b"HEAD" | b"OPTIONS" | b"DELETE" if !has_body => Self::Stored,
            b"GET" if !has_body && all(is_stored) => Self::Stored,
            _ if all(is_free) => Self::Free,
            b"GET" if !has_body => Self::Unknown,
            _ if interpretations().any(|path| ends_in(path, &UNMETERED, &UNMETERED_BELOW)) => {
                Self::Unmetered("batches and other jobs")
            }
            _ if all(is_cancellation) => Self::Stored,
            _ if interpretations()
                .any(|path| ends_in(path, &["completions", "invocations"], &[])) =>
            {
                Self::Completions
            }
            _ => Self::Model,
        }
    }

    pub fn runs_model(self) -> bool {
        !matches!(self, Self::Free | Self::Stored | Self::Unknown)
    }

    /// Whether the request's body shows what it may cost.
    pub fn has_prompt(self) -> bool {
        matches!(self, Self::Model | Self::Completions)
    }
}

fn is_free(path: &[u8]) -> bool {
    ends_in(path, &FREE, &FREE_BELOW) || is_among(path, &OLLAMA)
}

fn is_stored(path: &[u8]) -> bool {
    segments(path).any(|segment| is_among(segment, &STORED))
}

fn is_cancellation(path: &[u8]) -> bool {
    ends_in(path, &["cancel"], &[]) && is_stored(path)
}

/// Whether the path ends in one of `words`, or ends in the second word of a pair and contains the first.
fn ends_in(path: &[u8], words: &[&str], pairs: &[(&str, &str)]) -> bool {
    let end = last_word(path);
    let is_pair = |&(earlier, last): &(&str, &str)| {
        is_among(end, &[last]) && segments(path).any(|segment| is_among(segment, &[earlier]))
    };
    is_among(end, words) || pairs.iter().any(is_pair)
}

fn is_among(segment: &[u8], words: &[&str]) -> bool {
    words.iter().any(|word| segment.eq_ignore_ascii_case(word.as_bytes()))
}

fn last_word(path: &[u8]) -> &[u8] {
    let segment = segments(path).filter(|segment| !segment.is_empty()).last().unwrap_or_default();
    segment.rsplit(|&byte| byte == b':').next().unwrap_or_default()
}
