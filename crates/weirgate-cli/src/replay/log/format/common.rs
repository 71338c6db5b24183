//! The Common and Combined formats: `host ident user [time] "request" status bytes "referer"
//! "user-agent"`, with any other fields before or after.

use std::borrow::Cow;

use jiff::Timestamp;
use memchr::{memchr, memchr_iter, memchr2};
use smallvec::SmallVec;

use super::{Record, Sender, Wanted};

/// The length of `05/Mar/2026:14:07:09 +0100`.
const TIME: usize = 26;

/// Neighbouring lines mostly share their minute, so the last one is remembered.
#[derive(Default)]
pub struct Times(Option<([u8; TIME], i64)>);

impl Times {
    fn read(&mut self, text: &[u8; TIME]) -> Option<i64> {
        let mut minute = *text;
        let [tens @ b'0'..=b'6', ones @ b'0'..=b'9'] =
            [18, 19].map(|at| std::mem::replace(&mut minute[at], b'0'))
        else {
            return None;
        };
        if self.0.is_none_or(|(last, _)| last != minute) {
            self.0 = Some((
                minute,
                Timestamp::strptime("%d/%b/%Y:%H:%M:%S %z", minute).ok()?.as_microsecond(),
            ));
        }
        self.0.map(|(_, start)| start + i64::from((tens - b'0') * 10 + (ones - b'0')) * 1_000_000)
    }
}

pub fn parse(line: &[u8], times: &mut Times, wanted: &Wanted) -> Option<Record> {
    // A client chooses its user name, but cannot put a bare quote in it.
    let mut time_at = |at: usize, then: &[u8]| {
        let (text, rest) = line[at + 1..].split_first_chunk()?;
        Some((at, times.read(text).filter(|_| rest.starts_with(then))?))
    };
    let found = memchr_iter(b'[', line).find_map(|at| time_at(at, b"] \""));
    let (at, time) = found.or_else(|| memchr_iter(b'[', line).find_map(|at| time_at(at, b"]")))?;
    let (sender, forwarded) = sender(&line[..at])?;
    let mut record = Record::new(time, sender)?;
    if !forwarded.is_empty() {
        record.add_forwarded(&forwarded.join(&b','), wanted);
    }

    let mut rest = &line[at + TIME + 2..];
    let Some(request) = quoted(&mut rest) else { return Some(record) };
    if let Some((method, target)) =
        word(request).and_then(|(method, rest)| Some((method, word(rest)?.0)))
    {
        record.set_request(method, &unescape(target));
    }
    record.status = rest.get(1..4).and_then(|digits| str::from_utf8(digits).ok()?.parse().ok());
    if wanted.bytes {
        record.bytes = word(rest).and_then(|(_, rest)| bytes(word(rest)?.0));
    }
    if wanted.headers.is_empty() && memchr_iter(b'"', rest).count() <= 4 {
        return Some(record);
    }
    for name in ["referer", "user-agent"] {
        let Some(value) = quoted(&mut rest) else { return Some(record) };
        record.add_header(name, &unescape(value), wanted);
    }
    // nginx's sample format has X-Forwarded-For next.
    let ends_in_address = |list: &&[u8]| {
        matches!(
            list.rsplit(|&byte| byte == b',')
                .next()
                .and_then(|last| Sender::parse(last.trim_ascii())),
            Some(Sender::Address(_))
        )
    };
    if let Some(addresses) = quoted(&mut rest).filter(ends_in_address) {
        record.add_forwarded(addresses, wanted);
    }
    Some(record)
}

/// The client, from the fields before the time; and the addresses before it where it is a list.
fn sender(before: &[u8]) -> Option<(Sender, Vec<&[u8]>)> {
    if let Some(alone) = before.strip_suffix(b" - - ").and_then(Sender::parse) {
        return Some((alone, Vec::new()));
    }
    let words: SmallVec<[&[u8]; 8]> =
        before.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty()).collect();
    // The client comes before the ident, which is nearly always a dash.
    let ident = words.windows(2).position(|pair| pair[0] != b"-" && pair[1] == b"-");
    let likely = ident.unwrap_or(words.len().saturating_sub(3));
    let mut list = words.get(likely)?.split(|&byte| byte == b',');
    let sender = Sender::parse(list.next_back()?)?;
    if let (Sender::Name(_), 3, Some(first @ Sender::Address(_))) =
        (&sender, words.len(), Sender::parse(words[0]).filter(|_| likely > 0))
    {
        return Some((first, Vec::new()));
    }
    let listed = words[..likely].iter().rev().take_while(|word| word.ends_with(b",")).count();
    let earlier = words[likely - listed..likely].iter().map(|word| &word[..word.len() - 1]);
    Some((sender, earlier.chain(list).collect()))
}

/// Apache writes a dash for none.
fn bytes(word: &[u8]) -> Option<u64> {
    match word.trim_ascii() {
        b"-" => Some(0),
        digits => str::from_utf8(digits).ok()?.parse().ok(),
    }
}

/// The first word, and what follows it.
fn word(text: &[u8]) -> Option<(&[u8], &[u8])> {
    let text = Some(text.trim_ascii_start()).filter(|text| !text.is_empty())?;
    Some(text.split_at(memchr(b' ', text).unwrap_or(text.len())))
}

/// The next text in quotes, still escaped. `rest` moves past it.
fn quoted<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let text = &rest[memchr(b'"', rest)? + 1..];
    let mut end = 0;
    loop {
        end += memchr2(b'"', b'\\', text.get(end..)?)?;
        if text[end] == b'"' {
            *rest = &text[end + 1..];
            return Some(&text[..end]);
        }
        end += 2;
    }
}

/// Undoes nginx's `\x22`, and Apache's `\"`, `\\`, `\n` and `\t`.
fn unescape(mut text: &[u8]) -> Cow<'_, [u8]> {
    let mut plain = Vec::new();
    while let Some(at) = memchr(b'\\', text) {
        let (byte, len) = match text[at + 1..] {
            [b'x', high, low, ..]
                if let Ok([byte]) = <[u8; 1] as hex::FromHex>::from_hex([high, low]) =>
            {
                (byte, 4)
            }
            [byte @ (b'"' | b'\\'), ..] => (byte, 2),
            [b'n', ..] => (b'\n', 2),
            [b't', ..] => (b'\t', 2),
            _ => (b'\\', 1),
        };
        plain.extend(text[..at].iter().chain([&byte]));
        text = &text[at + len..];
    }
    if plain.is_empty() { text.into() } else { [&plain, text].concat().into() }
}
