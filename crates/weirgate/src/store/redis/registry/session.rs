//! The connections to the server that has the registry, for as long as they work.

use std::future::poll_fn;
use std::time::{Duration, Instant};

use redis::{Cmd, Value};

use super::call;
use crate::store::redis::address::Address;
use crate::store::redis::connector::within;
use crate::store::redis::fault::Fault;
use crate::store::redis::setup::Setup;
use crate::store::redis::wire::Wire;

/// Half the time for which registry.lua keeps word of a change.
const MAX_ABSENCE: Duration = Duration::from_secs(300);

pub(super) struct Session<'a> {
    setup: &'a Setup,
    pub address: Address,
    subscription: Wire,
    /// When the subscription was last heard from, in Unix time, which a suspend does not stop.
    heard: u64,
    pinged: Option<Instant>,
    /// A subscribed connection takes no other commands.
    commands: Option<Wire>,
}

impl<'a> Session<'a> {
    pub async fn open(setup: &'a Setup, address: Address) -> Result<Self, Fault> {
        let mut subscription = connect(setup, &address).await?;
        let subscribe = redis::cmd("SUBSCRIBE").arg(call::channel(setup)).take();
        within(setup.connector.patience(), async {
            subscription.query(&subscribe).await.map_err(|fault| format!("{REFUSED}{fault}").into())
        })
        .await?;
        Ok(Self { setup, address, subscription, heard: wall_clock(), pinged: None, commands: None })
    }

    /// The name of the next hash that has changed. Nothing is lost if this is cancelled.
    pub async fn next_change(&mut self) -> Result<String, Fault> {
        loop {
            let heard = poll_fn(|cx| {
                _ = self.subscription.poll_flush(cx);
                self.subscription.poll_reply(cx)
            });
            let message = heard.await?;
            if wall_clock().saturating_sub(self.heard) > MAX_ABSENCE.as_secs() {
                return Err("this process has been paused".into());
            }
            self.heard = wall_clock();
            self.pinged = None;
            if let Ok((_, _, hash)) = redis::from_redis_value::<(String, String, String)>(message) {
                return Ok(hash);
            }
        }
    }

    /// Finds out whether the subscription still works. Providers do not charge for a `PING`.
    pub fn beat(&mut self) -> Result<(), Fault> {
        match self.pinged {
            Some(sent) if sent.elapsed() > self.setup.connector.patience() => {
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

    pub async fn ask(&mut self, command: Cmd) -> Result<Value, Fault> {
        Ok(self.ask_all(&[command]).await?.pop().ok_or(call::NOT_OURS)?)
    }

    pub async fn ask_all(&mut self, commands: &[Cmd]) -> Result<Vec<Value>, Fault> {
        let open = self.commands.take().and_then(|mut wire| wire.is_open().then_some(wire));
        let mut wire = match open {
            Some(wire) => wire,
            None => connect(self.setup, &self.address).await?,
        };
        let replies = within(2 * self.setup.connector.patience(), wire.ask_all(commands)).await?;
        self.commands = Some(wire);
        Ok(replies)
    }
}

/// Starts the fault of a server that does not let us subscribe.
pub(super) const REFUSED: &str = "cannot subscribe: ";

async fn connect(setup: &Setup, address: &Address) -> Result<Wire, Fault> {
    setup.connector.open(address, &setup.connector.url.login, &|| ()).await
}

fn wall_clock() -> u64 {
    std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}
