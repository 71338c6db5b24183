//! Reports the service's state to systemd, if systemd started the process.

#[derive(Clone, Copy)]
pub enum State {
    Ready,
    Reloading,
    Stopping,
}

#[cfg(unix)]
pub fn notify(state: State) {
    use sd_notify::NotifyState;

    let result = match state {
        State::Ready => sd_notify::notify(&[NotifyState::Ready]),
        State::Reloading => NotifyState::monotonic_usec_now()
            .and_then(|now| sd_notify::notify(&[NotifyState::Reloading, now])),
        State::Stopping => sd_notify::notify(&[NotifyState::Stopping]),
    };
    if let Err(error) = result {
        tracing::warn!(%error, "cannot reach systemd at NOTIFY_SOCKET");
    }
}

#[cfg(not(unix))]
pub fn notify(_: State) {}
