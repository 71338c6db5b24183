//! The two connections to the server that holds the registry.

use std::future::poll_fn;
use std::time::{Duration, Instant};

use redis::{Cmd, Value};

use super::call;
use crate::store::redis::config::Config;
use crate::store::redis::connector::with_timeout;
use crate::store::redis::resp::RespStream;
use crate::store::remote::{Address, BoxError};

/// Half the time for which registry.lua remembers a change.
const MAX_ABSENCE: Duration = Duration::from_secs(300);

pub(super) struct Session<'a> {
    config: &'a Config,
    pub address: Address,
    subscription: RespStream,
    /// When the subscription last got a message, in Unix time, which goes on during a suspend.
    last_seen: u64,
    pinged: Option<Instant>,
    /// A second connection, since a subscribed one takes no other commands.
    commands: Option<RespStream>,
}

impl<'a> Session<'a> {
    pub async fn open(config: &'a Config, address: Address) -> Result<Self, BoxError> {
        let mut subscription = connect(config, &address).await?;
        let subscribe = redis::cmd("SUBSCRIBE").arg(call::channel(config)).take();
        with_timeout(config.connector.step_timeout(), async {
            subscription
                .query(&subscribe)
                .await
                .map_err(|error| format!("{SUBSCRIBE_FAILED}{error}").into())
        })
        .await?;
        Ok(Self {
            config,
            address,
            subscription,
            last_seen: wall_clock(),
            pinged: None,
            commands: None,
        })
    }

    /// The name of the next hash that has changed. Nothing is lost if this is cancelled.
    pub async fn next_change(&mut self) -> Result<String, BoxError> {
        loop {
            let last_seen = poll_fn(|cx| {
                _ = self.subscription.poll_flush(cx);
                self.subscription.poll_reply(cx)
            });
            let message = last_seen.await?;
            if wall_clock().saturating_sub(self.last_seen) > MAX_ABSENCE.as_secs() {
                return Err("this process has been paused".into());
            }
            self.last_seen = wall_clock();
            self.pinged = None;
            if let Ok((_, _, hash)) = redis::from_redis_value::<(String, String, String)>(message) {
                return Ok(hash);
            }
        }
    }

    /// Finds out whether the subscription still works. Providers do not charge for a `PING`.
    pub fn heartbeat(&mut self) -> Result<(), BoxError> {
        match self.pinged {
            Some(sent) if sent.elapsed() > self.config.connector.step_timeout() => {
                return Err("no answer to a heartbeat".into());
            }
            Some(_) => {}
            None => {
                self.subscription.queue(&redis::cmd("PING"));
                self.pinged = Some(Instant::now());
            }
        }
        Ok(())
    }

    pub async fn request(&mut self, command: Cmd) -> Result<Value, BoxError> {
        Ok(self.request_all(&[command]).await?.pop().ok_or(call::UNEXPECTED_REPLY)?)
    }

    pub async fn request_all(&mut self, commands: &[Cmd]) -> Result<Vec<Value>, BoxError> {
        let open = self.commands.take().and_then(|mut stream| stream.is_open().then_some(stream));
        let mut stream = match open {
            Some(stream) => stream,
            None => connect(self.config, &self.address).await?,
        };
        let replies =
            with_timeout(2 * self.config.connector.step_timeout(), stream.request_all(commands))
                .await?;
        self.commands = Some(stream);
        Ok(replies)
    }
}

/// The start of the error when a server denies the subscription.
pub(super) const SUBSCRIBE_FAILED: &str = "cannot subscribe: ";

async fn connect(config: &Config, address: &Address) -> Result<RespStream, BoxError> {
    config.connector.open(address, &config.connector.url.login, &|| ()).await
}

fn wall_clock() -> u64 {
    std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}
