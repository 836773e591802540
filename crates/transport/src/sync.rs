//! The primitives of the lock-free protocols, which `loom` replaces with its models.

#[cfg(not(loom))]
mod chosen {
    /// The fence on the busy side of a wake-up. `Doorbell` says why it may be no instruction at all.
    pub use std::sync::atomic::compiler_fence as light_fence;
    pub use std::sync::atomic::{AtomicU32, AtomicU64, fence};
}

#[cfg(loom)]
mod chosen {
    pub use loom::sync::atomic::{AtomicU32, AtomicU64, fence, fence as light_fence};
}

pub(crate) use chosen::*;
