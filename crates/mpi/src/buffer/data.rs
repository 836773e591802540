//! The arguments that describe a buffer.

use super::Buffer;
use crate::datatype::Datatype;
use crate::{Address, Arg, Handle, Object, Result};
use std::rc::Rc;
use tutti_datatype::TypeMap;

/// The three arguments that describe a buffer, not yet checked: they may be insignificant on this rank.
#[derive(Clone, Copy)]
pub struct Data {
    pub address: Arg<Address>,
    pub count: Arg<i64>,
    pub datatype: Arg<Handle>,
}

#[inline(always)]
pub fn data(address: Arg<Address>, count: Arg<i64>, datatype: Arg<Handle>) -> Data {
    Data { address, count, datatype }
}

impl Data {
    #[inline(always)]
    pub fn is_in_place(&self) -> bool {
        self.address.value == Address::IN_PLACE
    }

    #[inline(always)]
    pub fn check(self) -> Result<Buffer> {
        let count = check_count(self.count)?;
        let datatypes = Datatype::registry().borrow();
        let datatype = datatypes.get(self.datatype)?;
        datatype.ensure_committed(self.datatype.name)?;
        Buffer::new(self.address, 0, count, datatype.map())
    }
}

/// The type map of a datatype that may be used in communication.
#[inline(always)]
pub fn committed_map(datatype: Arg<Handle>) -> Result<Rc<TypeMap>> {
    let object = Datatype::get(datatype)?;
    object.ensure_committed(datatype.name)?;
    Ok(object.map().clone())
}

#[inline(always)]
pub fn check_count(count: Arg<i64>) -> Result<usize> {
    usize::try_from(count.value).map_err(|_| negative_count(count.name, count.value))
}

#[cold]
fn negative_count(name: &str, value: i64) -> crate::Error {
    error!(Count, "{name} is {value}, but must not be negative")
}
