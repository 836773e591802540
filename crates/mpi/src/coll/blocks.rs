//! A buffer that has a block for each rank, in the three ways that calls describe one.

use crate::buffer::{self, Buffer, Data, check_count, device};
use crate::datatype::Committed;
use crate::{Address, Arg, Error, Handle, Input, Result};
use tutti_collective::Blocks;

/// Not yet checked, since it may be insignificant on this rank.
#[derive(Clone, Copy)]
pub struct Layout<'a> {
    address: Arg<Address>,
    form: Form<'a>,
}

#[derive(Clone, Copy)]
enum Form<'a> {
    Even { count: Arg<i64>, datatype: Arg<Handle> },
    Varied { counts: &'a dyn Input<i64>, displacements: &'a dyn Input<i64>, datatype: Arg<Handle> },
    Typed { counts: &'a dyn Input<i64>, offsets: &'a dyn Input<i64>, datatypes: &'a dyn Input<Handle> },
}

/// Equal blocks, one after the other.
#[inline(always)]
pub fn even<'a>(address: Arg<Address>, count: Arg<i64>, datatype: Arg<Handle>) -> Layout<'a> {
    Layout { address, form: Form::Even { count, datatype } }
}

/// The `v` form: displacements count extents.
pub fn varied<'a>(
    address: Arg<Address>,
    counts: &'a dyn Input<i64>,
    displacements: &'a dyn Input<i64>,
    datatype: Arg<Handle>,
) -> Layout<'a> {
    Layout { address, form: Form::Varied { counts, displacements, datatype } }
}

/// The `w` form: offsets count bytes.
pub fn typed<'a>(
    address: Arg<Address>,
    counts: &'a dyn Input<i64>,
    offsets: &'a dyn Input<i64>,
    datatypes: &'a dyn Input<Handle>,
) -> Layout<'a> {
    Layout { address, form: Form::Typed { counts, offsets, datatypes } }
}

#[inline(always)]
pub fn count_at(counts: &dyn Input<i64>, index: usize) -> Result<usize> {
    #[cold]
    fn negative(name: &str, index: usize, count: i64) -> Error {
        error!(Count, "{name}[{index}] is {count}, but must not be negative")
    }
    let count = counts.item(index)?;
    usize::try_from(count).map_err(|_| negative(counts.name(), index, count))
}

/// Buffers with gaps are let pass, since two datatypes can pick different bytes from one address.
#[inline(always)]
pub fn ensure_apart(one: &Buffer, other: &Buffer, in_place: &str) -> Result {
    let overlap = one.aliases(other) && one.plan().is_none() && other.plan().is_none();
    if overlap { Err(aliased(in_place)) } else { Ok(()) }
}

#[cold]
pub fn aliased(in_place: &str) -> Error {
    error!(Buffer, "sendbuf and recvbuf are the same memory: pass MPI_IN_PLACE as {in_place}")
}

impl Layout<'_> {
    #[inline(always)]
    pub fn is_in_place(&self) -> bool {
        self.address.value == Address::IN_PLACE
    }

    /// Whether the call is one in which all ranks' blocks are equally long. It may be asked of an insignificant layout.
    #[inline(always)]
    pub fn is_even(&self) -> bool {
        matches!(self.form, Form::Even { .. })
    }

    #[inline(always)]
    pub fn check(self, len: usize) -> Result<Blocks> {
        if let Form::Even { count, datatype } = self.form {
            let count = check_count(count)?;
            let (element, all) = (Committed::get(datatype)?, count.saturating_mul(len));
            if element.is_dense(all) && device::alarm() == 0 {
                return Ok(Blocks::even(
                    buffer::of_type(self.address, 0, all, &element)?,
                    count * element.size(),
                    len,
                ));
            }
        }
        self.check_each(len).map(Blocks::Listed)
    }

    #[inline(never)]
    fn check_each(self, len: usize) -> Result<Vec<Buffer>> {
        self.blocks(
            len,
            #[inline(always)]
            |address, offset, count, datatype| match datatype {
                Some((_, element)) => buffer::of_type(address, offset, count, element),
                None => Ok(Buffer::EMPTY),
            },
        )
    }

    /// Has `make` turn each block's offset, count and datatype into a `T`. An empty block may have no datatype.
    #[inline(always)]
    pub fn blocks<T>(
        self,
        len: usize,
        make: impl Fn(Arg<Address>, isize, usize, Option<(Arg<Handle>, &Committed)>) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut blocks = Vec::with_capacity(len);
        match self.form {
            Form::Even { count, datatype } => {
                let count = check_count(count)?;
                let element = &Committed::get(datatype)?;
                let stride = (count as isize).wrapping_mul(element.extent());
                for index in 0..len {
                    blocks.push(make(
                        self.address,
                        stride.wrapping_mul(index as isize),
                        count,
                        Some((datatype, element)),
                    )?);
                }
            }
            Form::Varied { counts, displacements, datatype } => {
                counts.expect(len)?;
                let element = &Committed::get(datatype)?;
                displacements.expect(len)?;
                for index in 0..len {
                    let count = count_at(counts, index)?;
                    // A null address must not pass because every displacement is large.
                    if self.address.value.pointer().addr() < buffer::NULL_PAGE {
                        buffer::of_type(self.address, 0, count.min(1), element)?;
                    }
                    let offset = (displacements.item(index)? as isize).wrapping_mul(element.extent());
                    blocks.push(make(self.address, offset, count, Some((datatype, element)))?);
                }
            }
            Form::Typed { counts, offsets, datatypes } => {
                counts.expect(len)?;
                offsets.expect(len)?;
                datatypes.expect(len)?;
                let name = datatypes.name();
                for index in 0..len {
                    let (count, offset) = (count_at(counts, index)?, offsets.item(index)? as isize);
                    let datatype = Arg { name, value: datatypes.item(index)? };
                    blocks.push(match count {
                        // Programs leave the datatype of an empty block null.
                        0 => make(self.address, offset, 0, None)?,
                        _ => make(self.address, offset, count, Some((datatype, &Committed::get(datatype)?)))?,
                    });
                }
            }
        }
        Ok(blocks)
    }

    /// This rank's own data: `data`, or in place the block `rank` of `blocks`.
    #[inline(always)]
    pub fn own(data: Data, blocks: &Blocks, rank: usize) -> Result<Buffer> {
        if data.is_in_place() {
            return Ok(blocks.at(rank));
        }
        let own = data.check()?;
        ensure_apart(&own, &blocks.at(rank), data.address.name)?;
        Ok(own)
    }
}
