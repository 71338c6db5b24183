//! A stream that speaks RESP: commands go out, and replies come back in their order.

use std::future::poll_fn;
use std::io::{self, ErrorKind, Read};
use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};

use redis::{Cmd, Parser, ServerError, Value};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::store::remote::BoxError;

pub(super) trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}

impl<S: AsyncRead + AsyncWrite + Unpin + Send> Stream for S {}

/// The stream has no task of its own, so any thread can write to it without waking another.
pub(super) struct RespStream {
    stream: Box<dyn Stream>,
    parser: Parser,
    unsent: Vec<u8>,
}

impl RespStream {
    pub fn new(stream: impl Stream + 'static) -> Self {
        Self { stream: Box::new(stream), parser: Parser::new(), unsent: Vec::new() }
    }

    /// Buffers a command until the next [`poll_flush`](Self::poll_flush).
    pub fn queue(&mut self, command: &Cmd) {
        command.write_packed_command(&mut self.unsent);
    }

    pub fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while !self.unsent.is_empty() {
            let written = ready!(Pin::new(&mut self.stream).poll_write(cx, &self.unsent))?;
            if written == 0 {
                return Poll::Ready(Err(ErrorKind::WriteZero.into()));
            }
            self.unsent.drain(..written);
        }
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    /// An error reply is a `Value`. An `Err` means that the connection is unusable.
    pub fn poll_reply(&mut self, cx: &mut Context<'_>) -> Poll<Result<Value, BoxError>> {
        let mut reader = Reader { stream: &mut *self.stream, cx, stop: None };
        let parsed = self.parser.parse_value(&mut reader);
        match reader.stop {
            Some(stop) => stop.map(Err),
            None => {
                Poll::Ready(parsed.map_err(|_| "the server does not speak as Redis does".into()))
            }
        }
    }

    /// Whether an idle connection is still open, as far as is known.
    pub fn is_open(&mut self) -> bool {
        self.poll_reply(&mut Context::from_waker(Waker::noop())).is_pending()
    }

    /// Sends the commands as one pipeline.
    pub async fn request_all(&mut self, commands: &[Cmd]) -> Result<Vec<Value>, BoxError> {
        commands.iter().for_each(|command| self.queue(command));
        let written = poll_fn(|cx| self.poll_flush(cx)).await;
        let mut replies = Vec::new();
        // A server that hangs up may have said why, so a read error takes precedence over a write
        // error.
        for _ in commands {
            replies.push(poll_fn(|cx| self.poll_reply(cx)).await?);
        }
        written?;
        Ok(replies)
    }

    pub async fn request(&mut self, command: &Cmd) -> Result<Value, BoxError> {
        Ok(self.request_all(std::slice::from_ref(command)).await?.remove(0))
    }

    /// Like [`request`](Self::request), but an error reply becomes an `Err`.
    pub async fn query(&mut self, command: &Cmd) -> Result<Value, BoxError> {
        match self.request(command).await? {
            Value::ServerError(error) => Err(error_text(&error).into()),
            value => Ok(value),
        }
    }
}

/// The error as the server wrote it.
pub(super) fn error_text(error: &ServerError) -> String {
    format!("{} {}", error.code(), error.details().unwrap_or_default())
}

/// Gives the parser the bytes that have arrived. The parser resumes where it was stopped.
struct Reader<'a, 'b> {
    stream: &'a mut dyn Stream,
    cx: &'a mut Context<'b>,
    /// Why reading stopped: no bytes yet, or an error.
    stop: Option<Poll<BoxError>>,
}

impl Read for Reader<'_, '_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut buffer = ReadBuf::new(buffer);
        self.stop = Some(match Pin::new(&mut *self.stream).poll_read(self.cx, &mut buffer) {
            Poll::Ready(Ok(())) if !buffer.filled().is_empty() => return Ok(buffer.filled().len()),
            Poll::Ready(Err(error)) if error.kind() != ErrorKind::UnexpectedEof => {
                Poll::Ready(error.into())
            }
            Poll::Ready(_) => Poll::Ready("the server closed the connection".into()),
            Poll::Pending => Poll::Pending,
        });
        Err(ErrorKind::WouldBlock.into())
    }
}
