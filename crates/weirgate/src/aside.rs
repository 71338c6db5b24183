/// Runs a slow path, and copies its result. If it wrote to the caller's result directly, that could
/// not stay in registers on the fast path either, which costs a check a quarter of its time.
#[inline(always)]
pub(crate) fn aside<T>(slow: impl FnOnce() -> T) -> T {
    #[inline(never)]
    fn fill<T>(slot: &mut Option<T>, slow: impl FnOnce() -> T) {
        *slot = Some(slow());
    }
    let mut slot = None;
    fill(&mut slot, slow);
    slot.expect("it has just been filled")
}
