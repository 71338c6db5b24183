//! Sockets: accepting them, spreading them over threads, and bounding what each may take.

mod connection;
mod listener;
mod watched;
mod workers;

pub use self::connection::{Handler, Peer};
pub use self::listener::Listener;
use self::watched::Patience;
pub use self::watched::Watched;
pub use self::workers::Workers;
