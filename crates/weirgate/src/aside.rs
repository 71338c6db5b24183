/// Runs a slow path out of line, and copies its result back.
///
/// If the slow path wrote to the caller's result directly, the fast path could not keep that result
/// in registers either, which costs a check a quarter of its time.
#[inline(always)]
pub(crate) fn aside<T>(slow: impl FnOnce() -> T) -> T {
    #[inline(never)]
    fn fill<T>(slot: &mut Option<T>, slow: impl FnOnce() -> T) {
        *slot = Some(slow());
    }
    let mut slot = None;
    fill(&mut slot, slow);
    slot.expect("`fill` has set the slot")
}

/// Pushes what `make` returns, and builds it in the list. `push` would build it on the stack in case the list
/// must grow, and copying it from there stalls the processor. `make` must only move values.
#[inline(always)]
pub(crate) fn push_in_place<T>(list: &mut Vec<T>, make: impl FnOnce() -> T) {
    list.reserve(1);
    assert!(list.len() < list.capacity());
    list.push(make());
}
