//! The text form of descriptors, and the names of their rules.

use std::fmt::Write;

use sha2::{Digest, Sha256};

use super::message::{Descriptor, Entry};

/// Names are capped, because a rule's name is part of each of its keys in a shared store.
const MAX_NAME: usize = 200;

/// Reads `route=login,user=alice`. A comma within a value is written `\,`.
pub fn parse(text: &str) -> Result<Descriptor, String> {
    let mut pairs: Vec<String> = Vec::new();
    for piece in text.split(',') {
        match pairs.last_mut().filter(|pair| pair.ends_with('\\')) {
            Some(pair) => pair.replace_range(pair.len() - 1.., &format!(",{piece}")),
            None => pairs.push(piece.into()),
        }
    }
    let entry = |pair: &String| {
        let (key, value) = pair.split_once('=').filter(|(key, _)| !key.trim().is_empty())?;
        Some(Entry { key: key.trim().to_owned().into(), value: value.trim().to_owned().into() })
    };
    let entries = pairs.iter().map(entry).collect::<Option<_>>();
    let entries = entries.ok_or("write a descriptor as key=value,key=value")?;
    Ok(Descriptor { entries, ..Descriptor::default() })
}

/// A descriptor's path in its domain, such as `edge:route=login,user`. It names the descriptor's
/// rule, and so its counters.
#[derive(Clone)]
pub struct Name {
    text: String,
    /// The length of the domain and its colon.
    start: usize,
}

impl Name {
    pub fn of_domain(domain: &str) -> Self {
        let text = shorten(escape(domain, ":")) + ":";
        Self { start: text.len(), text }
    }

    /// The name of a child descriptor. `value` is empty if any value matches.
    pub fn below(&self, key: &str, value: &str) -> Self {
        let comma = if self.entries().is_empty() { "" } else { "," };
        let equals = if value.is_empty() { "" } else { "=" };
        // A lone `*` is the name of the rule for sent limits.
        let key = escape(key, if key == "*" { "*" } else { "=" });
        let entries = [self.entries(), comma, &key, equals, &escape(value, "")];
        self.with_entries(&shorten(entries.concat()))
    }

    /// The name of the domain's rule for the limits that Envoy sends.
    pub fn for_sent_limits(&self) -> Self {
        self.with_entries("*")
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }

    pub fn entries(&self) -> &str {
        &self.text[self.start..]
    }

    fn with_entries(&self, entries: &str) -> Self {
        Self { text: [&self.text[..self.start], entries].concat(), start: self.start }
    }
}

/// Percent-encodes what could make two names equal, or would need an escape in a metric or a log
/// line.
fn escape(text: &str, also: &str) -> String {
    let mut escaped = String::new();
    for c in text.chars() {
        if c.is_control() || "%,\"\\".contains(c) || also.contains(c) {
            let bytes = c.to_string().into_bytes();
            bytes.iter().for_each(|byte| _ = write!(escaped, "%{byte:02X}"));
        } else {
            escaped.push(c);
        }
    }
    escaped
}

fn shorten(mut text: String) -> String {
    if text.len() > MAX_NAME {
        let digest = hex::encode(&Sha256::digest(&text)[..12]);
        text.truncate(text.floor_char_boundary(MAX_NAME - digest.len() - 2));
        _ = write!(text, "%~{digest}");
    }
    text
}

/// The error for a `remote_address` that is written as a network. Envoy only ever sends an address.
pub fn network_error(key: &[u8], value: &[u8]) -> Option<&'static str> {
    (key == b"remote_address" && value.contains(&b'/')).then_some(
        "remote_address is one address, so a network never fits; Envoy's masked_remote_address \
         sends networks",
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn different_paths_have_different_names() {
        let edge = Name::of_domain("edge");
        let long = "x".repeat(300);
        let names = [
            edge.below("route", "login").below("user", ""),
            edge.below("route", "login,user"),
            edge.below("route=login", "").below("user", ""),
            edge.below("*", ""),
            edge.for_sent_limits(),
            Name::of_domain("a:b").below("say", "\"é\"\n"),
            edge.below("path", &long).below("a", ""),
            edge.below("path", &long).below("b", ""),
        ];
        let texts = names.each_ref().map(Name::as_str);
        let expected = [
            "edge:route=login,user",
            "edge:route=login%2Cuser",
            "edge:route%3Dlogin,user",
            "edge:%2A",
            "edge:*",
            "a%3Ab:say=%22é%22%0A",
        ];
        assert_eq!(texts[..6], expected);
        assert!(texts[6] != texts[7] && texts[6].len() == "edge:".len() + MAX_NAME);
    }

    #[test]
    fn a_typed_descriptor_may_have_spaces_and_commas() {
        let entries = parse(r"agent = a\, b=c , path=").unwrap().entries;
        let pairs: Vec<_> =
            entries.iter().map(|entry| (&entry.key[..], &entry.value[..])).collect();
        assert_eq!(pairs, [(&b"agent"[..], &b"a, b=c"[..]), (b"path", b"")]);
        assert!(parse("user").is_err() && parse("a=b,").is_err());
    }
}
