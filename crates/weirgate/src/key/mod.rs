mod digest;
mod from;

use std::fmt;
use std::hash::{Hash, Hasher};
use std::io::{Cursor, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::ops::Deref;

use sha2::{Digest, Sha256};

pub use self::digest::KeyDigest;
use crate::aside::aside;

/// The first byte of a key: its kind in the top two bits, and its length below.
const BYTES: u8 = 0x00;
const ADDRESS: u8 = 0x40;
const PAIR: u8 = 0x80;
const DIGEST: u8 = 0xc0;
const LENGTH: u8 = 0x3f;

/// Marks an IPv4 address, in the byte where an IPv6 address has its prefix length.
const IPV4: u8 = 0xff;

pub(crate) const DEFAULT_IPV6_PREFIX: u8 = 56;

/// The identity that a limiter counts by, such as a user, an API key or an IP address.
///
/// For an id type of your own, or a reference such as `&u64` or `&Arc<str>`, use
/// [`from_text`](Self::from_text):
///
/// ```
/// use std::fmt;
/// use weirgate::{Key, Limiter, Quota};
///
/// struct UserId(u64);
///
/// impl fmt::Display for UserId {
///     fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
///         write!(f, "user-{}", self.0)
///     }
/// }
///
/// let limiter = Limiter::new("api", Quota::per_minute(100));
/// assert!(limiter.check(Key::from_text(UserId(7))).wait().is_allowed());
/// ```
///
/// These types convert into keys directly:
///
/// | Kind | Types |
/// |---|---|
/// | text and bytes | `&str`, `String`, `Box<str>`, `Arc<str>`, `Cow<str>`, `&[u8]`, `Vec<u8>` |
/// | numbers | every integer |
/// | addresses | `IpAddr`, `Ipv4Addr`, `Ipv6Addr`, and `SocketAddr` without its port |
/// | one key for all | `()` |
/// | with the feature `uuid` | `Uuid` |
/// | several of these | tuples of up to six |
///
/// Text and its bytes are one key, as are a number and its decimal digits. An address never equals
/// any text, and tuples are equal only if each part is. A key takes 64 bytes whatever it is made
/// from: input over 63 bytes is replaced by its SHA-256.
///
/// Keys are often secrets, so `Display` and `Debug` show an address as it is and anything else as a
/// short digest.
///
/// ```
/// use std::net::IpAddr;
/// use weirgate::Key;
///
/// let address: IpAddr = "192.0.2.1".parse()?;
/// assert_ne!(Key::from(address), Key::from("192.0.2.1"));
/// assert_ne!(Key::from(("ab", "c")), Key::from(("a", "bc")));
/// assert_eq!(Key::from(("alice", address)).to_string(), "#0b8922c1 192.0.2.1");
/// # Ok::<(), std::net::AddrParseError>(())
/// ```
#[derive(Clone, Copy, Eq)]
pub struct Key([u64; Key::WORDS]);

/// A key's bytes: a tag with the kind and the length, that many bytes, and then zeros. [`Key`]
/// holds them as little-endian words, which the compiler can keep in registers.
pub(crate) struct Encoded([u8; 64]);

impl Deref for Encoded {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0[..=usize::from(self.0[0] & LENGTH)]
    }
}

impl Encoded {
    fn into_key(self) -> Key {
        let (words, _) = self.0.as_chunks();
        Key(std::array::from_fn(|at| u64::from_le_bytes(words[at])))
    }
}

impl Key {
    pub(crate) const WORDS: usize = 8;

    /// Creates a key from the text that `Display` writes for `value`.
    ///
    /// ```
    /// use std::sync::Arc;
    /// use weirgate::Key;
    ///
    /// let (id, name): (&u64, &Arc<str>) = (&7, &"alice".into());
    /// assert_eq!(Key::from_text(id), Key::from(7));
    /// assert_eq!(Key::from_text(name), Key::from("alice"));
    /// ```
    ///
    /// Pass an IP address or a `Uuid` to `Key::from` instead. Its text is a different key, and IPv6
    /// addresses in text are not grouped by prefix.
    pub fn from_text(value: impl fmt::Display) -> Self {
        let mut short = Cursor::new([0; LENGTH as usize]);
        match write!(short, "{value}") {
            Ok(()) => Self::from_bytes(&short.get_ref()[..short.position() as usize]),
            Err(_) => value.to_string().into(),
        }
    }

