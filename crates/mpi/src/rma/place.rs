//! The target's buffer of an operation.

use super::cannot_locate;
use super::{Mapped, Target};
use crate::arg::PROC_NULL;
use crate::buffer::{Buffer, Data};
use crate::observer::{self, Measurement};
use crate::{Arg, Error, Handle, Result};
use std::ops::Range;
use tutti_datatype::{Plan, TypeMap};
use tutti_sys::arc::BiasedArc;

/// The arguments that describe the target's buffer, not yet checked.
#[derive(Clone, Copy)]
pub struct At {
    pub rank: i32,
    pub disp: i64,
    pub count: Arg<i64>,
    pub datatype: Arg<Handle>,
}

#[inline(always)]
pub fn at(rank: i32, disp: i64, count: Arg<i64>, datatype: Arg<Handle>) -> At {
    At { rank, disp, count, datatype }
}

impl At {
    /// Checks one of the origin's buffers. An operation on `MPI_PROC_NULL` touches none, so any address will do.
    #[inline(always)]
    pub(super) fn check(&self, mut data: Data) -> Result<Buffer> {
        if self.rank == PROC_NULL {
            data.count.value = data.count.value.min(0);
        }
        data.check()
    }
}

/// The target's buffer, which lies in its window.
pub(super) struct Place<'a> {
    pub target: &'a Target,
    pub offset: isize,
    pub len: usize,
    /// The bytes of the window from its lowest to its highest.
    pub span: Range<usize>,
    /// `None` if there are no gaps.
    pub plan: Option<BiasedArc<Plan>>,
}

impl<'a> Place<'a> {
    #[inline(always)]
    pub fn note_traffic(&self, sent: usize, fetched: usize) {
        let target = self.target;
        observer::measure(move || Measurement::OneSided { target: target.process, sent, fetched });
    }

    /// `len` bytes without gaps, from `first` bytes after the displacement on. `None` if one would lie outside the window.
    #[inline(always)]
    pub fn dense(target: &'a Target, disp: i64, first: isize, len: usize) -> Option<Self> {
        if len == 0 {
            return Some(Self { target, offset: 0, len, span: 0..0, plan: None });
        }
        let offset = (disp.checked_mul(target.unit)? as isize).checked_add(first)?;
        let end = usize::try_from(offset).ok()?.checked_add(len)?;
        (end <= target.size).then_some(Self { target, offset, len, span: offset as usize..end, plan: None })
    }

    /// The same for any datatype.
    #[inline(always)]
    pub fn within(target: &'a Target, disp: i64, count: usize, map: &TypeMap) -> Option<Self> {
        let len = count.checked_mul(map.size())?;
        if let Some(first) = map.plan().dense(count).or((len == 0).then_some(0)) {
            return Self::dense(target, disp, first, len);
        }
        let start = disp.checked_mul(target.unit)? as isize;
        let Range { start: first, end } = map.span(start as i128, count);
        (first >= 0 && end <= target.size as i128 && isize::try_from(len).is_ok()).then(|| Self {
            target,
            offset: start,
            len,
            span: first as usize..end as usize,
            plan: Some(map.plan().clone()),
        })
    }

    #[inline(always)]
    pub fn memory(self, mapped: Mapped) -> Buffer {
        // SAFETY: the place lies in the window, which cannot be freed during an epoch.
        unsafe { Buffer::from_plan(mapped.base.wrapping_offset(self.offset), self.len, self.plan) }
            .located(0..self.len)
            .unwrap_or_else(cannot_locate)
    }
}

#[cold]
pub(super) fn outside(target: &Target, disp: i64, count: usize, map: &TypeMap) -> Error {
    let Target { rank, size, unit, .. } = *target;
    let Range { start: first, end } = map.span(i128::from(disp) * i128::from(unit), count);
    match disp {
        ..0 => error!(Disp, "target_disp is {disp}, but must not be negative"),
        _ => error!(
            RmaRange,
            "target_disp is {disp}, in units of {unit} bytes, so the target buffer covers the bytes {first} to {}, \
             but the window of rank {rank} has {size} bytes",
            end - 1
        ),
    }
}
