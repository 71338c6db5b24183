//! `weirgate._native`, on which the Python package in `python/weirgate` is built.
//!
//! It holds settings, and each process builds the library's objects from them on first use, so that they work
//! after a fork. Only the thread in `logs` ever takes the GIL by itself.

#![allow(
    missing_debug_implementations,
    reason = "only Python uses these types, and some hold secrets"
)]

mod bell;
mod call;
mod charge;
mod convert;
mod decision;
mod error;
mod http;
mod limiter;
mod logs;
mod permit;
mod store;
mod sync;
mod termination;
mod unix;

use pyo3::prelude::*;

#[pymodule]
mod _native {
    use std::ffi::OsString;

    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::{
        bell::Bell,
        call::Call,
        charge::Charge,
        decision::{Decision, QuotaStatus},
        http::{Exchange, Layer, Step},
        limiter::Limiter,
        logs::emit_logs,
        permit::Permit,
        store::Store,
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    #[pymodule_init]
    fn init() -> PyResult<()> {
        Ok(crate::unix::watch_forks()?)
    }

    #[pyfunction]
    fn flush() -> Call {
        Call::new(async {
            weirgate::flush().await;
            Ok(None::<bool>)
        })
    }

    #[pyfunction]
    fn run_command(py: Python<'_>, arguments: Vec<OsString>) -> u8 {
        py.detach(|| weirgate_cli::run(&arguments))
    }
}
