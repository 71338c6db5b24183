//! Finds the networks in a list, however its publisher has laid it out.
//!
//! A list is a series of comments, rows and JSON values. Each cell of a row, and each string in the JSON, that is
//! an address or a network counts. No name of a column or a member is known here.

use std::fmt;
use std::net::IpAddr;

use serde::Deserializer;
use serde::de::{DeserializeSeed, Error, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;
use weirgate::http::Network;

use crate::text::printable;

pub(super) enum ListError {
    Invalid { line: usize, cause: String },
    TooLong,
}

/// At most `max` networks.
pub(super) fn read(text: &str, max: usize) -> Result<Vec<Network>, ListError> {
    let mut list = List { networks: Vec::new(), max };
    let mut rest = text.trim_start();
    while !rest.is_empty() {
        let read = if rest.starts_with(['{', '[']) { list.json(rest) } else { list.row(rest) };
        if list.networks.len() > max {
            return Err(ListError::TooLong);
        }
        let len = read.map_err(|(line, cause)| {
            let before = text[..text.len() - rest.len()].replace("\r\n", "\n");
            ListError::Invalid { line: before.matches(['\n', '\r']).count() + line, cause }
        })?;
        rest = rest[len..].trim_start();
    }
    Ok(list.networks)
}

/// How many bytes were read. An error has its line, counted from where the reading began.
type Read = Result<usize, (usize, String)>;

struct List {
    networks: Vec<Network>,
    max: usize,
}

/// What one row or object has besides networks, from which it may be making one.
#[derive(Default)]
struct Siblings {
    first_addresses: [Option<IpAddr>; 2],
    addresses: usize,
    /// A bit for each number up to 64.
    numbers: u128,
    is_list: bool,
}

impl List {
    fn json(&mut self, text: &str) -> Read {
        let describe = |error: serde_json::Error| {
            let (line, cause) = (error.line(), error.to_string());
            let cause = cause.rsplit_once(" at line ").map_or(&*cause, |it| it.0);
            let kind = if error.is_data() { "" } else { "this is not valid JSON: " };
            (line, format!("{kind}{cause}"))
        };
        let mut values = serde_json::Deserializer::from_str(text).into_iter::<&RawValue>();
        if let Some(value) = values.next().transpose().map_err(describe)? {
            let strings = Strings { list: self, siblings: &mut Siblings::default() };
            strings.deserialize(value).map_err(describe)?;
        }
        Ok(values.byte_offset())
    }

    fn row(&mut self, text: &str) -> Read {
        let line = &text[..text.find(['\n', '\r']).unwrap_or(text.len())];
        if line.starts_with(['#', ';']) {
            return Ok(line.len());
        }
        // Within a row, a semicolon starts a comment only after a space.
        let is_comment = |&(at, mark): &(usize, &str)| {
            line[..at].ends_with(char::is_whitespace)
                || (mark == "#" && line[..at].ends_with(|c: char| c.is_ascii_digit()))
        };
        let row =
            line.match_indices(['#', ';']).find(is_comment).map_or(line, |(at, _)| &line[..at]);
        let (before, mut addresses) = (self.networks.len(), Siblings::default());
        let cells = row.split([',', ';', '\t']).map(|cell| cell.trim().trim_matches('"'));
        let found = cells.clone().try_for_each(|cell| self.add(cell, &mut addresses));
        found.and_then(|()| addresses.forbid_ambiguity()).map_err(|cause| (1, cause))?;
        // Titles come before the first network.
        let is_title = |cell: &str| {
            before == 0 && cell.starts_with(char::is_alphabetic) && !cell.contains(['.', ':'])
        };
        if self.networks.len() > before
            || cells.clone().all(|cell| cell.is_empty() || is_title(cell))
        {
            return Ok(line.len());
        }
        Err((1, not_a_network(line)))
    }

    /// Other text is passed over, but not a network with a mistake in it.
    fn add(&mut self, text: &str, siblings: &mut Siblings) -> Result<(), String> {
        let text = text.trim();
        if let Ok(number) = text.parse() {
            siblings.add_number(number);
            return Ok(());
        }
        let (address, has_length) = text.split_once('/').map_or((text, false), |it| (it.0, true));
        match text.parse::<Network>() {
            Ok(_) if self.networks.len() > self.max => return Err(String::new()),
            // A download that is cut off at /2 in place of /24 would cover a quarter of all addresses.
            Ok(network) if network.prefix_len() < 8 && address.parse() != Ok(network.address()) => {
                return Err(format!(
                    "{text} would stand for all of {network}; is the file cut off?"
                ));
            }
            Ok(network) => {
                self.networks.push(network);
                if !has_length {
                    siblings.add_address(network.address());
                }
            }
            Err(_) if is_meant_as_network(address, has_length) => return Err(not_a_network(text)),
            Err(_) => {}
        }
        Ok(())
    }
}

/// `address` is the text before any slash.
fn is_meant_as_network(address: &str, has_length: bool) -> bool {
    let start = address.split('-').next().unwrap_or(address).trim();
    let is_octet = |part: &str| part == "*" || (part.len() <= 3 && part.parse::<u16>().is_ok());
    let octets = if start.split('.').all(is_octet) { start.split('.').count() } else { 0 };
    let is_ipv6 =
        start.contains("::") && start.bytes().all(|it| it == b':' || it.is_ascii_hexdigit());
    octets == 4 || (has_length && (octets == 3 || is_ipv6)) || start.parse::<IpAddr>().is_ok()
}

fn not_a_network(text: &str) -> String {
    format!(
        "\"{}\" is not an address or a network such as 192.0.2.0/24",
        printable(text.as_bytes())
    )
}

impl Siblings {
    fn add_address(&mut self, address: IpAddr) {
        if let Some(slot) = self.first_addresses.get_mut(self.addresses) {
            *slot = Some(address);
        }
        self.addresses += 1;
    }

    fn add_number(&mut self, number: u64) {
        self.numbers |= if number <= 64 { 1 << number } else { 0 };
    }

    /// To take a range for its ends, or a network for its first address, would leave out all the rest.
    fn forbid_ambiguity(&self) -> Result<(), String> {
        let advice = "write networks such as 192.0.2.0/24, or one address on each line";
        match (self.first_addresses, self.addresses) {
            ([Some(one), Some(other)], 2) if one != other && one.is_ipv4() == other.is_ipv4() => {
                Err(format!(
                    "{one} and {other} may be two addresses, or the ends of a range; {advice}"
                ))
            }
            ([Some(address), _], 1) if self.numbers != 0 => {
                let lengths = match address {
                    IpAddr::V4(v4) => (32 - v4.to_bits().trailing_zeros()).max(8)..=24,
                    IpAddr::V6(v6) => (128 - v6.to_bits().trailing_zeros()).max(8)..=64,
                };
                match lengths.into_iter().find(|length| self.numbers >> length & 1 == 1) {
                    Some(length) => {
                        Err(format!("{address} may be an address, or {address}/{length}; {advice}"))
                    }
                    None => Ok(()),
                }
            }
            _ => Ok(()),
        }
    }
}

/// Visits each string of a JSON value, and keeps nothing else.
struct Strings<'a> {
    list: &'a mut List,
    siblings: &'a mut Siblings,
}

