//! Reads the number at a JSON pointer. In a stream, the last one wins.

use super::outcome::{Cost, Ending};
use super::scanner::{Parse, Sink};

pub struct PointerReader {
    pointer: Vec<u8>,
    parse: Parse,
    found: Option<u64>,
}

impl PointerReader {
    pub fn new(pointer: &str, parse: Parse) -> Self {
        Self { pointer: pointer.into(), parse, found: None }
    }
}

impl Sink for PointerReader {
    const READS_LISTS: bool = true;

    fn enters(&self, pointer: &[u8]) -> bool {
        self.pointer.strip_prefix(pointer).is_some_and(|rest| rest.starts_with(b"/"))
    }

    fn parse(&self, text: &[u8]) -> Option<u64> {
        (self.parse)(text)
    }

    fn number(&mut self, pointer: &[u8], units: u64) {
        if pointer == self.pointer {
            self.found = Some(units);
        }
    }

    fn end_document(&mut self) {}

    fn cost(&self, ending: Ending) -> Cost {
        match self.found {
            Some(units) if ending == Ending::Whole => Cost::Exact(units),
            found => Cost::AtLeast(found.unwrap_or(0)),
        }
    }
}
