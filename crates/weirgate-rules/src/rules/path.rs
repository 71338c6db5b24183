//! A request's path, in every way that an application might interpret it.

use std::borrow::Cow;
use std::sync::OnceLock;

use percent_encoding::percent_decode;

/// The most bytes that a path's interpretations may take together: 128 of 512 bytes, or 8 of 8 KiB.
const MAX_READ: usize = 64 << 10;

/// A request's path and query. The default has neither, as for a log line that is garbage.
#[derive(Default)]
pub struct Target<'a> {
    path: Option<&'a [u8]>,
    /// Computed when a rule first needs them.
    interpretations: OnceLock<Interpretations>,
    pub query: &'a [u8],
}

enum Interpretations {
    /// There is only one way to read the path.
    Plain,
    Several(Vec<Vec<u8>>),
    /// There are too many to compute, so this is only the first.
    TooMany(Vec<u8>),
}

impl<'a> Target<'a> {
    /// Reads a request line's target, which may be a whole URL.
    pub fn parse(target: &'a [u8]) -> Self {
        let target = &target[..memchr::memchr(b'#', target).unwrap_or(target.len())];
        let (path, query) = memchr::memchr(b'?', target)
            .map_or((target, &[][..]), |at| (&target[..at], &target[at + 1..]));
        let path =
            match path.iter().position(|&byte| byte == b':').filter(|_| !path.starts_with(b"/")) {
                Some(at) if path[at..].starts_with(b"://") => {
                    let rest = &path[at + 3..];
                    &rest[memchr::memchr(b'/', rest).unwrap_or(rest.len())..]
                }
                _ => path,
            };
        Self::new(path, query)
    }

    pub fn of(uri: &'a http::Uri) -> Self {
        Self::new(uri.path().as_bytes(), uri.query().unwrap_or_default().as_bytes())
    }

    fn new(path: &'a [u8], query: &'a [u8]) -> Self {
        Self { path: Some(path), interpretations: OnceLock::new(), query }
    }

    /// The path for logs: as it was sent, but without a Java server's `;jsessionid=`, which is a secret.
    pub fn shown_path(&self) -> &'a [u8] {
        let path = self.path.unwrap_or_default();
        let is_session = |&at: &usize| {
            path[at..]
                .first_chunk::<12>()
                .is_some_and(|it| it.eq_ignore_ascii_case(b";jsessionid="))
        };
        &path[..memchr::memchr_iter(b';', path).find(is_session).unwrap_or(path.len())]
    }

    pub fn path_len(&self) -> usize {
        self.path.map_or(0, <[u8]>::len)
    }

    /// Every interpretation of the path, the most thoroughly normalised first. Each is decoded and is a
    /// sequence of `/segment`, so the root is empty.
    pub fn interpretations(&self) -> impl Iterator<Item = &[u8]> {
        let (plain, others) = match (self.path, self.read()) {
            (Some(path), Some(Interpretations::Plain)) => {
                (Some(path.strip_suffix(b"/").unwrap_or(path)), &[][..])
            }
            (_, Some(Interpretations::Several(all))) => (None, &all[..]),
            (_, Some(Interpretations::TooMany(first))) => (None, std::slice::from_ref(first)),
            _ => (None, &[][..]),
        };
        plain.into_iter().chain(others.iter().map(Vec::as_slice))
    }

    /// Whether the path can be read in more ways than [`interpretations`](Self::interpretations) gives.
    pub fn has_too_many_interpretations(&self) -> bool {
        matches!(self.read(), Some(Interpretations::TooMany(_)))
    }

    fn read(&self) -> Option<&Interpretations> {
        let path = self.path?;
        Some(self.interpretations.get_or_init(|| read_all(path)))
    }

    /// The canonical spelling of the path: the first interpretation that is `wanted`, in lower case.
    pub fn canonical(&self, wanted: impl Fn(&[u8]) -> bool) -> Option<Vec<u8>> {
        let path = self
            .interpretations()
            .find(|path| wanted(path))
            .or_else(|| self.interpretations().next())?;
        Some(if path.is_empty() { b"/".into() } else { path.to_ascii_lowercase() })
    }
}

// The ways in which servers depart from the first interpretation, as bits.
/// `;v=1` is part of its segment.
const KEEP_PARAMETERS: u8 = 1;
/// `%2F` does not end a segment.
const KEEP_ESCAPED_SLASH: u8 = 2;
/// `\` does not end a segment.
const KEEP_BACKSLASH: u8 = 4;
/// `..` does not go up.
const KEEP_DOTS: u8 = 8;
/// `..` undoes an empty segment, as it does any other.
const COUNT_EMPTY: u8 = 16;
/// `//host/path` is a URL without its scheme.
const SKIP_HOST: u8 = 32;
/// `;` ends the path, as `?` does.
const END_AT_SEMICOLON: u8 = 64;

