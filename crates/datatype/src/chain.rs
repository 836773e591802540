//! Dropping deeply nested values without deep recursion.

use std::rc::Rc;

/// Drops the descendants of `root` in a loop, for use in its `Drop`. `detach` moves a node's children to the list.
#[inline]
pub fn unlink<T>(root: &mut T, detach: impl Fn(&mut T, &mut Vec<Rc<T>>)) {
    let mut orphans = Vec::new();
    detach(root, &mut orphans);
    while let Some(orphan) = orphans.pop() {
        if let Some(mut node) = Rc::into_inner(orphan) {
            detach(&mut node, &mut orphans);
        }
    }
}
