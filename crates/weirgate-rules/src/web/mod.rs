//! The parts of HTTP that the engine and the servers share.

pub mod body;
pub mod budget;
pub mod client;
pub mod grpc;
pub mod problem;
pub mod read_ahead;
pub mod remote_error;
pub mod tokens;
