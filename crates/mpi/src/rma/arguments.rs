//! Checks of arguments: the datatypes and operations of an accumulating call, and the memory of a window.

use super::update::Update;
use crate::buffer::{Buffer, Data};
use crate::datatype::{Committed, Datatype};
use crate::op::Op;
use crate::{Address, Arg, Handle, Object, Result};
use tutti_datatype::Named;

/// The one predefined type that a datatype is made of.
#[inline(always)]
fn element_of(datatype: Arg<Handle>) -> Result<Named> {
    if let Some((named, _)) = Committed::plain(datatype.value) {
        return Ok(named);
    }
    let named = Datatype::registry().borrow().get(datatype)?.map().uniform();
    named.ok_or_else(|| error!(Type, "{} mixes predefined types, but must be made of one", datatype.name))
}

/// Two names for one kind of number, such as `MPI_INT` and `MPI_INT32_T`, count as the same.
#[inline(always)]
pub(super) fn check_made_of(buffer: Buffer, data: Data, expected: Named) -> Result<Buffer> {
    let named = element_of(data.datatype)?;
    ensure!(
        named == expected
            || (named.scalar(), named.class()) == (expected.scalar(), expected.class())
            || buffer.is_empty(),
        Type,
        "{} is made of {}, but target_datatype of {}",
        data.datatype.name,
        named.name(),
        expected.name()
    );
    Ok(buffer)
}

#[inline(always)]
pub(super) fn predefined(datatype: Arg<Handle>) -> Result<Named> {
    let is_predefined = Committed::plain(datatype.value).is_some()
        || Datatype::registry().borrow().get(datatype)?.is_predefined();
    ensure!(is_predefined, Type, "datatype is derived, but must be predefined");
    element_of(datatype)
}

#[inline(always)]
pub(super) fn update_for(op: &Op, datatype: Arg<Handle>, count: i64) -> Result<Update> {
    let &Op::Predefined(operation) = op else {
        return Err(error!(
            Op,
            "op was made by MPI_Op_create, but one-sided calls take only predefined operations"
        ));
    };
    let named = element_of(datatype)?;
    // Nothing is combined in an empty access, which bindings make with their default operation and MPI_BYTE.
    let is_empty = || count == 0 || Datatype::get(datatype).is_ok_and(|datatype| datatype.map().size() == 0);
    match Update::combining(operation, named) {
        Some(update) => Ok(update),
        None if is_empty() => Ok(Update::PUT),
        None => Err(error!(Op, "op is {}, which is not defined for {}", operation.name(), named.name())),
    }
}

pub(super) fn check_size(size: i64) -> Result<usize> {
    usize::try_from(size).map_err(|_| error!(Size, "size is {size}, but must not be negative"))
}

/// The length of the user's memory for a window.
pub(super) fn check_memory(base: Arg<Address>, size: i64) -> Result<usize> {
    let (start, len) = (base.value.pointer(), check_size(size)?);
    ensure!(len == 0 || !start.is_null(), Base, "base is a null pointer, but size is {size}");
    let fits = len == 0 || start.addr().checked_add(len).is_some_and(|end| isize::try_from(end).is_ok());
    ensure!(fits, Base, "base is {start:p}, where no {size} bytes can lie");
    Ok(len)
}
