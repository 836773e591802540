//! The operating system and the processor as Tutti needs them. Knows no MPI.

pub mod access;
#[cfg(not(loom))]
pub mod arc;
pub mod arch;
pub mod caching;
pub mod caller;
pub mod copy;
pub mod cpus;
pub mod crash;
mod debug_info;
mod demangle;
pub mod exit;
mod extension;
pub mod family;
pub mod file;
pub mod float;
pub mod fork;
#[cfg(not(loom))]
pub mod futex;
#[cfg(loom)]
pub use sync::futex;
mod handlers;
pub mod hash;
pub mod host;
pub mod lock;
pub mod memory;
pub mod modules;
pub mod published;
pub mod python;
pub mod remote;
pub mod sample;
pub mod sanitizer;
mod scopes;
pub mod segment;
pub mod signals;
pub mod site;
pub mod socket;
pub mod spawn;
pub mod stdio;
pub mod striping;
mod symbols;
pub mod sync;
pub mod threads;
mod trace;
mod unwind_tables;
mod unwinder;
pub mod variables;
pub mod wait;
