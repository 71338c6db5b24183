//! The two calls to the C library that the standard library lacks: hooks for a fork, and a handler for SIGTERM.
//!
//! Python's own would not do. Its fork hooks miss a server that forks in C, as uWSGI does, and its signal handlers
//! wait for the main thread, which may be busy for good.

#![allow(unsafe_code, reason = "each call has its reasoning")]

use std::ffi::c_int;
use std::io::{self, PipeReader};
use std::os::fd::IntoRawFd;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicI32, AtomicUsize, Ordering::SeqCst};

use libc::{SIG_DFL, SIG_IGN, SIGTERM, sighandler_t};

pub fn watch_forks() -> io::Result<()> {
    extern "C" fn prepare() {
        weirgate::fork::prepare();
    }
    extern "C" fn in_parent() {
        weirgate::fork::in_parent();
    }
    extern "C" fn in_child() {
        weirgate::fork::in_child();
        // The pipe's reader is the parent's.
        if action().sa_sigaction == on_sigterm as *const () as sighandler_t {
            set_handler(PREVIOUS.load(SeqCst));
        }
        PIPE.store(-1, SeqCst);
    }

    static RESULT: OnceLock<c_int> = OnceLock::new();
    // SAFETY: the handlers stay loaded, since Python never unloads a module. The one for the child takes no lock.
    // None needs the GIL, and no thread that `prepare` waits for does.
    let register =
        || unsafe { libc::pthread_atfork(Some(prepare), Some(in_parent), Some(in_child)) };
    match *RESULT.get_or_init(register) {
        0 => Ok(()),
        code => Err(io::Error::from_raw_os_error(code)),
    }
}

/// The handler that was there before ours.
static PREVIOUS: AtomicUsize = AtomicUsize::new(SIG_DFL);
static PIPE: AtomicI32 = AtomicI32::new(-1);

/// Makes each SIGTERM write a byte to a pipe, before the program's own handler runs. If there is none, the signal
/// no longer ends the process, and whoever reads the pipe must call [`end_unless_handled`].
///
/// `start_reader` runs first, so that nothing changes if it fails. Call this once in a process.
pub fn watch_sigterm(start_reader: impl FnOnce(PipeReader) -> io::Result<()>) -> io::Result<()> {
    let previous = action();
    if previous.sa_sigaction == SIG_IGN || previous.sa_flags & libc::SA_SIGINFO != 0 {
        return Ok(());
    }
    let (reader, writer) = io::pipe()?;
    start_reader(reader)?;
    PIPE.store(writer.into_raw_fd(), SeqCst);
    PREVIOUS.store(previous.sa_sigaction, SeqCst);
    set_handler(on_sigterm as *const () as sighandler_t);
    Ok(())
}

pub fn end_unless_handled() {
    if PREVIOUS.load(SeqCst) == SIG_DFL {
        set_handler(SIG_DFL);
        // SAFETY: it takes only numbers.
        unsafe { libc::kill(libc::getpid(), SIGTERM) };
    }
}

extern "C" fn on_sigterm(signal: c_int) {
    // SAFETY: `write` is allowed in a handler, and the byte outlives the call. The descriptor is never closed.
    unsafe { libc::write(PIPE.load(SeqCst), [0_u8].as_ptr().cast(), 1) };
    let previous = PREVIOUS.load(SeqCst);
    if previous != SIG_DFL {
        // SAFETY: it came from `sigaction`, is not `SIG_IGN`, and without `SA_SIGINFO` has this type.
        unsafe { std::mem::transmute::<sighandler_t, extern "C" fn(c_int)>(previous)(signal) };
    }
}

fn action() -> libc::sigaction {
    // SAFETY: zeros are a valid `sigaction`, and the call only fills it in.
    unsafe {
        let mut action = std::mem::zeroed();
        libc::sigaction(SIGTERM, std::ptr::null(), &raw mut action);
        action
    }
}

/// Keeps the flags and the mask.
fn set_handler(handler: sighandler_t) {
    let action = libc::sigaction { sa_sigaction: handler, ..action() };
    // SAFETY: the handler is the default, ours, or the one that was set before.
    unsafe { libc::sigaction(SIGTERM, &raw const action, std::ptr::null_mut()) };
}
