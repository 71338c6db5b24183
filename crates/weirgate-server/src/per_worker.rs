use thread_local::ThreadLocal;

/// A value for each thread that uses it, so that no worker waits for another. A reader adds them up.
#[derive(Default)]
pub struct PerWorker<T: Send>(ThreadLocal<Apart<T>>);

/// It shares no line of the processor's cache.
#[derive(Default)]
#[repr(align(128))]
struct Apart<T>(T);

impl<T: Default + Send + Sync> PerWorker<T> {
    pub fn own(&self) -> &T {
        &self.0.get_or_default().0
    }

    pub fn all(&self) -> impl Iterator<Item = &T> {
        self.0.iter().map(|Apart(value)| value)
    }
}