    /// The key of a client at `address`. IPv6 addresses are grouped by their first `ipv6_prefix`
    /// bits (at most 128); `Key::from(address)` uses 56. An IPv4 address inside an IPv6 one
    /// (mapped, NAT64 or 6to4) counts as that IPv4 address.
    ///
    /// ```
    /// use weirgate::Key;
    ///
    /// let one = Key::from_address("2001:db8::1".parse()?, 64);
    /// let neighbour = Key::from_address("2001:db8::2".parse()?, 64);
    /// assert_eq!(one, neighbour);
    /// assert_eq!(one.to_string(), "2001:db8::/64");
    /// # Ok::<(), std::net::AddrParseError>(())
    /// ```
    #[inline]
    pub fn from_address(address: IpAddr, ipv6_prefix: u8) -> Self {
        match unwrap_ipv4(address) {
            IpAddr::V4(address) => {
                let [a, b, c, d] = address.octets();
                Self::from_short(u64::from_le_bytes([ADDRESS | 5, IPV4, a, b, c, d, 0, 0]).into())
            }
            IpAddr::V6(address) => {
                let prefix = ipv6_prefix.min(128);
                let network = address.to_bits() & !u128::MAX.unbounded_shr(prefix.into());
                let significant = usize::from(prefix.div_ceil(8));
                Self::encode(ADDRESS, &[prefix], &network.to_be_bytes()[..significant])
            }
        }
    }

    /// The key of the network that contains `address`: its first `ipv4_prefix` bits, or its first
    /// `ipv6_prefix` bits in IPv6.
    ///
    /// ```
    /// let key = weirgate::Key::from_network("192.0.2.77".parse()?, 24, 48);
    /// assert_eq!(key.to_string(), "192.0.2.0/24");
    /// # Ok::<(), std::net::AddrParseError>(())
    /// ```
    #[doc(hidden)]
    pub fn from_network(address: IpAddr, ipv4_prefix: u8, ipv6_prefix: u8) -> Self {
        match unwrap_ipv4(address) {
            IpAddr::V4(address) if ipv4_prefix < 32 => {
                let network = address.to_bits() & !(u32::MAX >> ipv4_prefix);
                let [a, b, c, d] = network.to_be_bytes();
                Self::encode(ADDRESS, &[IPV4, a, b, c, d, ipv4_prefix], &[])
            }
            _ => Self::from_address(address, ipv6_prefix),
        }
    }

    /// Combines this key and `next` into one key, as a tuple does.
    ///
    /// ```
    /// use weirgate::Key;
    ///
    /// assert_eq!(Key::from("alice").join(7), Key::from(("alice", 7)));
    /// ```
    #[must_use]
    pub fn join(self, next: impl Into<Key>) -> Self {
        Self::encode(PAIR, &self.encoded(), &next.into().encoded())
    }

    /// Creates a stand-in for the key that has this [`digest`](Self::digest). A
    /// [`Registry`](crate::Registry) lists keys in this form.
    ///
    /// The stand-in finds the original key's bans and overrides. It also finds its counters in
    /// Redis, and in a memory store that was built
    /// [`by_digest`](crate::store::MemoryStoreBuilder::by_digest). The two keys are not equal, so
    /// do not use both in one joined charge.
    ///
    /// ```
    /// use weirgate::Key;
    ///
    /// let alice = Key::from("alice");
    /// assert_eq!(Key::from_digest(alice.digest()).digest(), alice.digest());
    /// ```
    pub fn from_digest(digest: [u8; 16]) -> Self {
        Self::encode(DIGEST, &digest, &[])
    }

    /// The key of the account of this name. No text, number or address gives the same key.
    ///
    /// ```
    /// use weirgate::Key;
    ///
    /// assert_ne!(Key::from_account("acme").digest(), Key::from("acme").digest());
    /// ```
    pub fn from_account(name: &str) -> Self {
        // Only the empty key starts with a zero.
        let digest = Sha256::new().chain_update("\0account:").chain_update(name).finalize();
        Self::from_account_digest(std::array::from_fn(|at| digest[at]))
    }

    /// The extra byte tells it from a stand-in.
    pub(crate) fn from_account_digest(digest: [u8; 16]) -> Self {
        Self::encode(DIGEST, &digest, &[0])
    }

    pub(crate) fn is_account(&self) -> bool {
        self.0[0] as u8 == DIGEST | 17
    }

