//! Matching a request that applications may interpret in several ways.

use super::pattern::Case;

/// How many interpretations must match. A limit applies if any does, in any letter case. An exemption needs
/// all to match exactly.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum MatchMode {
    Any,
    All,
}

impl MatchMode {
    pub fn test<T: AsRef<[u8]>>(
        self,
        values: impl IntoIterator<Item = T>,
        matches: impl Fn(&[u8], Case) -> bool,
    ) -> bool {
        let mut values = values.into_iter().peekable();
        match self {
            Self::Any => values.any(|value| matches(value.as_ref(), Case::Any)),
            Self::All => {
                values.peek().is_some() && values.all(|value| matches(value.as_ref(), Case::Exact))
            }
        }
    }

    pub fn reversed(self) -> Self {
        match self {
            Self::Any => Self::All,
            Self::All => Self::Any,
        }
    }
}
