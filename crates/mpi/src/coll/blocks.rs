//! A buffer that has a block for each rank, in the three ways that calls describe one.

use crate::arg::List;
use crate::buffer::{Buffer, Data, check_count};
use crate::datatype::Datatype;
use crate::{Address, Arg, Error, Handle, Input, Object, Result};
use std::rc::Rc;

pub type Blocks = Vec<Buffer>;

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
fn committed(datatype: Arg<Handle>) -> Result<Rc<Datatype>> {
    let object = Datatype::get(datatype)?;
    object.ensure_committed(datatype.name).map(|()| object)
}

#[inline(always)]
pub fn read_counts(counts: &dyn Input<i64>, len: usize) -> Result<List<usize>> {
    let read = counts.read(len)?;
    if let Some(index) = read.iter().position(|&count| count < 0) {
        return Err(error!(Count, "{}[{index}] is {}, but must not be negative", counts.name(), read[index]));
    }
    Ok(List::from_slice(bytemuck::cast_slice(&read)))
}

/// Buffers with gaps are let pass, since two datatypes can pick different bytes from one address.
#[inline]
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

    /// The first block, if all are alike.
    #[inline(always)]
    pub fn as_even(&self) -> Option<Data> {
        let Form::Even { count, datatype } = self.form else { return None };
        Some(Data { address: self.address, count, datatype })
    }

    #[inline(always)]
    pub fn check(self, len: usize) -> Result<Blocks> {
        self.blocks(
            len,
            #[inline(always)]
            |address, offset, count, datatype| {
                datatype.map_or(Ok(Buffer::EMPTY), |it| Buffer::new(address, offset, count, it.map()))
            },
        )
    }

    /// Has `make` turn each block's offset, count and datatype into a `T`. An empty block may have no datatype.
    #[inline(always)]
    pub fn blocks<T>(
        self,
        len: usize,
        make: impl Fn(Arg<Address>, isize, usize, Option<&Datatype>) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut blocks = Vec::with_capacity(len);
        match self.form {
            Form::Even { count, datatype } => {
                let (count, datatype) = (check_count(count)?, committed(datatype)?);
                let stride = (count as isize).wrapping_mul(datatype.map().extent());
                for index in 0..len {
                    blocks.push(make(
                        self.address,
                        stride.wrapping_mul(index as isize),
                        count,
                        Some(&datatype),
                    )?);
                }
            }
            Form::Varied { counts, displacements, datatype } => {
                let (counts, datatype) = (read_counts(counts, len)?, committed(datatype)?);
                // A null address must not pass because every displacement is large.
                Buffer::new(
                    self.address,
                    0,
                    usize::from(counts.iter().any(|&count| count > 0)),
                    datatype.map(),
                )?;
                for (&count, &displacement) in counts.iter().zip(&displacements.read(len)?) {
                    let offset = (displacement as isize).wrapping_mul(datatype.map().extent());
                    blocks.push(make(self.address, offset, count, Some(&datatype))?);
                }
            }
            Form::Typed { counts, offsets, datatypes } => {
                let (counts, offsets, name) =
                    (read_counts(counts, len)?, offsets.read(len)?, datatypes.name());
                for ((&count, &offset), &value) in counts.iter().zip(&offsets).zip(&datatypes.read(len)?) {
                    // Programs leave the datatype of an empty block null.
                    let datatype = (count > 0).then(|| committed(Arg { name, value })).transpose()?;
                    blocks.push(make(self.address, offset as isize, count, datatype.as_deref())?);
                }
            }
        }
        Ok(blocks)
    }

    /// This rank's own data: `data`, or in place the block `rank` of `blocks`.
    #[inline]
    pub fn own(data: Data, blocks: &[Buffer], rank: usize) -> Result<Buffer> {
        if data.is_in_place() {
            return Ok(blocks[rank].clone());
        }
        let own = data.check()?;
        ensure_apart(&own, &blocks[rank], data.address.name)?;
        Ok(own)
    }
}