    /// The key as it is shown, unless that is only a short digest.
    pub(crate) fn readable(&self) -> Option<String> {
        matches!(self.0[0] as u8 & !LENGTH, ADDRESS | PAIR).then(|| self.to_string())
    }

    /// The 128-bit hash that identifies this key in a shared store. It is the same in every process
    /// and release.
    ///
    /// ```
    /// use weirgate::Key;
    ///
    /// let alice = Key::from("alice");
    /// assert_eq!(alice.digest()[..4], [0x0b, 0x89, 0x22, 0xc1]);
    /// assert_eq!(alice.to_string(), "#0b8922c1");
    /// ```
    pub fn digest(&self) -> [u8; 16] {
        let encoded = self.encoded();
        let mut digest = [0; 16];
        if self.is_only_digest() || self.is_account() {
            digest.copy_from_slice(&encoded[1..=16]);
        } else {
            digest.copy_from_slice(&Sha256::digest(&*encoded)[..16]);
        }
        digest
    }

    /// Whether the key comes from [`from_digest`](Self::from_digest). A key that was hashed for its
    /// length has the same kind, but 32 bytes.
    pub(crate) fn is_only_digest(&self) -> bool {
        self.0[0] as u8 == DIGEST | 16
    }

    pub(crate) fn digest_hex(&self) -> [u8; 32] {
        let mut digits = [0; 32];
        _ = hex::encode_to_slice(self.digest(), &mut digits);
        digits
    }

    pub(crate) fn encoded(&self) -> Encoded {
        let mut bytes = [0; 64];
        bytes.copy_from_slice(self.0.map(u64::to_le_bytes).as_flattened());
        Encoded(bytes)
    }

    /// The key at the start of `bytes`, and the bytes after it.
    pub(crate) fn decode(bytes: &[u8]) -> Option<(Self, &[u8])> {
        let (encoded, rest) = bytes.split_at_checked(usize::from(bytes.first()? & LENGTH) + 1)?;
        let mut key = [0; 64];
        key[..encoded.len()].copy_from_slice(encoded);
        Some((Encoded(key).into_key(), rest))
    }

    /// The whole key as a number, if it fits one.
    #[inline(always)]
    pub(crate) fn short(&self) -> Option<u128> {
        let [low, high, ..] = self.0;
        (low as u8 & LENGTH < 16).then(|| u128::from(low) | u128::from(high) << 64)
    }

    #[inline(always)]
    pub(crate) fn words(&self) -> &[u64; Self::WORDS] {
        &self.0
    }

    /// Builds the key in registers: copying a slice of unknown length to memory and reading it back as words
    /// would stall every check. It is kept small, so that `Into::into` is inlined too.
    #[inline(always)]
    fn from_bytes(bytes: &[u8]) -> Self {
        let (Some(&first), Some(&last)) = (bytes.first_chunk(), bytes.last_chunk()) else {
            return Self::from_short(short_key(bytes));
        };
        if bytes.len() > usize::from(LENGTH) {
            return aside(|| Self::hashed(BYTES, bytes, &[]));
        }
        // The length comes first, so each pair of words starts a byte earlier in `bytes`.
        let (middle, tail) = bytes[15..].as_chunks();
        let head = u128::from_le_bytes(first) << 8 | bytes.len() as u128;
        let tail = u128::from_le_bytes(last) >> 8 >> (8 * (15 - tail.len()));
        Self::from_pairs(match *middle {
            [] => [head, tail, 0, 0],
            [one] => [head, u128::from_le_bytes(one), tail, 0],
            [one, two] => [head, u128::from_le_bytes(one), u128::from_le_bytes(two), tail],
            [one, two, three, ..] => [
                head,
                u128::from_le_bytes(one),
                u128::from_le_bytes(two),
                u128::from_le_bytes(three),
            ],
        })
    }

    #[inline(always)]
    fn from_pairs([a, b, c, d]: [u128; 4]) -> Self {
        let high = |pair: u128| (pair >> 64) as u64;
        Self([a as u64, high(a), b as u64, high(b), c as u64, high(c), d as u64, high(d)])
    }

    #[inline(always)]
    fn from_short(short: u128) -> Self {
        Self::from_pairs([short, 0, 0, 0])
    }

