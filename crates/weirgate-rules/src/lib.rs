//! Weirgate's rules file: which rules a request matches, under which keys, and at what cost.

#![allow(missing_debug_implementations, reason = "the hidden modules hold secrets")]

#[doc(hidden)]
pub mod config;
#[doc(hidden)]
pub mod content;
#[doc(hidden)]
pub mod cost;
#[doc(hidden)]
pub mod descriptors;
#[doc(hidden)]
pub mod jwt;
#[doc(hidden)]
pub mod rules;
#[doc(hidden)]
pub mod text;
#[doc(hidden)]
pub mod top;
