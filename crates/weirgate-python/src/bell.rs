//! Wakes an event loop from another thread, without the GIL.

use std::io::{Read, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex};
use std::task::{Wake, Waker};

use pyo3::prelude::*;

use crate::sync::lock;

/// A socket that becomes readable when a call can go on. Each event loop has one.
#[pyclass(frozen, module = "weirgate._native")]
pub struct Bell(Arc<Shared>);

struct Shared {
    reader: UnixStream,
    writer: UnixStream,
    /// The tokens of the calls that have been woken.
    rung: Mutex<Vec<usize>>,
}

struct Ringer(Arc<Shared>, usize);

#[pymethods]
impl Bell {
    #[new]
    fn new() -> PyResult<Self> {
        let (reader, writer) = UnixStream::pair()?;
        reader.set_nonblocking(true)?;
        writer.set_nonblocking(true)?;
        Ok(Self(Arc::new(Shared { reader, writer, rung: Mutex::default() })))
    }

    fn fileno(&self) -> RawFd {
        self.0.reader.as_raw_fd()
    }

    fn take(&self) -> Vec<usize> {
        _ = (&self.0.reader).read(&mut [0; 16]);
        std::mem::take(&mut lock(&self.0.rung))
    }
}

/// Without a bell, nobody is woken.
pub fn waker(bell: Option<&Bell>, token: usize) -> Waker {
    bell.map_or(Waker::noop().clone(), |bell| Arc::new(Ringer(bell.0.clone(), token)).into())
}

impl Wake for Ringer {
    fn wake(self: Arc<Self>) {
        let mut rung = lock(&self.0.rung);
        rung.push(self.1);
        if rung.len() == 1 {
            drop(rung);
            _ = (&self.0.writer).write(&[0]);
        }
    }
}
