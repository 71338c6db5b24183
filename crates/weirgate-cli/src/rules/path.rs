//! A request's path, in every way that an application might read it.

use std::borrow::Cow;

use percent_encoding::percent_decode;

/// A request's path and query. The default has neither, as for a log line that is garbage.
#[derive(Default)]
pub struct Target<'a> {
    /// The path, if there is only one way to read it.
    plain: Option<&'a [u8]>,
    ambiguous: Vec<Vec<u8>>,
    pub query: &'a [u8],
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

    pub fn new(path: &'a [u8], query: &'a [u8]) -> Self {
        let is_odd = |pair: &[u8]| matches!(pair, [_, b'%' | b';' | b'\\'] | [b'/', b'/' | b'.']);
        if path.starts_with(b"/") && !path.windows(2).any(is_odd) {
            return Self {
                plain: Some(path.strip_suffix(b"/").unwrap_or(path)),
                ambiguous: Vec::new(),
                query,
            };
        }
        let mut ambiguous = Vec::new();
        let open = open_questions(path);
        for ways in (0..=open).filter(|ways| ways & !open == 0) {
            let reading = read(path, ways);
            if !ambiguous.contains(&reading) {
                ambiguous.push(reading);
            }
        }
        Self { plain: None, ambiguous, query }
    }

    /// Each is decoded, and is a run of `/segment`, so the root is empty. The first is the most
    /// thoroughly normalised.
    pub fn readings(&self) -> impl Iterator<Item = &[u8]> {
        self.plain.into_iter().chain(self.ambiguous.iter().map(Vec::as_slice))
    }

    /// The one spelling that stands for all the others: that of the first reading that is `wanted`.
    pub fn canonical(&self, wanted: impl Fn(&[u8]) -> bool) -> Option<Vec<u8>> {
        let path = self.readings().find(|path| wanted(path)).or_else(|| self.readings().next())?;
        Some(if path.is_empty() { b"/".into() } else { path.to_ascii_lowercase() })
    }
}

// The ways in which servers depart from the first reading, as bits.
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

/// The ways that could make a difference to `path`.
fn open_questions(path: &[u8]) -> u8 {
    let decoded: Cow<'_, [u8]> = percent_decode(path).into();
    let is_slash = |byte: &u8| b"/\\".contains(byte);
    let has_dots = decoded.windows(2).any(|pair| is_slash(&pair[0]) && pair[1] == b'.');
    let slashes = |text: &[u8]| memchr::memchr_iter(b'/', text).count();
    let questions = [
        (KEEP_PARAMETERS | END_AT_SEMICOLON, path.contains(&b';')),
        (KEEP_ESCAPED_SLASH, slashes(&decoded) > slashes(path)),
        (KEEP_BACKSLASH, decoded.contains(&b'\\')),
        (KEEP_DOTS | COUNT_EMPTY, has_dots),
        (SKIP_HOST, path.get(..2).is_some_and(|start| start.iter().all(is_slash))),
    ];
    questions.into_iter().filter(|(_, open)| *open).map(|(ways, _)| ways).sum()
}

fn read(path: &[u8], ways: u8) -> Vec<u8> {
    let is = |way| ways & way != 0;
    let path =
        &path[..memchr::memchr(b';', path).filter(|_| is(END_AT_SEMICOLON)).unwrap_or(path.len())];
    let ends_segment = |&byte: &u8| {
        (byte == b'/' && !is(KEEP_ESCAPED_SLASH)) || (byte == b'\\' && !is(KEEP_BACKSLASH))
    };
    // Where each segment so far starts, so that `..` can undo it.
    let (mut reading, mut starts, mut skip) =
        (Vec::with_capacity(path.len() + 1), Vec::new(), is(SKIP_HOST));
    for raw in path.split(|&byte| byte == b'/') {
        let end = memchr::memchr(b';', raw).filter(|_| !is(KEEP_PARAMETERS)).unwrap_or(raw.len());
        let decoded: Cow<'_, [u8]> = percent_decode(&raw[..end]).into();
        for segment in decoded.split(ends_segment) {
            match segment {
                b"" => starts.extend(is(COUNT_EMPTY).then_some(reading.len())),
                _ if std::mem::take(&mut skip) => {}
                b"." if !is(KEEP_DOTS) => {}
                b".." if !is(KEEP_DOTS) => reading.truncate(starts.pop().unwrap_or(0)),
                _ => {
                    starts.push(reading.len());
                    reading.push(b'/');
                    reading.extend(segment.iter().flat_map(|byte| {
                        if *byte == b'/' { b"%2f" } else { std::slice::from_ref(byte) }
                    }));
                }
            }
        }
    }
    reading
}

pub fn segments(reading: &[u8]) -> impl Iterator<Item = &[u8]> + Clone {
    reading.split(|&byte| byte == b'/').skip(1)
}
