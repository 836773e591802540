//! What communication needs of a datatype. A thread finds it without the object lock.

use super::Datatype;
use crate::cache::{Cached, cache};
use crate::{Arg, Handle, Object, Result, thread};
use std::ops::Range;
use tutti_datatype::{Class, Named, Plan};
use tutti_sys::arc::BiasedArc;

cache!(pub(super) CACHE: Planned);

/// The size of each predefined datatype, or 0 if it may have gaps.
const PLAIN_SIZES: [u8; Named::ALL.len()] = {
    let (mut sizes, mut at) = ([0; _], 0);
    while at < sizes.len() {
        if !matches!(Named::ALL[at].class(), Class::Pair(..)) {
            sizes[at] = Named::ALL[at].size() as u8;
        }
        at += 1;
    }
    sizes
};

pub enum Committed {
    /// A predefined datatype without gaps, and its size. Most calls have one, and its handle says all about it.
    Plain(Named, usize),
    Planned(Cached<Planned>),
}

pub struct Planned {
    pub plan: BiasedArc<Plan>,
    pub true_bounds: Range<isize>,
    uniform: Option<Named>,
}

impl Committed {
    /// Fails unless the datatype may be used in communication.
    #[inline(always)]
    pub fn get(datatype: Arg<Handle>) -> Result<Self> {
        match Self::plain(datatype.value) {
            Some((named, size)) => Ok(Self::Plain(named, size)),
            None => Ok(Self::Planned(Planned::get(datatype)?)),
        }
    }

    #[inline(always)]
    pub fn plain(datatype: Handle) -> Option<(Named, usize)> {
        let index = datatype.0.wrapping_sub(Datatype::predefined(Named::ALL[0]).0) as usize;
        let size = usize::from(*PLAIN_SIZES.get(index)?);
        (size > 0).then_some((Named::ALL[index], size))
    }

    #[inline(always)]
    pub fn size(&self) -> usize {
        match self {
            Self::Plain(_, size) => *size,
            Self::Planned(it) => it.plan.size(),
        }
    }

    #[inline(always)]
    pub fn extent(&self) -> isize {
        match self {
            Self::Plain(_, size) => *size as isize,
            Self::Planned(it) => it.plan.extent(),
        }
    }

    /// Whether so many elements have no gaps.
    #[inline(always)]
    pub fn is_dense(&self, count: usize) -> bool {
        match self {
            Self::Plain(..) => true,
            Self::Planned(it) => it.plan.dense(count).is_some(),
        }
    }

    /// The one predefined type that it is made of.
    #[inline(always)]
    pub fn uniform(&self) -> Option<Named> {
        match self {
            Self::Plain(named, _) => Some(*named),
            Self::Planned(it) => it.uniform,
        }
    }
}

impl Planned {
    #[inline(always)]
    pub fn get(datatype: Arg<Handle>) -> Result<Cached<Self>> {
        CACHE.get(datatype, Self::load)
    }

    fn load(datatype: Arg<Handle>) -> Result<Self> {
        let datatypes = Datatype::registry().borrow();
        let object = datatypes.get(datatype)?;
        object.ensure_committed(datatype.name)?;
        let map = object.map();
        // Every message with gaps counts its plan, and threads must not fight over one count.
        let plan =
            if thread::is_first() { map.plan().clone() } else { BiasedArc::new(Plan::clone(map.plan())) };
        Ok(Self { plan, true_bounds: map.true_bounds(), uniform: map.uniform() })
    }
}
