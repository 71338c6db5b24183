//! A model of the Lua script, for windows that never end and jobs without shadows.

use std::collections::BTreeMap;

/// The units used, by the counter's name.
pub(super) type Counters = BTreeMap<String, u64>;

// As in counters.lua.
const CHECK: u8 = 1;
const PEEK: u8 = 2;
const SPEND: u8 = 4;
const REFUND: u8 = 5;
const RESET: u8 = 6;

const NOW: u64 = 1_800_000_000_000_000;
const TIME_LEFT: u64 = 3_600_000_000;
const GENERATION: u64 = 7;

/// The arguments that main.lua describes.
pub(super) struct ScriptCall<'a> {
    pub keys: Vec<&'a str>,
    pub declares_keys: bool,
    arguments: &'a [Vec<u8>],
}

#[derive(Default)]
pub(super) struct Run<'a> {
    pub reply: Vec<u64>,
    /// The new value of each counter that has changed.
    pub writes: BTreeMap<&'a str, u64>,
    pub charges: Vec<(&'a str, u64)>,
    pub refunds: Vec<(&'a str, u64)>,
}

impl<'a> ScriptCall<'a> {
    /// `command` is an `EVAL` or an `EVALSHA`.
    pub fn parse(command: &'a [Vec<u8>]) -> Self {
        let text = |word: &'a Vec<u8>| str::from_utf8(word).unwrap();
        let (declared, arguments) = command[3..].split_at(text(&command[2]).parse().unwrap());
        let keys = match usize::from(arguments[0][3]) {
            0 => declared,
            first => &arguments[first - 1..],
        };
        Self {
            keys: keys.iter().map(text).collect(),
            declares_keys: !declared.is_empty(),
            arguments,
        }
    }

    pub fn run(&self, counters: &Counters) -> Run<'a> {
        let mut run = Run { reply: vec![NOW], ..Run::default() };
        let mut jobs = &self.arguments[1][..];
        while let [entries, repeats, rest @ ..] = jobs {
            assert_eq!(*entries, 1, "the model has one counter in each job");
            let key = self.keys[usize::from(rest[0]) - 1];
            let used = run.writes.get(key).or(counters.get(key)).copied().unwrap_or(0);
            run.job(key, used, &self.arguments[usize::from(rest[1]) - 1], u64::from(*repeats));
            jobs = &rest[2..];
        }
        run
    }
}

impl<'a> Run<'a> {
    fn job(&mut self, key: &'a str, before: u64, terms: &[u8], repeats: u64) {
        let number = |at: usize| terms[at..at + 7].iter().fold(0, |n, &b| n << 8 | u64::from(b));
        let (action, cost, limit) = (terms[0], number(2), number(9));
        let admitted = match action {
            CHECK | PEEK if cost > 0 => repeats.min(limit.saturating_sub(before) / cost),
            _ => repeats,
        };
        let used = match action {
            CHECK | SPEND if admitted > 0 => {
                self.charges.push((key, admitted * cost));
                before + admitted * cost
            }
            CHECK | PEEK => before,
            REFUND => {
                // The real script ignores a refund whose mark does not match the charge.
                assert_eq!([number(23), number(30)], [NOW + TIME_LEFT, GENERATION]);
                self.refunds.push((key, cost));
                before.saturating_sub(cost)
            }
            RESET => 0,
            _ => panic!("the model has no action {action}"),
        };
        if used != before || action == RESET {
            self.writes.insert(key, used);
        }
        let wait = if admitted < repeats { TIME_LEFT } else { 0 };
        self.reply.extend([admitted, used, wait, TIME_LEFT, TIME_LEFT, GENERATION]);
    }
}
