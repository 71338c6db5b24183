//! The name of a body field, and the other spellings that an application may read as the same
//! field.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

/// A name such as `username` or `user[email]`, or a JSON pointer such as `/user/email`. The last two
/// are the same field, as they are in Rails.
#[derive(Clone)]
pub struct Field {
    text: Arc<str>,
    steps: Arc<[String]>,
}

/// How much of a field's path the names read so far have matched.
#[derive(Clone, Copy)]
pub struct PathMatch {
    steps: usize,
    /// Whether those names are spelled exactly as the field is.
    pub is_exact: bool,
}

impl PathMatch {
    pub const START: Self = Self { steps: 0, is_exact: true };
}

/// Where a value lies, relative to a field.
#[derive(PartialEq, Eq)]
pub enum Position {
    /// The field may be within the value.
    Above,
    At,
    /// The value is within the field, so the field is a list or an object.
    Below,
}

impl Field {
    /// Extends `matched` by `name`. `None` if `name` is not on the field's path.
    pub(super) fn follow(&self, matched: PathMatch, name: &str) -> Option<PathMatch> {
        self.follow_steps(matched, name).or_else(|| {
            // PHP reads a bracket that is never closed as `_`.
            name.split_once('[').filter(|(_, rest)| !rest.contains(']'))?;
            self.follow_steps(PathMatch { is_exact: false, ..matched }, &name.replace('[', "_"))
        })
    }

    fn follow_steps(&self, mut matched: PathMatch, name: &str) -> Option<PathMatch> {
        for step in steps(name) {
            if let Some(own) = self.steps.get(matched.steps) {
                if !is_alike(own, step) {
                    return None;
                }
                matched.is_exact &= own == step;
            }
            matched.steps += 1;
        }
        Some(matched)
    }

    /// A fast pre-check for [`follow`](Self::follow), which rules out most names.
    #[inline]
    pub(super) fn may_follow(&self, matched: PathMatch, name: &str) -> bool {
        let first = |text: &str| text.bytes().next().filter(u8::is_ascii_alphanumeric);
        match (self.steps.get(matched.steps).and_then(|own| first(own)), first(name)) {
            (Some(own), Some(other)) => own.eq_ignore_ascii_case(&other),
            _ => !name.is_empty(),
        }
    }

    pub(super) fn position(&self, matched: PathMatch) -> Position {
        match matched.steps.cmp(&self.steps.len()) {
            std::cmp::Ordering::Less => Position::Above,
            std::cmp::Ordering::Equal => Position::At,
            std::cmp::Ordering::Greater => Position::Below,
        }
    }
}

/// Splits a name into its steps: `user[email]` has two. PHP ends a name at a NUL.
fn steps(name: &str) -> impl Iterator<Item = &str> {
    let name = name.split('\0').next().unwrap_or_default();
    name.split(['[', ']']).filter(|step| !step.trim().is_empty())
}

/// Whether some application reads the two names as the same. Go and ASP.NET ignore letter case, in
/// all of Unicode. PHP drops leading spaces, and reads a dot or a space as `_`.
fn is_alike(one: &str, other: &str) -> bool {
    fn plain(name: &str) -> impl Iterator<Item = char> {
        let letters = name.trim().chars().map(|c| if c == '.' || c == ' ' { '_' } else { c });
        letters.flat_map(char::to_lowercase).flat_map(char::to_uppercase)
    }
    fn plain_ascii(name: &str) -> impl Iterator<Item = u8> {
        let letters = name.trim().bytes();
        letters
            .map(|byte| if byte == b'.' || byte == b' ' { b'_' } else { byte.to_ascii_uppercase() })
    }
    if one.is_ascii() && other.is_ascii() {
        plain_ascii(one).eq(plain_ascii(other))
    } else {
        plain(one).eq(plain(other))
    }
}

impl PartialEq for Field {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

impl Eq for Field {}

impl FromStr for Field {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let names: Vec<String> = match text.strip_prefix('/') {
            Some(pointer) => {
                pointer.split('/').map(|name| name.replace("~1", "/").replace("~0", "~")).collect()
            }
            None => vec![text.into()],
        };
        if names.iter().any(|name| steps(name).next().is_none()) {
            return Err(format!(
                "{text:?} is not a field; write a name such as username, or a pointer such as /user/email"
            ));
        }
        let steps = names.iter().flat_map(|name| steps(name)).map(str::to_owned).collect();
        Ok(Self { text: text.into(), steps })
    }
}

impl fmt::Display for Field {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}
