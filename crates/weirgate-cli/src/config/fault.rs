//! What is wrong with the configuration, and where.

use std::fmt;
use std::ops::Range;

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};

use super::RulesFile;

/// An error that the user can put right. The command exits with 2.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BadUsage(pub String);

impl fmt::Display for BadUsage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for BadUsage {}

/// Where a value was written.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) enum Place {
    #[default]
    Nowhere,
    /// A flag or a variable.
    Named(String),
    File(Range<usize>),
}

impl Place {
    pub fn fault(&self, message: impl ToString) -> Fault {
        Fault { message: message.to_string(), place: self.clone(), secret: false }
    }
}

pub(super) struct Fault {
    message: String,
    place: Place,
    secret: bool,
}

impl Fault {
    pub fn new(message: impl ToString) -> Self {
        Place::Nowhere.fault(message)
    }

    /// Keeps the line's values out of the message.
    pub fn secret(self) -> Self {
        Self { secret: true, ..self }
    }

    pub fn explain(self, file: Option<&RulesFile>) -> BadUsage {
        let Self { message, place, secret } = self;
        BadUsage(match (place, file) {
            (Place::Named(name), _) => format!("{name}: {message}"),
            (Place::File(span), Some(file)) => point_at(file, span, &message, secret),
            (_, Some(file)) => format!("{}: {message}", file.path.display()),
            (_, None) => message,
        })
    }
}

fn point_at(
    RulesFile { path, text }: &RulesFile,
    span: Range<usize>,
    message: &str,
    secret: bool,
) -> String {
    let start = text.floor_char_boundary(span.start);
    let before = text[..start].rfind('\n').map_or(0, |at| at + 1);
    let line = text[before..].lines().next().unwrap_or_default();
    let lower = line.to_ascii_lowercase();
    let telling = ["@", "password", "_token", "secret", "keys", "headers", "query"];
    let shown = if secret || telling.iter().any(|word| lower.contains(word)) {
        mask(line)
    } else {
        line.into()
    };
    let within = |at: usize| shown.floor_char_boundary(at.saturating_sub(before));
    let snippet = Snippet::source(&shown)
        .path(path.display().to_string())
        .line_start(text[..before].matches('\n').count() + 1)
        .annotation(AnnotationKind::Primary.span(within(start)..within(span.end)));
    Renderer::plain().render(&[Level::ERROR.no_name().primary_title(message).element(snippet)])
}

/// Stars in place of the line's values, of the same length.
fn mask(line: &str) -> String {
    let key = line.find(['=', '"', '\'']).map_or(0, |at| at + 1);
    let stars = line[key..]
        .bytes()
        .map(|byte| if b" \"'[]{},".contains(&byte) { byte.into() } else { '*' });
    line[..key].chars().chain(stars).collect()
}
