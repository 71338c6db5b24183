//! One request's way through a layer.

use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{HeaderMap, Response, StatusCode, response};
use http_body::Body;
use http_body_util::combinators::UnsyncBoxBody;
use pyo3::prelude::*;
use pyo3::types::PyBytes;
use tokio::runtime::Handle;

use super::application::{Application, Called, Failed};
use super::headers::{self, Changes};
use super::inbox::Inbox;
use crate::bell::{self, Bell};
use crate::permit::Permit;
use crate::sync::{Owned, lock};
use crate::{call, error};

pub type ResponseBody = UnsyncBoxBody<Bytes, Failed>;
pub type Responding = BoxFuture<'static, Result<Response<ResponseBody>, Failed>>;

/// The changes to the request's headers, the start of its body, whether that is all, its permit, and whether
/// that holds a slot.
type AppCall<'py> = (Changes<'py>, Bound<'py, PyBytes>, bool, Option<Permit>, bool);

/// What the layer needs next.
#[pyclass(frozen, eq, eq_int, module = "weirgate._native", rename_all = "UPPERCASE")]
#[derive(Clone, Copy, PartialEq)]
pub enum Step {
    /// Time, or the store's reply.
    Wait,
    /// More of the request's body.
    Read,
    /// That the application is called. It may be for a second time.
    Call,
    /// More of the application's response.
    Idle,
    Done,
}

#[pyclass(frozen, module = "weirgate._native")]
pub struct Exchange(Owned<State>);

pub struct State {
    stage: Stage,
    application: Application,
    upload: Inbox,
    /// The body of the application's response.
    download: Inbox,
    /// The rules need a runtime.
    runtime: Option<Handle>,
    /// The headers that Python has for the request, and for the response.
    request_headers: HeaderMap,
    response_headers: HeaderMap,
    /// What is ready for the client.
    head: Option<response::Parts>,
    body: Vec<u8>,
}

enum Stage {
    Head(Responding),
    Body(ResponseBody),
    Done,
}

impl Exchange {
    pub fn new(
        responding: Responding,
        application: Application,
        upload: Inbox,
        request_headers: HeaderMap,
        runtime: Option<Handle>,
    ) -> Self {
        Self(Owned::new(State {
            stage: Stage::Head(responding),
            application,
            upload,
            download: Inbox::default(),
            runtime,
            request_headers,
            response_headers: HeaderMap::new(),
            head: None,
            body: Vec::new(),
        }))
    }

    fn advance(&self, waker: &Waker) -> Step {
        self.0.lock().as_mut().map_or(Step::Done, |state| state.advance(waker))
    }

    fn with<T>(&self, change: impl FnOnce(&mut State) -> T) -> Option<T> {
        self.0.lock().as_mut().map(change)
    }
}

#[pymethods]
impl Exchange {
    #[pyo3(signature = (bell = None, token = 0))]
    fn poll(&self, py: Python<'_>, bell: Option<&Bell>, token: usize) -> Step {
        py.detach(|| self.advance(&bell::waker(bell, token)))
    }

    /// The next step other than a wait.
    fn wait(&self, py: Python<'_>) -> PyResult<Step> {
        call::block(py, None, |waker| Some(self.advance(waker)).filter(|step| *step != Step::Wait))
    }

    fn feed_request(&self, chunk: Option<&[u8]>, is_last: bool) {
        self.with(|state| state.upload.feed(chunk, is_last));
    }

    fn take_call<'py>(&self, py: Python<'py>) -> PyResult<AppCall<'py>> {
        let called = self.with(|state| {
            Some((lock(&state.application.0).called.take()?, state.request_headers.clone()))
        });
        let (Called { mut head, read, is_whole }, before) =
            called.flatten().ok_or_else(|| error::misuse("no call is due"))?;
        let permit = head.extensions.remove::<weirgate::Permit>();
        let holds_slot = permit.as_ref().is_some_and(weirgate::Permit::holds_slot);
        let changes = headers::changes(py, &before, &head.headers);
        Ok((changes, PyBytes::new(py, &read), is_whole, permit.map(Permit::new), holds_slot))
    }

    fn respond(&self, status: u16, headers: &Bound<'_, PyAny>) -> PyResult<()> {
        let download = Inbox::default();
        let mut response = Response::new(download.clone());
        *response.status_mut() = StatusCode::from_u16(status).map_err(error::misuse)?;
        *response.headers_mut() = headers::read(headers)?;
        self.with(|state| {
            (state.download, state.response_headers) = (download, response.headers().clone());
            lock(&state.application.0).response = Some(Ok(response));
        });
        Ok(())
    }

    fn feed_response(&self, chunk: &[u8], is_last: bool) {
        self.with(|state| state.download.feed(Some(chunk), is_last));
    }

    /// The status, and the changes to the application's headers, once they are known.
    fn take_head<'py>(&self, py: Python<'py>) -> Option<(u16, Changes<'py>)> {
        let taken = self
            .with(|state| Some((state.head.take()?, std::mem::take(&mut state.response_headers))));
        let (head, before) = taken.flatten()?;
        Some((head.status.as_u16(), headers::changes(py, &before, &head.headers)))
    }

    fn take_body<'py>(&self, py: Python<'py>) -> Bound<'py, PyBytes> {
        PyBytes::new(py, &self.with(|state| std::mem::take(&mut state.body)).unwrap_or_default())
    }

    /// Settles what is open, and frees the layer's slots.
    fn close(&self, py: Python<'_>) {
        py.detach(|| {
            let Some(mut state) = self.0.lock().take() else { return };
            lock(&state.application.0).response = Some(Err(Failed));
            if lock(&state.application.0).is_awaited {
                state.advance(Waker::noop());
            }
        });
    }
}

impl State {
    fn advance(&mut self, waker: &Waker) -> Step {
        let _entered = self.runtime.as_ref().map(Handle::enter);
        let cx = &mut Context::from_waker(waker);
        loop {
            self.stage = match &mut self.stage {
                Stage::Head(responding) => match responding.as_mut().poll(cx) {
                    Poll::Ready(Ok(response)) => {
                        let (head, body) = response.into_parts();
                        self.head = Some(head);
                        Stage::Body(body)
                    }
                    Poll::Ready(Err(Failed)) => Stage::Done,
                    Poll::Pending => break,
                },
                Stage::Body(body) => match Pin::new(body).poll_frame(cx) {
                    Poll::Ready(Some(Ok(frame))) => {
                        self.body.extend_from_slice(&frame.into_data().unwrap_or_default());
                        continue;
                    }
                    Poll::Ready(_) => Stage::Done,
                    Poll::Pending => break,
                },
                Stage::Done => return Step::Done,
            };
        }
        let application = lock(&self.application.0);
        match (self.upload.take_wanted(), self.download.take_wanted()) {
            _ if application.called.is_some() => Step::Call,
            (true, _) => Step::Read,
            (_, is_wanted) if is_wanted || application.is_awaited => Step::Idle,
            _ => Step::Wait,
        }
    }
}

/// The rules may start a task as they settle.
impl Drop for State {
    fn drop(&mut self) {
        let _entered = self.runtime.as_ref().map(Handle::enter);
        self.stage = Stage::Done;
    }
}
