//! The tokens that one call of a model has used.

/// Token counts by kind. Each token is in exactly one kind, since each kind has its own price.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    /// The input that was neither read from a cache nor written to one.
    pub input: u64,
    pub cache_read: u64,
    pub cache_write: u64,
    /// The input that was written to a cache for an hour, instead of the usual minutes.
    pub cache_write_1h: u64,
    /// The output apart from reasoning.
    pub output: u64,
    pub reasoning: u64,
}

impl Usage {
    fn kinds(&mut self) -> [&mut u64; 6] {
        let Self { input, cache_read, cache_write, cache_write_1h, output, reasoning } = self;
        [input, cache_read, cache_write, cache_write_1h, output, reasoning]
    }

    pub fn total(mut self) -> u64 {
        self.kinds().into_iter().fold(0, |sum, tokens| sum.saturating_add(*tokens))
    }

    /// The input of all kinds.
    pub fn prompt(self) -> u64 {
        Self { output: 0, reasoning: 0, ..self }.total()
    }

    /// Fills up to `total` tokens: with input until there is `prompt` of that, and then with output.
    pub fn filled(self, total: u64, prompt: u64) -> Self {
        let missing = total.saturating_sub(self.total());
        let input = prompt.saturating_sub(self.prompt()).min(missing);
        self.plus(Self { input, output: missing - input, ..Self::default() })
    }

    pub(super) fn plus(mut self, mut other: Self) -> Self {
        for (ours, theirs) in self.kinds().into_iter().zip(other.kinds()) {
            *ours = ours.saturating_add(*theirs);
        }
        self
    }

    /// Adjusts the kinds so that they add up to the total that the server has reported.
    ///
    /// A shortfall is probably reasoning, which some servers leave out of their output or do not
    /// report. An excess is probably cached tokens that were also counted as input.
    pub(super) fn with_total(mut self, total: u64) -> Self {
        let sum = self.total();
        let short = match self {
            Self { output: 0, reasoning: 0, .. } => &mut self.input,
            Self { reasoning: 0, .. } => &mut self.reasoning,
            _ => &mut self.output,
        };
        *short = short.saturating_add(total.saturating_sub(sum));
        let mut excess = sum.saturating_sub(total);
        for tokens in self.kinds() {
            let cut = excess.min(*tokens);
            *tokens -= cut;
            excess -= cut;
        }
        self
    }
}
