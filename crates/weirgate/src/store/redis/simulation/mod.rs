//! The whole Redis client against simulated servers, on tokio's paused clock.
//!
//! Only the sockets and the Lua script are replaced. Everything runs on one thread, and all randomness
//! comes from the seed, so a failure can be replayed.

mod network;
mod random_faults;
mod resp;
mod scenarios;
mod script;
mod servers;
mod world;
