//! Packing into the user's own buffers, natively and as external32.

use crate::buffer::{Buffer, Data, Image, committed_map, of_type};
use crate::datatype::{Committed, Datatype, Named, or_undefined};
use crate::{Address, Arg, Result};
use std::ffi::CStr;
use tutti_datatype::external32::{self, Converter};
use tutti_transport::start_of;

/// The three arguments that describe a packed buffer and a place in it.
pub struct Packed<'a> {
    address: Arg<Address>,
    size: Arg<i64>,
    position: &'a mut i64,
}

#[inline]
pub fn packed(address: Arg<Address>, size: Arg<i64>, position: Arg<&mut i64>) -> Packed<'_> {
    Packed { address, size, position: position.value }
}

impl Packed<'_> {
    /// The next `len` bytes, which the position then passes.
    #[inline]
    fn take(self, len: usize) -> Result<Buffer> {
        let Self { address, size: Arg { name, value: size }, position } = self;
        ensure!(size >= 0, Arg, "{name} is {size}, but must not be negative");
        ensure!(
            (0..=size).contains(position),
            Arg,
            "position is {position}, but must be from 0 to {name}, {size}"
        );
        let left = (size - *position) as usize;
        ensure!(
            len <= left,
            Truncate,
            "the data takes {len} bytes, but {} has {left} left: {name} is {size} and position is {position}",
            address.name
        );
        if len == 0 {
            return Ok(Buffer::EMPTY);
        }
        let whole = of_type(address, 0, size as usize, &Committed::Plain(Named::Byte, 1))?;
        let bytes = whole.slice(*position as usize, len);
        // Whether they are written or read, MemorySanitizer would not see it.
        tutti_sys::sanitizer::define(address.value.pointer().addr() + *position as usize, len);
        *position += len as i64;
        Ok(bytes)
    }
}

pub fn pack(data: Data, to: Packed) -> Result {
    let data = data.check()?;
    to.take(data.len())?.copy_alone(&data, data.len());
    Ok(())
}

pub fn unpack(from: Packed, data: Data) -> Result {
    let data = data.check()?;
    data.copy_from(&from.take(data.len())?, data.len());
    Ok(())
}

pub fn pack_size(count: usize, datatype: &Datatype) -> i64 {
    or_undefined(count.checked_mul(datatype.map().size()))
}

fn ensure_external32(datarep: &CStr) -> Result {
    ensure!(
        datarep == c"external32",
        UnsupportedDatarep,
        "datarep is {datarep:?}, but must be \"external32\""
    );
    Ok(())
}

pub fn pack_external_size(datarep: &CStr, count: usize, datatype: &Datatype) -> Result<i64> {
    ensure_external32(datarep)?;
    Ok(or_undefined(count.checked_mul(external32::size(datatype.map()))))
}

/// Checks the arguments of a conversion. The converter works on the host, so what is on a GPU goes by way of a copy.
fn external(datarep: &CStr, data: Data, packed: Packed, packs: bool) -> Result {
    ensure_external32(datarep)?;
    let (native, map, count) = (data.check()?, committed_map(data.datatype)?, data.count.value as usize);
    let external = packed.take(count * external32::size(&map))?;
    let image = native.device().map(|_| Image::new(count, &map)).transpose()?;
    let base = image.as_ref().map_or(data.address.value.pointer(), |image| image.base);
    let on_host =
        if external.dense().is_some() { external.clone() } else { Buffer::scratch(external.len())? };
    let bytes = std::ptr::slice_from_raw_parts_mut(start_of(on_host.bytes()), on_host.len());
    if packs {
        image.iter().for_each(|image| image.buffer.copy_from(&native, native.len()));
        // SAFETY: both buffers are checked and lent to this call, and the bytes hold exactly the data's elements.
        unsafe { Converter::new(&map).pack(base, &mut *bytes) };
        external.copy_from(&on_host, on_host.len());
    } else {
        on_host.copy_from(&external, on_host.len());
        // SAFETY: as above.
        unsafe { Converter::new(&map).unpack(base, &*bytes) };
        image.iter().for_each(|image| native.copy_from(&image.buffer, native.len()));
    }
    Ok(())
}

pub fn pack_external(datarep: &CStr, data: Data, to: Packed) -> Result {
    external(datarep, data, to, true)
}

pub fn unpack_external(datarep: &CStr, from: Packed, data: Data) -> Result {
    external(datarep, data, from, false)
}
