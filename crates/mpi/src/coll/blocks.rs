//! A buffer that has a block for each rank, in the three ways that calls describe one.

use crate::arg::List;
use crate::buffer::{Buffer, Data, check_count, committed_map};
use crate::{Address, Arg, Error, Handle, Input, Result};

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

pub fn read_counts(counts: &dyn Input<i64>, len: usize) -> Result<List<usize>> {
    let check = |(index, count)| {
        usize::try_from(count)
            .map_err(|_| error!(Count, "{}[{index}] is {count}, but must not be negative", counts.name()))
    };
    counts.read(len)?.into_iter().enumerate().map(check).collect()
}

/// Buffers with gaps are let pass, since two datatypes can pick different bytes from one address.
#[inline]
pub fn ensure_apart(one: &Buffer, other: &Buffer, in_place: &str) -> Result {
    let overlap = one.aliases(other) && one.dense().is_some() && other.dense().is_some();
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
        let mut blocks = Blocks::with_capacity(len);
        match self.form {
            Form::Even { count, datatype } => {
                let (count, map) = (check_count(count)?, committed_map(datatype)?);
                let stride = (count as isize).wrapping_mul(map.extent());
                for index in 0..len {
                    blocks.push(Buffer::new(self.address, stride.wrapping_mul(index as isize), count, &map)?);
                }
            }
            Form::Varied { counts, displacements, datatype } => {
                let (counts, map) = (read_counts(counts, len)?, committed_map(datatype)?);
                // A null address must not pass because every displacement is large.
                Buffer::new(self.address, 0, usize::from(counts.iter().any(|&count| count > 0)), &map)?;
                for (count, displacement) in counts.into_iter().zip(displacements.read(len)?) {
                    blocks.push(Buffer::new(
                        self.address,
                        (displacement as isize).wrapping_mul(map.extent()),
                        count,
                        &map,
                    )?);
                }
            }
            Form::Typed { counts, offsets, datatypes } => {
                let (counts, offsets, name) =
                    (read_counts(counts, len)?, offsets.read(len)?, datatypes.name());
                for ((count, offset), value) in counts.into_iter().zip(offsets).zip(datatypes.read(len)?) {
                    // Programs leave the datatype of an empty block null.
                    blocks.push(match count {
                        0 => Buffer::EMPTY,
                        _ => Buffer::new(
                            self.address,
                            offset as isize,
                            count,
                            &*committed_map(Arg { name, value })?,
                        )?,
                    });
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
