//! The MPI standard in Rust types, a module a chapter.
//!
//! Everything here runs inside [`lock::enter`], which is why objects are `Rc` and `Cell`.

#[macro_use]
pub mod error;

pub mod arg;
pub mod handle;
pub mod lock;
pub mod status;

pub use arg::{Address, Arg, Input, Output};
pub use error::{Class, Error, Result};
pub use handle::{Handle, Object};
pub use status::Status;
