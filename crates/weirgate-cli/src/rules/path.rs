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
        for ways in 0..8 {
            let reading = read(path, ways & 1 == 0, ways & 2 == 0, ways & 4 == 0);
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

    /// The one spelling that stands for all the others.
    pub fn canonical(&self) -> Option<Vec<u8>> {
        self.readings()
            .next()
            .map(|path| if path.is_empty() { b"/".into() } else { path.to_ascii_lowercase() })
    }
}

/// Servers differ on whether `;v=1` is part of a segment, on whether `%2F` and `\` end one, and on
/// whether `..` goes up.
fn read(path: &[u8], drop_parameters: bool, split_more: bool, resolve_dots: bool) -> Vec<u8> {
    let mut reading = Vec::with_capacity(path.len() + 1);
    for raw in path.split(|&byte| byte == b'/') {
        let end = memchr::memchr(b';', raw).filter(|_| drop_parameters).unwrap_or(raw.len());
        let decoded: Cow<'_, [u8]> = percent_decode(&raw[..end]).into();
        for segment in decoded.split(|byte| split_more && b"/\\".contains(byte)) {
            match segment {
                b"" => {}
                b"." if resolve_dots => {}
                b".." if resolve_dots => {
                    reading.truncate(memchr::memrchr(b'/', &reading).unwrap_or(0))
                }
                _ => {
                    reading.push(b'/');
                    let escaped = segment.iter().flat_map(|byte| {
                        if *byte == b'/' { b"%2f" } else { std::slice::from_ref(byte) }
                    });
                    reading.extend(escaped);
                }
            }
        }
    }
    reading
}

pub fn segments(reading: &[u8]) -> impl Iterator<Item = &[u8]> + Clone {
    reading.split(|&byte| byte == b'/').skip(1)
}
