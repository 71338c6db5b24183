//! The usage record's own thread and connection, so that a report holds up no check and no ban.

use std::sync::Arc;

use redis::{Cmd, Value};
use tokio::sync::{mpsc, oneshot};

use crate::store::StoreError;
use crate::store::redis::config::Config;
use crate::store::redis::connector::with_timeout;
use crate::store::redis::discovery::Directory;
use crate::store::redis::error::{self, ErrorKind};
use crate::store::redis::resp::{RespStream, error_text};
use crate::store::remote::{Address, BoxError};

const FIX: &str =
    "the usage record needs the rights +eval +hmget +hgetall +hset +hdel +pexpire +scan";

pub(super) struct Request {
    /// A slot of the server to ask.
    pub slot: u16,
    pub commands: Vec<Cmd>,
    pub caller: oneshot::Sender<Result<Vec<Value>, StoreError>>,
}

pub(super) struct Link {
    pub config: Arc<Config>,
    pub directory: Directory,
    pub open: Option<(Address, RespStream)>,
}

impl Link {
    /// Runs until the last sender is dropped.
    pub async fn run(mut self, mut inbox: mpsc::UnboundedReceiver<Request>) {
        while let Some(Request { slot, commands, caller }) = inbox.recv().await {
            let timeout = 4 * self.config.connector.step_timeout();
            let result = with_timeout(timeout, self.exchange(slot, &commands)).await;
            _ = caller.send(result.map_err(|cause| self.fail(&cause.to_string())));
        }
    }

    async fn exchange(&mut self, slot: u16, commands: &[Cmd]) -> Result<Vec<Value>, BoxError> {
        let address = self.directory.owner(slot).await?;
        let connector = &self.config.connector;
        let open = self.open.take().filter(|open| open.0 == address);
        let mut stream = match open.and_then(|(_, mut it)| it.is_open().then_some(it)) {
            Some(stream) => stream,
            None => connector.open(&address, &connector.url.login, &|| ()).await?,
        };
        let replies =
            with_timeout(2 * connector.step_timeout(), stream.request_all(commands)).await?;
        if let Some(Value::ServerError(error)) =
            replies.iter().find(|it| matches!(it, Value::ServerError(_)))
        {
            return Err(error_text(error).into());
        }
        self.open = Some((address, stream));
        Ok(replies)
    }

    fn fail(&self, cause: &str) -> StoreError {
        self.directory.refresh_layout.notify_one();
        let shown = self.config.connector.url.redact(cause);
        match ErrorKind::of(cause) {
            ErrorKind::Full => StoreError::full(shown),
            _ if error::is_missing_permission(cause) => {
                StoreError::failed(format!("{shown}; {FIX}"))
            }
            _ => StoreError::failed(shown),
        }
    }
}
