use super::calendar::Schedule;

/// How a quota counts: by one of the algorithms, by the calendar, or by concurrency.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(u8)]
pub(crate) enum Kind {
    Sliding,
    Fixed,
    Bucket,
    Calendar(Schedule),
    Concurrency,
}

impl Kind {
    /// The kind's letter in a counter's name.
    pub fn letter(self) -> u8 {
        match self {
            Self::Sliding => b's',
            Self::Fixed => b'f',
            Self::Bucket => b'b',
            Self::Calendar(_) => b'c',
            Self::Concurrency => b'p',
        }
    }

    /// The kind's number in a receipt, and in the ids of a state file.
    pub fn number(self) -> u8 {
        match self {
            Self::Sliding => 0,
            Self::Fixed => 1,
            Self::Bucket => 2,
            Self::Calendar(_) => 3,
            Self::Concurrency => 4,
        }
    }

    /// Whether it is one of the algorithms. Those need no [`Term`](crate::algorithm::Term).
    #[inline(always)]
    pub const fn is_algorithm(self) -> bool {
        matches!(self, Self::Sliding | Self::Fixed | Self::Bucket)
    }
}

/// What a quota counts. With the kind, it fills a word.
///
/// As an enum it would hold the tag of an `Option<Quota>`, and copies of that would split the words.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Measure(u16);

impl Measure {
    pub const UNITS: Self = Self(0);
    /// Billionths of a dollar.
    pub const MONEY: Self = Self(1);
}
