//! MPI's datatypes: type maps, the plans that copy them, reduction kernels and external32.

mod named;

pub use named::{Class, Named, Scalar};
