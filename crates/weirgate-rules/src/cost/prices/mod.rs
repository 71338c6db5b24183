//! What a language model's tokens cost.

mod litellm;

use weirgate::Dollars;

pub use self::litellm::{PriceList, read_litellm};
use super::llm::Usage;

/// A kind of token that may have a rate of its own.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Input,
    CacheRead,
    CacheWrite,
    CacheWrite1h,
    Output,
    Reasoning,
}

impl Kind {
    /// The kind whose rate applies if this one has none.
    fn broader(self) -> Option<Self> {
        match self {
            Self::CacheRead | Self::CacheWrite => Some(Self::Input),
            Self::CacheWrite1h => Some(Self::CacheWrite),
            Self::Reasoning => Some(Self::Output),
            Self::Input | Self::Output => None,
        }
    }
}

/// One model's rates.
#[derive(Default)]
pub struct Price(Vec<Rate>);

struct Rate {
    kind: Kind,
    /// A longer prompt has this rate for all its tokens.
    above: u64,
    /// The service tier, such as `priority`. `None` for the usual one.
    tier: Option<Box<str>>,
    /// A token may cost less than a billionth of a dollar.
    per_billion: Dollars,
}

impl Price {
    pub fn add(&mut self, kind: Kind, per_billion: Dollars) {
        self.0.push(Rate { kind, above: 0, tier: None, per_billion });
    }

    /// The price of one call, rounded up to a billionth of a dollar.
    pub fn of(&self, usage: Usage, tier: Option<&str>) -> Dollars {
        let Usage { input, cache_read, cache_write, cache_write_1h, output, reasoning } = usage;
        let kinds = [
            (Kind::Input, input),
            (Kind::CacheRead, cache_read),
            (Kind::CacheWrite, cache_write),
            (Kind::CacheWrite1h, cache_write_1h),
            (Kind::Output, output),
            (Kind::Reasoning, reasoning),
        ];
        let price = |(kind, tokens)| {
            u128::from(tokens) * u128::from(self.rate(kind, usage.prompt(), tier).nanos())
        };
        let sum = kinds.map(price).into_iter().fold(0, u128::saturating_add);
        Dollars::from_nanos(sum.div_ceil(1_000_000_000).try_into().unwrap_or(u64::MAX))
    }

    fn rate(&self, kind: Kind, prompt: u64, tier: Option<&str>) -> Dollars {
        let applies = |rate: &&Rate| {
            rate.kind == kind
                && (rate.above == 0 || prompt > rate.above)
                && (rate.tier.is_none() || rate.tier.as_deref() == tier)
        };
        match self.0.iter().filter(applies).max_by_key(|rate| (rate.above, rate.tier.is_some())) {
            Some(rate) => rate.per_billion,
            None => kind.broader().map(|kind| self.rate(kind, prompt, tier)).unwrap_or_default(),
        }
    }
}
