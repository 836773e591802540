//! Array sections with gaps, which `mpi_f08` takes as buffers.

use super::Datatype;
use super::recipe::{Combiner, register};
use crate::buffer::Buffer;
use crate::{Address, Arg, Handle, Object, Result, request};
use tutti_datatype::{Named, Section, TypeMap};

/// A datatype of which one item is `count` items of `datatype` in the section.
///
/// There is none if they are no data, or are wrong in a way that the call itself reports.
pub fn of_section(section: Arg<Section>, count: i64, datatype: Handle) -> Result<Option<Handle>> {
    let old = Datatype::find(datatype).filter(|old| old.committed.get() && old.map.size() > 0);
    let (Some(old), 1..) = (old, count) else { return Ok(None) };
    ensure!(
        section.value.holds(count as usize, &old.map),
        Buffer,
        "{} is an array section of {} bytes, which does not hold {count} items of {}",
        section.name,
        section.value.bytes(),
        old.named().map_or("the datatype", Named::name)
    );
    let map = section.value.select(count as usize, &old.map);
    let handle = register(map, Combiner::Dup, false, &[old], |recipe| recipe)?;
    Datatype::commit(Arg { name: section.name, value: handle })?;
    Ok(Some(handle))
}

/// A section without its gaps, for a call that cannot be given a datatype that has them.
#[derive(Clone)]
pub struct SectionCopy {
    section: Buffer,
    copy: Buffer,
    is_written: bool,
}

impl SectionCopy {
    pub fn new(first: Arg<Address>, section: Section, is_written: bool) -> Result<Self> {
        let map = section.select(section.bytes(), &TypeMap::named(Named::Byte));
        let section = Buffer::new(first, 0, 1, &*map.map_err(|cause| error!(Buffer, "{cause}"))?)?;
        Ok(Self { copy: section.to_scratch()?, section, is_written })
    }

    pub fn start(&self) -> *mut u8 {
        self.copy.dense().expect("a copy has no gaps")
    }

    pub fn write_back(&self) {
        if self.is_written {
            self.section.copy_from(&self.copy, self.copy.len());
        }
    }

    /// Keeps the copy for as long as the request lives, and in step with the section.
    pub fn follow(self, request: Handle) {
        let Self { section, copy, .. } = self.clone();
        request::surround(request, move || copy.copy_from(&section, copy.len()), move || self.write_back());
    }
}
