//! Messages for the store's thread.

use std::task::Waker;

use parking_lot::Mutex;

/// A channel that can let messages gather before it wakes its reader. Under load, waking a thread
/// for each check would cost more than the check.
pub(super) struct Inbox<T>(Mutex<State<T>>);

struct State<T> {
    messages: Vec<T>,
    /// The sleeping reader, and how many messages it waits for.
    reader: Option<(Waker, usize)>,
    is_closed: bool,
}

impl<T> Inbox<T> {
    pub fn new() -> Self {
        Self(Mutex::new(State { messages: Vec::new(), reader: None, is_closed: false }))
    }

    /// Adds a message, and wakes the reader if enough have gathered.
    pub fn add(&self, message: T) {
        self.push(message, false);
    }

    pub fn add_urgent(&self, message: T) {
        self.push(message, true);
    }

    fn push(&self, message: T, is_urgent: bool) {
        let mut state = self.0.lock();
        if state.is_closed {
            return;
        }
        state.messages.push(message);
        let count = state.messages.len();
        let reader = state.reader.take_if(|(_, wanted)| is_urgent || count >= *wanted);
        drop(state);
        if let Some((waker, _)) = reader {
            waker.wake();
        }
    }

    /// Swaps the messages with `empty`.
    pub fn take(&self, empty: &mut Vec<T>) {
        let mut state = self.0.lock();
        state.reader = None;
        std::mem::swap(&mut state.messages, empty);
    }

    /// Wakes `waker` once there are `count` messages, or an urgent one. A message that came after
    /// the last [`take`](Self::take) may be urgent, so that wakes it at once.
    pub fn wait_for(&self, count: usize, waker: &Waker) {
        let mut state = self.0.lock();
        if state.messages.is_empty() {
            state.reader = Some((waker.clone(), count));
        } else {
            waker.wake_by_ref();
        }
    }

    /// Drops the waiting messages and all later ones.
    pub fn close(&self) {
        let mut state = self.0.lock();
        state.is_closed = true;
        let messages = std::mem::take(&mut state.messages);
        drop(state);
        drop(messages);
    }
}