    #[inline(never)]
    fn encode(kind: u8, first: &[u8], second: &[u8]) -> Self {
        let len = first.len() + second.len();
        if len > usize::from(LENGTH) {
            return Self::hashed(kind, first, second);
        }
        let mut key = [0; 64];
        key[0] = kind | len as u8;
        key[1..=first.len()].copy_from_slice(first);
        key[1 + first.len()..=len].copy_from_slice(second);
        Encoded(key).into_key()
    }

    fn hashed(kind: u8, first: &[u8], second: &[u8]) -> Self {
        let mut hasher = Sha256::new();
        [&[kind], first, second].iter().for_each(|bytes| hasher.update(bytes));
        let mut key = Self::from_bytes(&hasher.finalize());
        key.0[0] |= u64::from(DIGEST);
        key
    }

    fn halves(&self) -> Option<(Self, Self)> {
        let encoded = self.encoded();
        let (first, rest) = Self::decode(&encoded[1..])?;
        Some((first, Self::decode(rest)?.0))
    }
}

/// The key of up to 15 bytes.
#[inline(never)]
fn short_key(bytes: &[u8]) -> u128 {
    let len = bytes.len();
    let value = match (bytes.first_chunk(), bytes.last_chunk()) {
        (Some(&first), Some(&last)) => {
            let rest = u64::from_le_bytes(last).unbounded_shr(8 * (16 - len as u32));
            u128::from(u64::from_le_bytes(first)) | u128::from(rest) << 64
        }
        _ => bytes.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte)).into(),
    };
    value << 8 | len as u128
}

#[inline]
fn unwrap_ipv4(address: IpAddr) -> IpAddr {
    let IpAddr::V6(v6) = address else { return address };
    match v6.segments() {
        [0, 0, 0, 0, 0, 0xffff, high, low]
        | [0x64, 0xff9b, 0, 0, 0, 0, high, low]
        | [0x2002, high, low, ..] => Ipv4Addr::from(u32::from(high) << 16 | u32::from(low)).into(),
        _ => address,
    }
}

impl PartialEq for Key {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.short().map_or_else(|| self.0 == other.0, |short| other.short() == Some(short))
    }
}

impl Hash for Key {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        match self.short() {
            Some(short) => state.write_u128(short),
            None => state.write(&self.encoded()),
        }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Encoded(bytes) = self.encoded();
        match (bytes[0] & !LENGTH, self.halves()) {
            (ADDRESS, _) if bytes[1] == IPV4 => {
                let address = Ipv4Addr::from(std::array::from_fn(|i| bytes[2 + i]));
                match bytes[..=usize::from(bytes[0] & LENGTH)].get(6) {
                    Some(prefix) => write!(f, "{address}/{prefix}"),
                    None => write!(f, "{address}"),
                }
            }
            (ADDRESS, _) => {
                let network = Ipv6Addr::from(std::array::from_fn::<u8, 16, _>(|i| bytes[2 + i]));
                write!(f, "{network}/{}", bytes[1])
            }
            (PAIR, Some((first, second))) => write!(f, "{first} {second}"),
            _ => write!(f, "#{:08x}", u128::from_be_bytes(self.digest()) >> 96),
        }
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Key({self})")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn short_keys_are_built_as_long_ones_are() {
        let bytes: Vec<u8> = (1..=70).collect();
        for len in 0..=70 {
            assert_eq!(Key::from(&bytes[..len]).0, Key::encode(BYTES, &bytes[..len], &[]).0);
        }
    }

    #[test]
    fn a_long_key_is_not_its_own_digest() {
        let long = Key::from(&[7; 100]);
        assert_ne!(long, Key::from(&long.encoded()[1..]));
        assert_ne!(long, Key::from(&*long.encoded()));
    }

    #[test]
    fn addresses_are_unwrapped_and_grouped() {
        let shown =
            |text: &str, prefix| Key::from_address(text.parse().unwrap(), prefix).to_string();
        assert_eq!(shown("::ffff:192.0.2.1", 56), "192.0.2.1");
        assert_eq!(shown("64:ff9b::c000:201", 56), "192.0.2.1");
        assert_eq!(shown("2002:c000:201:7::1", 56), "192.0.2.1");
        assert_eq!(shown("2001:db8:0:1ff::2", 56), "2001:db8:0:100::/56");
        assert_eq!(shown("2001:db8:0:1ff::2", 60), "2001:db8:0:1f0::/60");
        assert_eq!(shown("2001:db8::2", 200), "2001:db8::2/128");
        assert_eq!(shown("2001:db8::2", 0), "::/0");
    }
}