impl<'de> DeserializeSeed<'de> for Strings<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, value: D) -> Result<(), D::Error> {
        value.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Strings<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any value")
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<(), E> {
        self.list.add(text, self.siblings).map_err(E::custom)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        let siblings = &mut Siblings { is_list: true, ..Siblings::default() };
        while items.next_element_seed(Strings { list: self.list, siblings })?.is_some() {}
        // A list within a list is a row.
        if self.siblings.is_list {
            siblings.forbid_ambiguity().map_err(A::Error::custom)
        } else {
            Ok(())
        }
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<(), A::Error> {
        let (names, values) = (&mut Siblings::default(), &mut Siblings::default());
        while members.next_key_seed(Strings { list: self.list, siblings: names })?.is_some() {
            members.next_value_seed(Strings { list: self.list, siblings: values })?;
        }
        values.forbid_ambiguity().map_err(A::Error::custom)
    }

    fn visit_bool<E: Error>(self, _: bool) -> Result<(), E> {
        Ok(())
    }

    fn visit_i64<E: Error>(self, _: i64) -> Result<(), E> {
        Ok(())
    }

    fn visit_u64<E: Error>(self, number: u64) -> Result<(), E> {
        self.siblings.add_number(number);
        Ok(())
    }

    fn visit_f64<E: Error>(self, _: f64) -> Result<(), E> {
        Ok(())
    }

    fn visit_unit<E: Error>(self) -> Result<(), E> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn found(text: &str) -> Result<String, String> {
        match read(text, 4) {
            Ok(networks) => Ok(Vec::from_iter(networks.iter().map(Network::to_string)).join(" ")),
            Err(ListError::Invalid { line, cause }) => Err(format!("{line}: {cause}")),
            Err(ListError::TooLong) => Err("too long".into()),
        }
    }

    #[test]
    fn every_layout_gives_the_same_networks() {
        for list in [
            r#"{"creationTime": "2026-03-05T10:00:00.000000", "prefixes": [{"ipv4Prefix": "192.0.2.0/24"}, {"ipv6Prefix": "2001:db8::/32"}]}"#,
            "{\"cidr\":\"192.0.2.0/24\",\"sblid\":\"SBL1\"}\r\n{\"cidr\":\"2001:db8::\\/32\"}\r\n{\"type\":\"metadata\",\"size\":2}",
            "{\n \"syncToken\": \"1772704809\",\n \"createDate\": \"2026-03-05-10-00-09\",\n \"prefixes\": [\n  {\"ip_prefix\": \"192.0.2.0/24\", \"region\": \"af-1\"}],\n \"ipv6_prefixes\": [{\"ipv6_prefix\": \"2001:db8::/32\"}]\n}",
            r#"{"verifiable": false, "fingerprints": {"RSA": "16:27:ac:a5:76:28:2d:36:63:1b:56:4d:eb:df:a6:48"}, "hooks": ["192.0.2.0/24"], "web": ["2001:db8::/32"], "domains": ["*.example.com"]}"#,
            r#"{"changeNumber": 7, "values": [{"name": "Cdn", "properties": {"regionId": -1, "share": 0.5, "addressPrefixes": ["192.0.2.0/24", "2001:DB8::/32"], "features": null}}]}"#,
            r#"{"192.0.2.0/24": "a", "2001:db8::/32": "b"}"#,
            r#"["192.0.2.0/24", "2001:db8::/32"]"#,
            "# prefix,country,region,city,postal\n192.0.2.0/24,US,US-CA,San Jose,\n,,,,\n2001:db8::/32,DE,,,",
            "Name,Prefix,Since\r\n\"Example, Inc.\",\"192.0.2.0/24\",2026/03/05\r\nOther,2001:db8::/32,10:00:09",
            "sep=;\nOur networks\nname;prefix\nfirst;192.0.2.0/24\nsecond\t2001:db8::/32",
            "192.0.2.0/24 ; 10.0.0.1\r2001:db8::/32,DE # 10.0.0.2,10.0.0.3",
            "192.0.2.0/24, 2001:db8::/32",
            "192.0.2.0/24#10.0.0.1\n2001:db8::/32;SBL1",
        ] {
            assert_eq!(found(list).as_deref(), Ok("192.0.2.0/24 2001:db8::/32"), "{list}");
        }
    }

    #[test]
    fn a_mistake_is_never_passed_over() {
        for (list, error) in [
            ("192.0.2\n10.0.0.1", "1: \"192.0.2\" is not"),
            ("example.com\n10.0.0.1", "1: \"example.com\" is not"),
            ("<html>\n10.0.0.1", "1: \"<html>\" is not"),
            ("10.0.0.1\r\n\r\nbanana", "3: \"banana\" is not"),
            ("10.0.0.1,a\n10.0.0.0/33,10.0.0.2", "2: \"10.0.0.0/33\" is not"),
            ("# a\n{\"a\": [\n\"10.0.0.1\",\n\"10.0.300.0/24\"]}", "4: \"10.0.300.0/24\" is not"),
            ("[\"10.0.0.1-10.0.0.9\"]", "1: \"10.0.0.1-10.0.0.9\" is not"),
            ("{\"a\": [\n\"10.0.0.1\",", "2: this is not valid JSON: EOF"),
            ("10.0.0.0,10.0.0.255,AU", "1: 10.0.0.0 and 10.0.0.255 may be"),
            (r#"[{"from": "10.0.0.0", "to": "10.0.0.255"}]"#, "1: 10.0.0.0 and 10.0.0.255 may be"),
            ("10.0.0.0;10.0.0.255;AU", "1: 10.0.0.0 and 10.0.0.255 may be"),
            (r#"[["10.0.0.0", "10.0.0.255"]]"#, "1: 10.0.0.0 and 10.0.0.255 may be"),
            ("10.0.0.1,24\n10.0.1.0,24", "2: 10.0.1.0 may be an address, or 10.0.1.0/24"),
            (r#"{"network": "2001:db8::", "prefix": 32}"#, "1: 2001:db8:: may be"),
            (r#"["10.0.0.1", "10.0.1/24"]"#, "1: \"10.0.1/24\" is not"),
            (r#"["10.0.0.1", "10.0.1.*"]"#, "1: \"10.0.1.*\" is not"),
            (r#"["10.0.0.1", "10.0.1.300"]"#, "1: \"10.0.1.300\" is not"),
            ("0.0.0.0/0\n198.51.100.0/2", "2: 198.51.100.0/2 would stand for all of 192.0.0.0/2"),
            (&("[".repeat(200) + &"]".repeat(200)), "1: this is not valid JSON: recursion"),
            (&"10.0.0.1\n".repeat(5), "too long"),
            (&format!("{:?}", ["10.0.0.1"; 9]), "too long"),
        ] {
            assert!(
                found(list).is_err_and(|it| it.starts_with(error)),
                "{list}: {:?}",
                found(list)
            );
        }
    }
}
