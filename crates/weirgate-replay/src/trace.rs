//! A compact record of the requests that matched a limit, so that they can be replayed again.
//!
//! A long trace goes to a temporary file. It holds only numbers, and nothing that a client sent.

use std::io::{self, Read, Seek, Write};

use prost::Message;
use tempfile::SpooledTempFile;
use weirgate_rules::rules::Match;

use super::replay_store::LoggedResponse;

const MAX_IN_MEMORY: usize = 4 << 20;
const PAGE_NUMBERS: usize = 1 << 15;

pub struct Trace {
    /// Each rule's group. No request has matched rules of two different groups.
    pub groups: Vec<usize>,
    /// The requests that quotas have refused, by the first rule that each matched.
    pub refused: Vec<u64>,
    page: Page,
    /// The earlier pages, unless writing them has failed.
    file: io::Result<SpooledTempFile>,
    page_lengths: Vec<usize>,
    time: u64,
}

/// For each request: the time since the previous one, its status, its bytes, and the number of its
/// matches, followed by three numbers for each match. An optional number is stored plus one, with 0
/// for none.
#[derive(Message)]
struct Page {
    #[prost(uint64, repeated, tag = "1")]
    numbers: Vec<u64>,
}

/// A rule that a request matched, as the indexes of the rule, the client and the tier.
#[derive(Clone, Copy)]
pub struct TracedMatch {
    pub rule: usize,
    pub client: usize,
    pub tier: Option<usize>,
}

impl TracedMatch {
    pub fn tier_of(found: &Match<'_>) -> Option<usize> {
        let tier = found.tier?;
        found.rule.limit.tiers.all.iter().position(|its| std::ptr::eq(its, tier))
    }
}

impl Trace {
    pub fn new(rules: usize) -> Self {
        Self {
            groups: (0..rules).collect(),
            refused: vec![0; rules],
            page: Page::default(),
            file: Ok(SpooledTempFile::new(MAX_IN_MEMORY)),
            page_lengths: Vec::new(),
            time: 0,
        }
    }

    pub fn add(
        &mut self,
        time: u64,
        response: LoggedResponse,
        traced_matches: &[TracedMatch],
        is_refused: bool,
    ) {
        self.refused[traced_matches[0].rule] += u64::from(is_refused);
        let step = time.wrapping_sub(std::mem::replace(&mut self.time, time));
        let status = response.status.map(u64::from);
        let numbers = &mut self.page.numbers;
        numbers.extend([
            step,
            optional(status),
            optional(response.bytes),
            traced_matches.len() as u64,
        ]);
        for &TracedMatch { rule, client, tier } in traced_matches {
            numbers.extend([rule as u64, client as u64, optional(tier.map(|tier| tier as u64))]);
            let own = self.groups[rule];
            let first = self.groups[traced_matches[0].rule];
            if own != first {
                self.groups
                    .iter_mut()
                    .filter(|group| **group == own)
                    .for_each(|group| *group = first);
            }
        }
        if numbers.len() >= PAGE_NUMBERS {
            self.flush_page();
        }
    }

    fn flush_page(&mut self) {
        let bytes = self.page.encode_to_vec();
        self.page.clear();
        self.page_lengths.push(bytes.len());
        if let Ok(file) = &mut self.file
            && let Err(error) = file.write_all(&bytes)
        {
            self.file = Err(error);
        }
    }

    /// Calls `visit` with each request, in order.
    pub fn play(
        mut self,
        mut visit: impl FnMut(u64, LoggedResponse, &[TracedMatch]),
    ) -> io::Result<()> {
        self.flush_page();
        let mut file = self.file?;
        file.rewind()?;
        let mut time = 0_u64;
        let mut traced_matches = Vec::new();
        for length in self.page_lengths {
            let mut bytes = vec![0; length];
            file.read_exact(&mut bytes)?;
            let page = Page::decode(&*bytes)?;
            let mut numbers = &page.numbers[..];
            while let Some((&[step, status, bytes, count], rest)) = numbers.split_first_chunk() {
                let encoded;
                (encoded, numbers) = rest.split_at(rest.len().min(3 * count as usize));
                traced_matches.clear();
                traced_matches.extend(encoded.as_chunks().0.iter().map(|&[rule, client, tier]| {
                    TracedMatch {
                        rule: rule as usize,
                        client: client as usize,
                        tier: tier.checked_sub(1).map(|tier| tier as usize),
                    }
                }));
                time = time.wrapping_add(step);
                let status = status.checked_sub(1).map(|status| status as u16);
                visit(
                    time,
                    LoggedResponse { status, bytes: bytes.checked_sub(1) },
                    &traced_matches,
                );
            }
        }
        Ok(())
    }
}

fn optional(number: Option<u64>) -> u64 {
    number.map_or(0, |number| number.saturating_add(1))
}
