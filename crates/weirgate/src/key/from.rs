//! Conversions into [`Key`].

use std::borrow::Cow;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;

use super::{DEFAULT_IPV6_PREFIX, Key};

impl<T: AsRef<[u8]> + ?Sized> From<&T> for Key {
    #[inline(always)]
    fn from(bytes: &T) -> Self {
        Self::from_bytes(bytes.as_ref())
    }
}

impl From<Vec<u8>> for Key {
    fn from(bytes: Vec<u8>) -> Self {
        Self::from(&bytes)
    }
}

macro_rules! from_texts {
    ($($text:ty),*) => {$(
        impl From<$text> for Key {
            fn from(text: $text) -> Self {
                Self::from(text.as_bytes())
            }
        }
    )*};
}
from_texts!(String, Box<str>, Arc<str>, Cow<'_, str>);

macro_rules! from_numbers {
    ($($number:ty)*) => {$(
        impl From<$number> for Key {
            fn from(number: $number) -> Self {
                Self::from(itoa::Buffer::new().format(number))
            }
        }
    )*};
}
from_numbers!(i8 i16 i32 i64 i128 isize u8 u16 u32 u64 u128 usize);

/// One key for all clients. It equals the key of the empty string.
impl From<()> for Key {
    fn from((): ()) -> Self {
        Self::from("")
    }
}

impl From<IpAddr> for Key {
    #[inline]
    fn from(address: IpAddr) -> Self {
        Self::from_address(address, DEFAULT_IPV6_PREFIX)
    }
}

impl From<Ipv4Addr> for Key {
    fn from(address: Ipv4Addr) -> Self {
        IpAddr::from(address).into()
    }
}

impl From<Ipv6Addr> for Key {
    fn from(address: Ipv6Addr) -> Self {
        IpAddr::from(address).into()
    }
}

/// The key of the IP address alone, since a client has a new port for each connection.
impl From<SocketAddr> for Key {
    fn from(socket: SocketAddr) -> Self {
        socket.ip().into()
    }
}

/// The key of the UUID's 16 bytes, which is also what `&uuid` gives.
#[cfg(feature = "uuid")]
impl From<uuid::Uuid> for Key {
    fn from(id: uuid::Uuid) -> Self {
        Self::from(id.as_bytes())
    }
}

macro_rules! from_tuple {
    ($($part:ident: $Part:ident),*) => {
        impl<A: Into<Key>, $($Part: Into<Key>),*> From<(A, $($Part),*)> for Key {
            fn from((a, $($part),*): (A, $($Part),*)) -> Self {
                a.into()$(.join($part))*
            }
        }
    };
}
from_tuple!(b: B);
from_tuple!(b: B, c: C);
from_tuple!(b: B, c: C, d: D);
from_tuple!(b: B, c: C, d: D, e: E);
from_tuple!(b: B, c: C, d: D, e: E, f: F);
