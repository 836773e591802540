//! Memory on a GPU, behind one narrow interface: [`Gpus`] finds it, and [`Memory`] moves, shares and reduces it.
//!
//! Nothing that is public names a vendor. Every operation has ended when it returns, except in a [`Pipeline`]. A fast path
//! that the driver refuses gives way to a slower one, so an [`Error`] means that even a plain copy has failed.

mod context;
mod driver;
mod gdrcopy;
mod ipc;
pub mod kernels;
mod locate;
mod memory;
mod pipeline;
mod survey;
pub mod watch;

pub use ipc::{Export, Ticket};
pub use locate::Gpus;
pub use memory::{Direction, Memory, Reducer};
pub use pipeline::Pipeline;
pub use survey::{Survey, has_driver};

pub type Result<T = ()> = std::result::Result<T, Error>;

#[derive(Clone, Debug)]
pub enum Error {
    /// The driver's call, and its reason.
    Driver(String),
    /// What is wrong with a buffer, in words that follow its name.
    Layout(String),
}

impl std::fmt::Display for Error {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let (Self::Driver(text) | Self::Layout(text)) = self;
        f.write_str(text)
    }
}

/// What the user may choose.
#[derive(Clone)]
pub struct Options {
    pub shares_memory: bool,
    /// How many allocations of other processes stay mapped.
    pub kept_mappings: usize,
    /// GDRCopy's library, unless it is turned off. An empty name stands for the usual one.
    pub gdrcopy: Option<String>,
}
