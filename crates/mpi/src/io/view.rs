//! Views. A position counts the bytes that a view shows, and an offset those of the file.

use super::Direction;
use super::datarep::Datarep;
use crate::buffer::{Buffer, Scratch, pieces};
use crate::datatype::{Datatype, Named};
use crate::{Arg, Handle, Object, Result};
use std::ffi::{CStr, CString};
use std::ops::Range;
use std::rc::Rc;
use tutti_datatype::{StridedRun, TypeMap};
use tutti_transport::{Bytes, start_of};

/// Data that has gaps both in memory and in the file is copied through a buffer that stays in the first-level cache.
const STAGING_LEN: usize = 16 << 10;

pub struct View {
    disp: usize,
    etype: Rc<Datatype>,
    filetype: Rc<Datatype>,
    pub datarep: Datarep,
    /// The size of an etype in the file.
    unit: usize,
    /// The filetype as it lies in the file.
    tile: Rc<TypeMap>,
}

/// The standard's rule for the displacements in an etype and a filetype. The class is the one that programs expect.
fn check_order(name: &str, map: &TypeMap, is_writable: bool) -> Result {
    let first = map.true_lb();
    ensure!(first >= 0, Io, "{name} has data at the displacement {first}, which must not be negative");
    if Survey::of(map.plan().strided_runs(0, map.size())).ascends {
        return Ok(());
    }
    let (mut start, mut end) = (0, 0);
    for (offset, len) in map.plan().runs(0, map.size()) {
        ensure!(
            offset >= start,
            Io,
            "{name} has the displacement {offset} after {start}, but they must not decrease"
        );
        ensure!(
            offset >= end || !is_writable,
            Io,
            "{name} overlaps itself at the displacement {offset}, which only MPI_MODE_RDONLY allows"
        );
        (start, end) = (offset, offset + len as isize);
    }
    Ok(())
}

impl View {
    pub fn of_bytes() -> Result<Self> {
        let byte = Arg { name: "MPI_BYTE", value: Datatype::predefined(Named::Byte) };
        Self::new(0, byte, byte, c"native", true)
    }

    pub fn new(
        disp: i64,
        etype: Arg<Handle>,
        filetype: Arg<Handle>,
        datarep: &CStr,
        is_writable: bool,
    ) -> Result<Self> {
        ensure!(disp >= 0, Arg, "disp is {disp}, but must not be negative");
        let (etype, filetype, datarep) =
            (Datatype::get(etype)?, Datatype::get(filetype)?, Datarep::find(datarep)?);
        etype.ensure_committed("etype")?;
        filetype.ensure_committed("filetype")?;
        let (element, tile) = (datarep.layout(&etype)?, datarep.layout(&filetype)?);
        check_order("etype", &element, is_writable)?;
        check_order("filetype", &tile, is_writable)?;
        let (unit, size, extent) = (element.size(), tile.size(), tile.extent());
        ensure!(unit > 0, Type, "etype has no data");
        ensure!(
            size % unit == 0,
            Type,
            "filetype has {size} bytes, which is no whole number of etypes of {unit}"
        );
        ensure!(extent >= 0, Type, "filetype has the extent {extent}, which must not be negative");
        Ok(Self { disp: disp as usize, etype, filetype, datarep, unit, tile })
    }

    pub fn publish(&self) -> Result<(usize, Handle, Handle, CString)> {
        Ok((self.disp, self.etype.publish()?, self.filetype.publish()?, self.datarep.name().into()))
    }

    /// Whether the view shows nothing, as that of a rank with no share of an array does.
    pub fn is_empty(&self) -> bool {
        self.tile.size() == 0
    }

    /// The etypes in `len` bytes.
    #[inline]
    pub fn etypes(&self, len: usize) -> Result<i64> {
        let unit = self.unit;
        ensure!(
            len.is_multiple_of(unit),
            Type,
            "the data has {len} bytes, which is no whole number of etypes of {unit}"
        );
        Ok((len / unit) as i64)
    }

    /// The position of the etype at `offset`, if `len` bytes from there on lie within the largest possible file.
    #[inline]
    pub fn position(&self, offset: i64, len: usize) -> Result<usize> {
        ensure!(offset >= 0, Arg, "offset is {offset}, but must not be negative");
        let (tile, at) = (&self.tile, offset as i128 * self.unit as i128);
        let last = at + len.max(1) as i128 - 1;
        let reach = || {
            let tiles = i128::from(last as u64 / tile.size().max(1) as u64);
            self.disp as i128 + tiles * tile.extent() as i128 + (tile.true_lb() + tile.true_extent()) as i128
        };
        ensure!(
            last < i64::MAX.into() && reach() <= i64::MAX.into(),
            Arg,
            "the access at offset {offset} ends beyond the largest possible file"
        );
        Ok(at as usize)
    }

    pub fn byte_offset(&self, offset: i64) -> Result<i64> {
        Ok(self.offset(self.position(offset, 0)?) as i64)
    }

