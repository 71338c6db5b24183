use crossbeam_utils::CachePadded;
use thread_local::ThreadLocal;

/// A value for each thread that uses it, so that no worker waits for another. A reader adds them up.
#[derive(Default)]
pub struct PerWorker<T: Send>(ThreadLocal<CachePadded<T>>);

impl<T: Default + Send + Sync> PerWorker<T> {
    pub fn own(&self) -> &T {
        self.0.get_or_default()
    }

    pub fn all(&self) -> impl Iterator<Item = &T> {
        self.0.iter().map(|value| &**value)
    }
}
