//! A format string in nginx's syntax, and how a line is matched against it.
//!
//! Besides the names in [`fields::named`], a template has these variables:
//!
//! | Variable | Takes |
//! |---|---|
//! | `$_`, `$any`, `$number`, `$spaces` | a word, any text, a number or spaces, which are ignored |
//! | `$end` | the end of the line |
//! | `$request_line` | as `$request`, but only one that starts with a method |
//! | `$forwarded`, `$forwarded_one` | a list of addresses as in `X-Forwarded-For`, or one of them |
//! | `${uri:word}` | as `$uri`, but without spaces |
//! | `${start_time:%d.%m.%Y %T}` | a time in a pattern of `strptime` |
//! | `$message`, `$json` | the line inside a wrapper, or more fields in JSON |

use smallvec::SmallVec;

use super::escapes::Escapes;
use super::fields::{self, Fields, Meaning, Slot};
use super::shape::Shape;

const MAX_VARIABLES: usize = 256;
/// Caps backtracking: a line is searched at most this many times, however many ways there are to
/// split it.
const MAX_PASSES: usize = 32;

pub struct Template {
    /// The text before the first field.
    start: Vec<u8>,
    steps: Vec<Step>,
}

/// A field, and the text between it and the next.
struct Step {
    name: Box<str>,
    meaning: Meaning<Box<str>>,
    shape: Shape,
    then: Vec<u8>,
}

impl Template {
    pub fn new(mut text: &str) -> Result<Self, String> {
        let mut template = Self { start: Vec::new(), steps: Vec::new() };
        loop {
            let (literal, rest) = text.split_at(text.find('$').unwrap_or(text.len()));
            let last = template.steps.last_mut().map(|step| &mut step.then);
            last.unwrap_or(&mut template.start).extend(literal.as_bytes());
            let Some(rest) = rest.strip_prefix('$') else { return Ok(template) };
            let name;
            (name, text) = match rest.strip_prefix('{') {
                Some(rest) => rest.split_once('}').ok_or("a ${ has no }")?,
                None => {
                    let is_other = |c: char| !c.is_ascii_alphanumeric() && c != '_';
                    rest.split_at(rest.find(is_other).unwrap_or(rest.len()))
                }
            };
            if name.is_empty() {
                return Err("a $ has no name after it".into());
            }
            if template.steps.len() == MAX_VARIABLES {
                return Err(format!("it has more than {MAX_VARIABLES} variables"));
            }
            template.add(Step::named(name))?;
        }
    }

    fn add(&mut self, step: Step) -> Result<(), String> {
        let runs_on = |last: &&mut Step| last.then.is_empty() && !last.shape.ends_by_itself();
        if let Some(last) = self.steps.last_mut().filter(runs_on) {
            match (&last.meaning, &step.meaning) {
                // As in `$uri$is_args$args`, where the path's value includes the query.
                (Meaning::Slot(Slot::Path), Meaning::Slot(Slot::Query)) => return Ok(()),
                (Meaning::Slot(Slot::Path), _) if &*step.name == "is_args" => return Ok(()),
                (Meaning::Nothing, Meaning::Nothing) if step.shape != Shape::End => return Ok(()),
                (_, Meaning::Slot(Slot::Path | Slot::Target)) => last.shape = Shape::BeforeSlash,
                _ if step.shape == Shape::End => {}
                _ => {
                    return Err(format!(
                        "nothing stands between ${} and ${}, so they cannot be told apart",
                        last.name, step.name
                    ));
                }
            }
        }
        self.steps.push(step);
        Ok(())
    }

    pub fn meanings(&self) -> impl Iterator<Item = Meaning<&str>> {
        self.steps.iter().map(|step| step.meaning.as_deref())
    }

