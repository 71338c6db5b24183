//! What is wrong with the configuration, and where.

use std::fmt;
use std::ops::Range;
use std::path::Path;

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};

use super::mask::{Content, mask, outside_strings};

/// A longer line is slow to draw, and is not shown.
const MAX_LINE_BYTES: usize = 64 << 10;

/// A mistake in the flags, the configuration or the input. The command exits with status 2.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UserError(pub String);

impl fmt::Display for UserError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for UserError {}

/// Where a value was written.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) enum Location {
    #[default]
    Nowhere,
    /// A flag or a variable.
    Named(String),
    File(Range<usize>),
}

impl Location {
    pub fn error(&self, message: impl ToString) -> ConfigError {
        ConfigError {
            message: message.to_string(),
            location: self.clone(),
            content: Content::Plain,
        }
    }
}

pub(super) struct ConfigError {
    message: String,
    location: Location,
    content: Content,
}

impl ConfigError {
    pub fn new(message: impl ToString) -> Self {
        Location::Nowhere.error(message)
    }

    /// Keeps the line's values out of the message.
    pub fn secret(self) -> Self {
        Self { content: Content::Secret, ..self }
    }

    /// Says that the line is not TOML.
    pub fn unreadable(self) -> Self {
        Self { content: Content::Unreadable, ..self }
    }

    /// `file` is the path and the text of the rules file, if there is one.
    pub fn explain(self, file: Option<(&Path, &str)>) -> UserError {
        let Self { message, location, content } = self;
        UserError(match (location, file) {
            (Location::Named(name), _) => format!("{name}: {message}"),
            (Location::File(span), Some((path, text))) => {
                point_at(path, text, span, message, content)
            }
            (_, Some((path, _))) => format!("{}: {message}", path.display()),
            (_, None) => message,
        })
    }
}

fn point_at(
    path: &Path,
    text: &str,
    span: Range<usize>,
    mut message: String,
    content: Content,
) -> String {
    let start = text.floor_char_boundary(span.start);
    let before = text[..start].rfind('\n').map_or(0, |at| at + 1);
    let line = text[before..].lines().next().unwrap_or_default();
    let line_number = text[..before].matches('\n').count() + 1;
    if line.len() > MAX_LINE_BYTES {
        let message = &message[..message.floor_char_boundary(2000)];
        return format!("{}:{line_number}: {message}", path.display());
    }
    let within = |at: usize| line.floor_char_boundary(at.saturating_sub(before));
    let mut error = within(start)..within(span.end);
    if content == Content::Unreadable
        && let Some((at, c, name, usual)) = find_look_alike(line)
    {
        message =
            format!("this is not valid TOML: it has {name} (U+{:04X}); {usual}", u32::from(c));
        error = at..at + c.len_utf8();
    }
    let shown = mask(line, content, error.clone(), &message);
    let snippet = Snippet::source(&shown)
        .path(path.display().to_string())
        .line_start(line_number)
        .annotation(AnnotationKind::Primary.span(error));
    Renderer::plain().render(&[Level::ERROR.no_name().primary_title(&message).element(snippet)])
}

/// Finds a character that resembles TOML's syntax, as pasted from a word processor or a web page. Returns it
/// with its position, its name and the fix.
fn find_look_alike(line: &str) -> Option<(usize, char, &'static str, &'static str)> {
    outside_strings(line).take_while(|&(_, c)| c != '#').find_map(|(at, c)| {
        let (name, usual) = match c {
            '\u{a0}' | '\u{2007}' | '\u{202f}' => ("a no-break space", "type a plain space"),
            '\u{ad}' | '\u{200b}'..='\u{200f}' | '\u{2060}' | '\u{feff}' => {
                ("an invisible character", "delete it")
            }
            '\u{2018}'..='\u{201f}' | '«' | '»' => ("a typographic quote", "type a straight one"),
            '\u{2010}'..='\u{2015}' | '\u{2212}' => ("a typographic dash", "type a plain hyphen"),
            '\u{ff01}'..='\u{ff5e}' => ("a full-width character", "type the plain one"),
            _ if c.is_whitespace() && !c.is_ascii() => ("an unusual space", "type a plain space"),
            _ => return None,
        };
        Some((at, c, name, usual))
    })
}
