//! Parses the value of `--format`, as it is written in the configuration of nginx or Apache.

use super::apache;
use super::escapes::Escapes;
use super::fields::{Meaning, Slot};
use super::layout::{Choice, Layout};
use super::record::CLIENT_HEADERS;
use super::template::Template;

pub fn layout(text: &str) -> Result<Layout, String> {
    let text = without_directive(text.trim());
    let is_variable = |rest: &str| rest.starts_with(|c: char| c.is_ascii_alphabetic() || c == '{');
    let template = if text.split('$').skip(1).any(is_variable) {
        Template::new(&text)?
    } else if text.contains('%') {
        Template::new(&apache::translate(&text)?)?
    } else {
        return Err("it has no variable; give the string of nginx's log_format or Apache's \
            LogFormat, in single quotes so that the shell leaves each $ alone. Known formats, such \
            as combined, need no --format"
            .into());
    };
    let has = |slots: &[Slot]| {
        template.meanings().any(|it| slots.iter().any(|&slot| it == Meaning::Slot(slot)))
    };
    let names_client = |meaning: Meaning<&str>| matches!(meaning, Meaning::Header(name) if CLIENT_HEADERS.contains(&&*name.to_lowercase().replace('_', "-")));
    if !has(&[Slot::Peer, Slot::PeerName, Slot::Client]) && !template.meanings().any(names_client) {
        return Err("it has no client, such as $remote_addr or %h".into());
    }
    if !has(&[Slot::Start, Slot::Time]) {
        return Err("it has no time, such as $time_local, $time_iso8601, $msec or %t".into());
    }
    Ok(Layout::new("the given format", Escapes::Backslash).then([Choice::new(template)]))
}

/// Extracts the format string. People paste the whole directive, whose string may be in several
/// pieces.
fn without_directive(text: &str) -> String {
    let first_word = text.split_whitespace().next().unwrap_or_default().to_lowercase();
    let is_directive = matches!(&*first_word, "log_format" | "logformat");
    // Apache escapes the quotes within a string, so there a bare quote delimits the string.
    let is_quoted = text.starts_with('\'') || (text.starts_with('"') && text.contains("\\\""));
    let mut quote = None;
    let mut string = String::new();
    let mut chars = text.chars();
    while let Some(c) = chars.next() {
        match c {
            _ if quote == Some(c) => quote = None,
            '"' | '\'' if quote.is_none() && (is_directive || is_quoted) => quote = Some(c),
            _ if quote.is_none() && (is_directive || is_quoted) => {}
            '\\' => match chars.next() {
                Some('t') => string.push('\t'),
                Some('\n') | None => {}
                Some(escaped) => string.push(escaped),
            },
            _ => string.push(c),
        }
    }
    string
}
