//! The requests that met a limit, in a few bytes each, so that they can be played again.
//!
//! A long trace goes to a temporary file. It has only numbers, and nothing that a client sent.

use std::io::{self, Read, Seek, Write};

use prost::Message;
use tempfile::SpooledTempFile;
use weirgate_rules::rules::Match;

use super::stage::Answer;

const MAX_IN_MEMORY: usize = 4 << 20;
const PAGE_NUMBERS: usize = 1 << 15;

pub struct Trace {
    /// For each rule, its group. Rules of different groups have never met one request.
    pub groups: Vec<usize>,
    page: Page,
    /// The earlier pages, unless writing them has failed.
    file: io::Result<SpooledTempFile>,
    page_lengths: Vec<usize>,
    time: u64,
}

/// For each request: its time less that of the one before, its status, its bytes, and how many touches
/// follow, at three numbers each. Where a number may be missing, 0 stands for that and the others are one more.
#[derive(Message)]
struct Page {
    #[prost(uint64, repeated, tag = "1")]
    numbers: Vec<u64>,
}

/// A request's part in one rule. Each is a place in a list.
#[derive(Clone, Copy)]
pub struct Touch {
    pub rule: usize,
    pub client: usize,
    pub tier: Option<usize>,
}

impl Touch {
    pub fn new(found: &Match<'_>, client: usize) -> Self {
        let tiers = &found.rule.limit.tiers.all;
        let tier = found.tier.and_then(|tier| tiers.iter().position(|its| its.name == tier.name));
        Self { rule: found.rule.at, client, tier }
    }
}

impl Trace {
    pub fn new(rules: usize) -> Self {
        Self {
            groups: (0..rules).collect(),
            page: Page::default(),
            file: Ok(SpooledTempFile::new(MAX_IN_MEMORY)),
            page_lengths: Vec::new(),
            time: 0,
        }
    }

    pub fn add(&mut self, time: u64, answer: Answer, touches: &[Touch]) {
        let step = time.wrapping_sub(std::mem::replace(&mut self.time, time));
        let status = answer.status.map(u64::from);
        let numbers = &mut self.page.numbers;
        numbers.extend([step, optional(status), optional(answer.bytes), touches.len() as u64]);
        for &Touch { rule, client, tier } in touches {
            numbers.extend([rule as u64, client as u64, optional(tier.map(|tier| tier as u64))]);
            let own = self.groups[rule];
            let first = self.groups[touches[0].rule];
            if own != first {
                self.groups
                    .iter_mut()
                    .filter(|group| **group == own)
                    .for_each(|group| *group = first);
            }
        }
        if numbers.len() >= PAGE_NUMBERS {
            self.turn_page();
        }
    }

    fn turn_page(&mut self) {
        let bytes = self.page.encode_to_vec();
        self.page.clear();
        self.page_lengths.push(bytes.len());
        if let Ok(file) = &mut self.file
            && let Err(error) = file.write_all(&bytes)
        {
            self.file = Err(error);
        }
    }

    /// Gives each request to `visit`, with its time.
    pub fn play(mut self, mut visit: impl FnMut(u64, Answer, &[Touch])) -> io::Result<()> {
        self.turn_page();
        let mut file = self.file?;
        file.rewind()?;
        let mut time = 0_u64;
        let mut touches = Vec::new();
        for length in self.page_lengths {
            let mut bytes = vec![0; length];
            file.read_exact(&mut bytes)?;
            let page = Page::decode(&*bytes)?;
            let mut numbers = &page.numbers[..];
            while let Some((&[step, status, bytes, count], rest)) = numbers.split_first_chunk() {
                let of_touches;
                (of_touches, numbers) = rest.split_at(rest.len().min(3 * count as usize));
                touches.clear();
                touches.extend(of_touches.as_chunks().0.iter().map(|&[rule, client, tier]| {
                    Touch {
                        rule: rule as usize,
                        client: client as usize,
                        tier: tier.checked_sub(1).map(|tier| tier as usize),
                    }
                }));
                time = time.wrapping_add(step);
                let status = status.checked_sub(1).map(|status| status as u16);
                visit(time, Answer { status, bytes: bytes.checked_sub(1) }, &touches);
            }
        }
        Ok(())
    }
}

fn optional(number: Option<u64>) -> u64 {
    number.map_or(0, |number| number.saturating_add(1))
}
