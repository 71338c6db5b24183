use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

/// The name of a limiter or a tier. It is cheap to clone, because every decision holds a copy.
///
/// A short name is copied as whole words. The usual small-string types are copied as a tag and the
/// bytes after it, and reading those back stalls the processor.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Name {
    short: Short,
    long: Option<Arc<String>>,
}

/// The name's bytes, with their length in the last byte.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
#[repr(align(8))]
struct Short([u8; MAX_SHORT + 1]);

const MAX_SHORT: usize = 23;

impl From<&str> for Name {
    fn from(name: &str) -> Self {
        let mut short = Short::default();
        if name.len() > MAX_SHORT {
            return Self { short, long: Some(Arc::new(name.into())) };
        }
        short.0[..name.len()].copy_from_slice(name.as_bytes());
        short.0[MAX_SHORT] = name.len() as u8;
        Self { short, long: None }
    }
}

impl Name {
    /// Faster than dereferencing to `str`, which validates UTF-8 each time.
    #[inline]
    pub fn as_bytes(&self) -> &[u8] {
        let Short(bytes) = &self.short;
        match &self.long {
            Some(long) => long.as_bytes(),
            None => &bytes[..bytes[MAX_SHORT].into()],
        }
    }

    /// A quick hash, for names that come from the application and not from its clients.
    #[cfg(feature = "http")]
    #[inline]
    pub fn folded(&self) -> u64 {
        let fold = |bytes: &[u8]| {
            let words = bytes.as_rchunks().1.iter().map(|&word| u64::from_le_bytes(word));
            words.fold(0, |sum: u64, word| sum.rotate_left(23) ^ word)
        };
        self.long.as_ref().map_or_else(|| fold(&self.short.0), |long| fold(long.as_bytes()))
    }
}

impl Deref for Name {
    type Target = str;

    #[inline]
    fn deref(&self) -> &str {
        if let Some(long) = &self.long {
            return long;
        }
        str::from_utf8(self.as_bytes()).unwrap_or_default()
    }
}

impl fmt::Debug for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (**self).fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_of_any_length_reads_back() {
        for len in 0..30 {
            for name in ["n".repeat(len), "é".repeat(len)] {
                assert_eq!(&*Name::from(&*name).clone(), name);
            }
        }
    }
}