    /// The first etype that starts at or after the end of a file of `size` bytes.
    pub fn end_of_file(&self, size: usize) -> i64 {
        let tiles = size.checked_div(self.tile.extent() as usize).unwrap_or(0);
        let beyond = (tiles + 1).saturating_mul(self.tile.size()).min(isize::MAX as usize);
        self.first_from(size, 0..beyond).div_ceil(self.unit) as i64
    }

    /// Where the bytes at these positions lie in the file.
    pub fn strided_runs(&self, positions: Range<usize>) -> impl Iterator<Item = StridedRun> {
        let strided_runs = self.tile.plan().strided_runs(positions.start, positions.len());
        strided_runs.map(|strided_run| StridedRun {
            offset: strided_run.offset.wrapping_add_unsigned(self.disp),
            ..strided_run
        })
    }

    /// Like [`Self::offset`], if the view has no gaps.
    #[inline]
    pub fn gapless_offset(&self, position: usize) -> Option<usize> {
        Some((self.disp + position).wrapping_add_signed(self.tile.plan().dense(usize::MAX)?))
    }

    pub fn offset(&self, position: usize) -> usize {
        self.strided_runs(position..position + 1)
            .next()
            .map_or(self.disp, |strided_run| strided_run.offset as usize)
    }

    /// The first of `positions`, whose offsets ascend, that lies at or after `offset`; or else their end.
    pub fn first_from(&self, offset: usize, positions: Range<usize>) -> usize {
        let Range { mut start, mut end } = positions;
        while start < end {
            let middle = start.midpoint(end);
            if self.offset(middle) < offset { start = middle + 1 } else { end = middle }
        }
        start
    }

    pub fn survey(&self, positions: Range<usize>) -> Survey {
        Survey::of(self.strided_runs(positions))
    }
}

/// Where some positions of a view lie in the file.
#[derive(Clone, Copy)]
pub struct Survey {
    /// The offsets of the first byte and of the one past the last, if they ascend.
    pub start: usize,
    pub end: usize,
    pub len: usize,
    pub runs: usize,
    /// Runs may overlap in a read, and tiles may reach into each other. Then the runs are moved one by one.
    pub ascends: bool,
}

impl Survey {
    fn of(strided_runs: impl Iterator<Item = StridedRun>) -> Self {
        let mut survey = Self { start: usize::MAX, end: 0, len: 0, runs: 0, ascends: true };
        for strided_run in strided_runs {
            let offset = strided_run.offset as usize;
            survey.ascends &= offset >= survey.end
                && (strided_run.count == 1 || strided_run.stride >= strided_run.width as isize);
            survey.runs += strided_run.count - usize::from(survey.runs > 0 && offset == survey.end);
            survey.len += strided_run.size();
            (survey.start, survey.end) = (survey.start.min(offset), strided_run.end() as usize);
        }
        survey
    }
}

/// Memory, and the positions of a view that it goes to or comes from.
#[derive(Clone)]
pub struct Part<'a> {
    pub view: &'a View,
    pub direction: Direction,
    pub memory: &'a Buffer,
    /// The first is that of the memory's first byte.
    pub positions: Range<usize>,
}

impl Part<'_> {
    /// The positions that lie at these offsets, if they ascend.
    pub fn within(&self, offsets: Range<usize>) -> Range<usize> {
        let start = self.view.first_from(offsets.start, self.positions.clone());
        start..self.view.first_from(offsets.end, start..self.positions.end.min(start + offsets.len()))
    }

    /// Moves the data from `position` on to `bytes` for a write, and from them for a read.
    pub fn exchange(&self, position: usize, bytes: &Bytes) {
        match self.direction {
            Direction::Read => self.memory.write(position - self.positions.start, bytes),
            Direction::Write => self.memory.read(position - self.positions.start, bytes),
        }
    }

    /// Moves the data at `positions`, which ascend, to or from an image of the file from offset `start` on.
    pub fn exchange_with_image(&self, positions: Range<usize>, start: usize, image: &Bytes) -> Result {
        let Self { view, direction, .. } = *self;
        if positions.is_empty() {
            return Ok(());
        }
        assert!(
            view.offset(positions.start) >= start && view.offset(positions.end - 1) < start + image.len()
        );
        let (plan, base) = (view.tile.plan(), start_of(image).wrapping_sub(start).wrapping_add(view.disp));
        // SAFETY: the first and the last position lie in the image, and so all do.
        let copy = |at, packed: &Bytes| unsafe {
            match direction {
                Direction::Read => plan.pack(base, at, start_of(packed), packed.len()),
                Direction::Write => plan.unpack(base, at, start_of(packed), packed.len()),
            }
        };
        if self.memory.dense().is_some() {
            copy(
                positions.start,
                &self.memory.bytes()[positions.start - self.positions.start..][..positions.len()],
            );
            return Ok(());
        }
        let staging = Scratch::new(STAGING_LEN)?;
        for piece in pieces(positions.len(), STAGING_LEN) {
            let (at, staging) = (positions.start + piece.start, &staging[..piece.len()]);
            if direction == Direction::Write {
                self.exchange(at, staging);
            }
            copy(at, staging);
            if direction == Direction::Read {
                self.exchange(at, staging);
            }
        }
        Ok(())
    }
}
