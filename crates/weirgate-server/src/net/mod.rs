//! Sockets: accepting them, spreading them over threads, and bounding what each may take.

mod connection;
mod discard;
mod http1;
mod http2;
mod listener;
mod opening;
mod options;
mod places;
pub mod proxy_protocol;
mod timer;
mod tunnel;
mod turn_away;
mod upload;
mod workers;

pub use self::connection::{Handler, Peer};
pub use self::listener::{Listener, Serving};
pub use self::options::set_options;
pub use self::proxy_protocol::ProxyProtocol;
pub use self::timer::Watched;
pub use self::tunnel::{Transport, Upgraded};
pub use self::upload::{Ahead, Upload};
pub use self::workers::Workers;
