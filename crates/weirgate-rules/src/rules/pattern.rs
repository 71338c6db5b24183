//! Patterns for values, hosts and paths.

use std::convert::Infallible;
use std::fmt;
use std::str::FromStr;

use percent_encoding::percent_decode_str;
use smallvec::SmallVec;

use super::path::segments;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Case {
    Exact,
    Any,
}

/// Whether `items` are the `runs` in order, with anything at all between one run and the next.
fn fits<P, T>(runs: &[Vec<P>], items: &[T], same: impl Fn(&P, &T) -> bool) -> bool {
    let is = |run: &[P], items: &[T]| {
        run.len() == items.len() && run.iter().zip(items).all(|(p, t)| same(p, t))
    };
    let [first, middle @ .., last] = runs else { return runs.iter().all(|run| is(run, items)) };
    let Some(inner) =
        items.len().checked_sub(last.len()).and_then(|end| items.get(first.len()..end))
    else {
        return false;
    };
    let mut rest = inner;
    is(first, &items[..first.len()])
        && is(last, &items[items.len() - last.len()..])
        && middle.iter().filter(|run| !run.is_empty()).all(|run| {
            let found = rest.windows(run.len()).position(|window| is(run, window));
            found.inspect(|at| rest = &rest[at + run.len()..]).is_some()
        })
}

/// Text in which `*` stands for anything.
#[derive(Clone)]
pub struct Wildcard(Vec<Vec<u8>>);

impl Wildcard {
    pub fn matches(&self, text: &[u8], case: Case) -> bool {
        fits(&self.0, text, |a, b| a == b || (case == Case::Any && a.eq_ignore_ascii_case(b)))
    }

    /// The text, if it has no `*`.
    pub fn literal(&self) -> Option<&[u8]> {
        if let [text] = &self.0[..] { Some(text) } else { None }
    }

    /// The text before the first `*`, and after the last.
    pub fn ends(&self) -> (&[u8], &[u8]) {
        (self.0.first().map_or(&[], Vec::as_slice), self.0.last().map_or(&[], Vec::as_slice))
    }
}

impl FromStr for Wildcard {
    type Err = Infallible;

    fn from_str(text: &str) -> Result<Self, Infallible> {
        Ok(Self(text.split('*').map(Vec::from).collect()))
    }
}

impl fmt::Display for Wildcard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&String::from_utf8_lossy(&self.0.join(&b'*')))
    }
}

/// A host name, in which `*` stands for anything.
#[derive(Clone)]
pub struct Host(pub Wildcard);

impl FromStr for Host {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.is_empty()
            || text.contains(['/', ',', ' '])
            || (text.contains(':') && !text.ends_with(']'))
        {
            return Err(format!(
                "{text:?} is not a host; write it without scheme or port, as in *.example.com"
            ));
        }
        let Ok(pattern) = text.trim_end_matches('.').parse();
        Ok(Self(pattern))
    }
}

/// A path in which `*` stays within a segment, and a segment `**` stands for any number of them.
#[derive(Clone)]
pub struct PathPattern {
    text: String,
    /// The segments between one `**` and the next. Never empty.
    runs: Vec<Vec<Wildcard>>,
}

impl PathPattern {
    pub fn matches(&self, interpretation: &[u8], case: Case) -> bool {
        let segments: SmallVec<[&[u8]; 12]> = segments(interpretation).collect();
        fits(&self.runs, &segments, |pattern, segment| pattern.matches(segment, case))
    }

    /// The segments before any `**`.
    pub fn start(&self) -> &[Wildcard] {
        &self.runs[0]
    }
}

impl FromStr for PathPattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parts: Vec<&str> = text.split('/').filter(|part| !part.is_empty()).collect();
        let why = if !text.starts_with('/') {
            "a path starts with /, as in /login, /api/** or /**/*.php"
        } else if text.contains(['?', '#']) {
            "a path has no query; match that with query = { name = \"value\" }"
        } else if parts.iter().any(|part| part.contains("**") && *part != "**") {
            "** must be a whole segment, as in /api/**"
        } else if parts
            .iter()
            .any(|part| part.starts_with(':') || (part.starts_with('{') && part.ends_with('}')))
        {
            "write * for a segment that varies, as in /users/*"
        } else if parts.iter().any(|part| [".", ".."].contains(part)) {
            "a path has no . or .. segments"
        } else {
            let segment = |part: &&str| {
                Wildcard(part.split('*').map(|run| percent_decode_str(run).collect()).collect())
            };
            let runs =
                parts.split(|part| *part == "**").map(|run| run.iter().map(segment).collect());
            return Ok(Self { text: text.into(), runs: runs.collect() });
        };
        Err(format!("{text:?} is not a path pattern: {why}"))
    }
}

impl fmt::Display for PathPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stars_stay_within_a_segment_and_double_stars_do_not() {
        for (pattern, matching, other) in [
            ("/", &[""][..], &["/a"][..]),
            ("/**", &["", "/a/b"], &[]),
            ("/api/**", &["/api", "/api/a/b"], &["/apix", "", "/v1/api"]),
            ("/users/*", &["/users/7"], &["/users", "/users/7/posts"]),
            ("/**/*.php", &["/a.php", "/x/y/.php"], &["/a.php/x", "/php"]),
            ("/a/**/b/**/a", &["/a/b/a", "/a/x/b/b/a"], &["/a", "/a/a", "/a/b"]),
            ("/ab*b*ba", &["/abbba", "/abxbyba"], &["/aba", "/abba"]),
            ("/caf%C3%A9/", &["/café"], &["/cafe"]),
        ] {
            let pattern: PathPattern = pattern.parse().unwrap();
            assert!(
                matching.iter().all(|path| pattern.matches(path.as_bytes(), Case::Exact)),
                "{pattern}"
            );
            assert!(
                !other.iter().any(|path| pattern.matches(path.as_bytes(), Case::Any)),
                "{pattern}"
            );
        }
    }
}