fn read_all(path: &[u8]) -> Interpretations {
    let is_odd = |pair: &[u8]| matches!(pair, [_, b'%' | b';' | b'\\'] | [b'/', b'/' | b'.']);
    if path.starts_with(b"/") && !path.windows(2).any(is_odd) {
        return Interpretations::Plain;
    }
    let open = ambiguities(path);
    if open != 0 && path.len() > MAX_READ >> open.count_ones() {
        return Interpretations::TooMany(read(path, 0));
    }
    let mut all = Vec::new();
    for ways in (0..=open).filter(|ways| ways & !open == 0) {
        let interpretation = read(path, ways);
        if !all.contains(&interpretation) {
            all.push(interpretation);
        }
    }
    Interpretations::Several(all)
}

/// The bits above that could change how `path` is interpreted.
fn ambiguities(path: &[u8]) -> u8 {
    let decoded: Cow<'_, [u8]> = percent_decode(path).into();
    let is_slash = |byte: &u8| b"/\\".contains(byte);
    let has_dots = decoded.windows(2).any(|pair| is_slash(&pair[0]) && pair[1] == b'.');
    let slashes = |text: &[u8]| memchr::memchr_iter(b'/', text).count();
    let candidates = [
        (KEEP_PARAMETERS | END_AT_SEMICOLON, path.contains(&b';')),
        (KEEP_ESCAPED_SLASH, slashes(&decoded) > slashes(path)),
        (KEEP_BACKSLASH, decoded.contains(&b'\\')),
        (KEEP_DOTS | COUNT_EMPTY, has_dots),
        (SKIP_HOST, path.get(..2).is_some_and(|start| start.iter().all(is_slash))),
    ];
    candidates.into_iter().filter(|(_, open)| *open).map(|(ways, _)| ways).sum()
}

fn read(path: &[u8], ways: u8) -> Vec<u8> {
    let is = |way| ways & way != 0;
    let path =
        &path[..memchr::memchr(b';', path).filter(|_| is(END_AT_SEMICOLON)).unwrap_or(path.len())];
    let ends_segment = |&byte: &u8| {
        (byte == b'/' && !is(KEEP_ESCAPED_SLASH)) || (byte == b'\\' && !is(KEEP_BACKSLASH))
    };
    // Where each segment so far starts, so that `..` can undo it.
    let mut interpretation = Vec::with_capacity(path.len() + 1);
    let mut starts = Vec::new();
    let mut skip = is(SKIP_HOST);
    for raw in path.split(|&byte| byte == b'/') {
        let end = memchr::memchr(b';', raw).filter(|_| !is(KEEP_PARAMETERS)).unwrap_or(raw.len());
        let decoded: Cow<'_, [u8]> = percent_decode(&raw[..end]).into();
        for segment in decoded.split(ends_segment) {
            match segment {
                b"" => starts.extend(is(COUNT_EMPTY).then_some(interpretation.len())),
                _ if std::mem::take(&mut skip) => {}
                b"." if !is(KEEP_DOTS) => {}
                b".." if !is(KEEP_DOTS) => interpretation.truncate(starts.pop().unwrap_or(0)),
                _ => {
                    starts.push(interpretation.len());
                    interpretation.push(b'/');
                    interpretation.extend(segment.iter().flat_map(|byte| {
                        if *byte == b'/' { b"%2f" } else { std::slice::from_ref(byte) }
                    }));
                }
            }
        }
    }
    interpretation
}

pub fn segments(interpretation: &[u8]) -> impl Iterator<Item = &[u8]> + Clone {
    interpretation.split(|&byte| byte == b'/').skip(1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_interpretations_of_any_path_are_bounded() {
        let odd = "//a;b/..%2F\\c//../";
        for (repeats, max) in [(1, 128), (512 / odd.len(), 128), (8192 / odd.len(), 1)] {
            let path = odd.repeat(repeats);
            let target = Target::parse(path.as_bytes());
            assert!(target.interpretations.get().is_none(), "nothing is read until a rule asks");
            assert!((1..=max).contains(&target.interpretations().count()));
            assert_eq!(target.has_too_many_interpretations(), max == 1);
        }
    }
}
