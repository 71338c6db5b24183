//! Adapters that keep a stream, a reader or a writer to a quota. They come from
//! [`Charge::pace_stream`](crate::Charge::pace_stream), and `Charge::pace_io` with the feature `tokio`.

mod error;
#[cfg(feature = "tokio")]
mod io;
mod stream;

pub use self::error::PaceError;
pub(crate) use self::error::PacedCharge;
#[cfg(feature = "tokio")]
pub use self::io::PacedIo;
pub use self::stream::PacedStream;
