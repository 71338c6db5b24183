use std::fmt;

/// A quota, URL or other setting that cannot be used. The message names the cause and the fix.
///
/// A request that is over its limit is not an `Error`: it gets a [`Decision`](crate::Decision) or a
/// [`Refusal`](crate::Refusal).
///
/// ```
/// let error = "100".parse::<weirgate::Quota>().unwrap_err();
/// assert!(error.to_string().contains("it has no period"));
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error(Box<str>);

impl Error {
    pub(crate) fn new(message: impl Into<Box<str>>) -> Self {
        Self(message.into())
    }

    /// The choice that `text` names, whatever its letter case and with `_` or a space for `-`.
    pub(crate) fn choose<T, const N: usize>(
        what: &str,
        text: &str,
        choices: [(&str, T); N],
    ) -> Result<T, Self> {
        let typed = text.trim().replace(['_', ' '], "-");
        let names = choices.each_ref().map(|(name, _)| *name).join(", ");
        let found = choices.into_iter().find(|(name, _)| name.eq_ignore_ascii_case(&typed));
        found
            .map(|(_, choice)| choice)
            .ok_or_else(|| Self::new(format!("{text:?} is not {what}; use one of {names}")))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Error {}