    /// Matches the start of `text`, and returns the rest. If it does not match, `fields` is
    /// unchanged.
    pub fn fit<'a>(
        &'a self,
        text: &'a [u8],
        escapes: Escapes,
        fields: &mut Fields<'a>,
    ) -> Option<&'a [u8]> {
        let text = after(&self.start, text)?;
        let mut search = Search::new(text);
        let rest = search.fit(&self.steps, text)?;
        for (step, &(start, end)) in self.steps.iter().zip(&search.values) {
            let meaning = step.meaning.as_deref();
            if !matches!(meaning, Meaning::Nothing) {
                fields.set(meaning, escapes.undo(meaning, &text[start as usize..end as usize]));
            }
            if let Shape::TimeLike(pattern) = &step.shape {
                fields.time_pattern = Some(pattern);
            }
        }
        Some(rest)
    }

    /// The variable at which `text` stops matching. `None` if it matches, or fails before the first
    /// variable.
    pub fn stops_at(&self, text: &[u8]) -> Option<&str> {
        let mut search = Search::new(text);
        match search.fit(&self.steps, after(&self.start, text)?) {
            Some(_) => None,
            None => self.steps.get(search.furthest_step).map(|step| &*step.name),
        }
    }
}

impl Step {
    fn named(name: &str) -> Self {
        let (meaning, shape) = match name.split_once(':') {
            Some((time @ ("start_time" | "time_local"), pattern)) => {
                (fields::named(time).0, Shape::TimeLike(pattern.into()))
            }
            Some((name, "word")) => (fields::named(name).0, Shape::Word),
            _ => match name {
                "_" => (Meaning::Nothing, Shape::Word),
                "number" | "remote_port" => (Meaning::Nothing, Shape::Number),
                "spaces" => (Meaning::Nothing, Shape::Spaces),
                "end" => (Meaning::Nothing, Shape::End),
                "request_line" => (Meaning::Slot(Slot::RequestLine), Shape::RequestLine),
                "forwarded" => (Meaning::Slot(Slot::Forwarded), Shape::Addresses),
                "forwarded_one" => (Meaning::Slot(Slot::Forwarded), Shape::ClientAddress),
                "message" => (Meaning::Slot(Slot::Message), Shape::Text),
                "json" => (Meaning::Slot(Slot::Json), Shape::Text),
                _ => fields::named(name),
            },
        };
        Self { name: name.into(), meaning: meaning.map(Into::into), shape, then: Vec::new() }
    }
}

/// Like `strip_prefix`, whose call to `memcmp` costs more than comparing these few bytes.
#[inline]
fn after<'a>(start: &[u8], text: &'a [u8]) -> Option<&'a [u8]> {
    let (first, rest) = text.split_at_checked(start.len())?;
    first.iter().zip(start).all(|(a, b)| a == b).then_some(rest)
}

/// A backtracking search: tries the shortest value for each field first, and a longer one if the
/// rest does not match.
struct Search {
    /// Where the value of each step so far starts and ends.
    values: SmallVec<[(u32, u32); 32]>,
    budget_bytes: usize,
    furthest_step: usize,
}

impl Search {
    fn new(text: &[u8]) -> Self {
        let budget_bytes = MAX_PASSES * (text.len() + MAX_VARIABLES);
        Self { values: SmallVec::new(), budget_bytes, furthest_step: 0 }
    }

    /// Returns what is left of `text`.
    #[inline(always)]
    fn fit<'a>(&mut self, steps: &[Step], text: &'a [u8]) -> Option<&'a [u8]> {
        let mut rest = text;
        let mut from = 0;
        loop {
            let at = self.values.len();
            let Some(step) = steps.get(at) else { return Some(rest) };
            self.furthest_step = self.furthest_step.max(at);
            let end = step.shape.next_end(rest, &step.then, from);
            let searched = match end {
                Some(end) => end + 1 - from,
                None if matches!(step.shape, Shape::Text) => rest.len().saturating_sub(from),
                None => 1,
            };
            self.budget_bytes = self.budget_bytes.checked_sub(searched)?;
            let Some(end) = end else {
                let (start, end) = self.values.pop()?;
                rest = &text[start as usize..];
                from = (end - start) as usize + 1;
                continue;
            };
            match after(&step.then, &rest[end..]) {
                Some(later) if step.shape.accepts(&rest[..end]) => {
                    let start = text.len() - rest.len();
                    self.values.push((start as u32, (start + end) as u32));
                    (rest, from) = (later, 0);
                }
                _ => from = end + 1,
            }
        }
    }
}
