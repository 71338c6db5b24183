use std::cell::RefCell;
use std::ops::Deref;

use super::Standing;

/// A list that is kept out of line, since a small decision makes every check faster. Each thread
/// reuses the lists that it drops, so that they cost no allocation.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[expect(clippy::box_collection, reason = "one word in place of three")]
pub(super) struct Standings(Option<Box<Vec<Standing>>>);

thread_local! {
    #[expect(clippy::vec_box, reason = "the boxes are what is reused")]
    static SPARE: RefCell<Vec<Box<Vec<Standing>>>> = const { RefCell::new(Vec::new()) };
}

impl FromIterator<Standing> for Standings {
    fn from_iter<I: IntoIterator<Item = Standing>>(standings: I) -> Self {
        let mut list =
            SPARE.try_with(|spare| spare.borrow_mut().pop()).ok().flatten().unwrap_or_default();
        list.extend(standings);
        Self(Some(list))
    }
}

impl Drop for Standings {
    #[inline(always)]
    fn drop(&mut self) {
        #[inline(never)]
        #[expect(clippy::box_collection, reason = "the box is what is reused")]
        fn keep(mut list: Box<Vec<Standing>>) {
            list.clear();
            _ = SPARE.try_with(|spare| {
                let mut spare = spare.borrow_mut();
                if spare.len() < 64 && list.capacity() <= 16 {
                    spare.push(list);
                }
            });
        }
        if let Some(list) = self.0.take() {
            keep(list);
        }
    }
}

impl Deref for Standings {
    type Target = [Standing];

    #[inline]
    fn deref(&self) -> &[Standing] {
        self.0.as_deref().map_or(&[], Vec::as_slice)
    }
}
