//! Tells the library of each fork. Python's own hooks would miss a server that forks in C, as uWSGI does.

#![allow(unsafe_code, reason = "the standard library has no `pthread_atfork`")]

use std::io;
use std::sync::OnceLock;

pub fn register() -> io::Result<()> {
    extern "C" fn prepare() {
        weirgate::fork::prepare();
    }
    extern "C" fn in_parent() {
        weirgate::fork::in_parent();
    }
    extern "C" fn in_child() {
        weirgate::fork::in_child();
    }

    static RESULT: OnceLock<i32> = OnceLock::new();
    // SAFETY: the handlers take no arguments, and stay loaded, since Python never unloads a module. The one
    // for the child takes no lock. None needs the GIL, and no thread that `prepare` waits for does.
    match *RESULT.get_or_init(|| unsafe {
        libc::pthread_atfork(Some(prepare), Some(in_parent), Some(in_child))
    }) {
        0 => Ok(()),
        code => Err(io::Error::from_raw_os_error(code)),
    }
}
