//! The MPI standard in Rust types, a module a chapter.
//!
//! Everything here runs inside [`lock::enter`], which is why objects are `Rc` and `Cell`.

#[macro_use]
pub mod error;

pub mod alloc_kinds;
pub mod arg;
pub mod attr;
pub mod buffer;
pub mod check;
pub mod coll;
pub mod comm;
pub mod datatype;
pub mod dynamic;
pub mod engine;
pub mod environment;
pub mod errhandler;
pub mod fortran_types;
pub mod group;
pub mod handle;
pub mod hold;
pub mod hook;
mod idle;
pub mod info;
pub mod io;
pub mod lock;
pub mod memory;
pub mod op;
pub mod p2p;
pub mod partitioned;
mod profile;
pub mod progress;
pub mod recycle;
pub mod report;
pub mod request;
pub mod rma;
pub mod session;
mod stall;
pub mod status;
pub mod tool;
pub mod topology;
pub mod user_errors;
pub mod world;

pub use arg::{Address, Arg, Input, Output};
pub use buffer::data;
pub use error::{Class, Error, Result};
pub use handle::{Handle, Object};
pub use status::Status;
