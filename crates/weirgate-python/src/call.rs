//! A result on its way, for a thread to wait for or an event loop to poll.

use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::Thread;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyTimeoutError;
use pyo3::prelude::*;

use crate::bell::{self, Bell};
use crate::error;
use crate::sync::Owned;

/// How often a waiting thread lets Python handle signals, such as Ctrl-C.
const SIGNAL_INTERVAL: Duration = Duration::from_millis(50);

type Output = Box<dyn FnOnce(Python<'_>) -> PyResult<Py<PyAny>> + Send>;

/// It starts when it is first polled, which is without the GIL.
#[pyclass(frozen, generic, module = "weirgate._native")]
pub struct Call(Owned<Stage>);

enum Stage {
    Running(BoxFuture<'static, Output>),
    Done(Output),
}

impl Call {
    pub fn new<T>(work: impl Future<Output = PyResult<T>> + Send + 'static) -> Self
    where
        T: for<'py> IntoPyObject<'py> + Send + 'static,
    {
        let output =
            |result: PyResult<T>| -> Output { Box::new(move |py| result?.into_py_any(py)) };
        Self(Owned::new(Stage::Running(work.map(output).boxed())))
    }

    fn advance(&self, waker: &Waker) -> bool {
        let mut stage = self.0.lock();
        if let Some(Stage::Running(work)) = &mut *stage {
            let Poll::Ready(output) = work.as_mut().poll(&mut Context::from_waker(waker)) else {
                return false;
            };
            *stage = Some(Stage::Done(output));
        }
        true
    }
}

#[pymethods]
impl Call {
    #[pyo3(signature = (timeout = None))]
    fn wait(&self, py: Python<'_>, timeout: Option<f64>) -> PyResult<Py<PyAny>> {
        let waited = block(py, timeout.map(Duration::from_secs_f64), |waker| {
            self.advance(waker).then_some(())
        });
        waited.inspect_err(|_| self.cancel(py))?;
        self.result(py)
    }

    #[pyo3(signature = (bell = None, token = 0))]
    fn poll(&self, py: Python<'_>, bell: Option<&Bell>, token: usize) -> bool {
        py.detach(|| self.advance(&bell::waker(bell, token)))
    }

    fn result(&self, py: Python<'_>) -> PyResult<Py<PyAny>> {
        let stage = self.0.lock().take();
        match stage {
            Some(Stage::Done(output)) => output(py),
            _ => Err(error::misuse("this call was cancelled, or was made before a fork")),
        }
    }

    fn cancel(&self, py: Python<'_>) {
        py.detach(|| drop(self.0.lock().take()));
    }
}

/// Sleeps without the GIL until `advance` gives a result, or a signal's handler raises.
pub fn block<T: Send>(
    py: Python<'_>,
    timeout: Option<Duration>,
    advance: impl Fn(&Waker) -> Option<T> + Sync,
) -> PyResult<T> {
    struct Unpark(Thread);

    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }

    let (waker, began) = (Waker::from(Arc::new(Unpark(std::thread::current()))), Instant::now());
    let try_twice = || {
        advance(&waker).or_else(|| {
            std::thread::park_timeout(SIGNAL_INTERVAL);
            advance(&waker)
        })
    };
    loop {
        if let Some(result) = py.detach(try_twice) {
            return Ok(result);
        }
        py.check_signals()?;
        if timeout.is_some_and(|timeout| began.elapsed() > timeout) {
            return Err(PyTimeoutError::new_err(()));
        }
    }
}
