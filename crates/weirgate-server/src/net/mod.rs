//! Listeners and client connections: accepting, spreading over workers, limits and timeouts.

mod connection;
mod discard;
mod http1;
mod http2;
mod listener;
mod options;
mod overflow;
mod preamble;
pub mod proxy_protocol;
mod slots;
mod timer;
mod tunnel;
mod upload;
mod workers;

pub use self::connection::{Handler, Peer};
pub use self::listener::{Listener, ListenerHandle};
pub use self::options::set_options;
pub use self::proxy_protocol::ProxyProtocol;
pub use self::timer::TimeoutStream;
pub use self::tunnel::{Transport, Upgraded};
pub use self::upload::{Arriving, Upload};
pub use self::workers::Workers;
