//! Type maps and their constructors.

use std::fmt;
use std::ops::Range;
use std::rc::Rc;
use tutti_sys::arc::BiasedArc;

use crate::bounds::Bounds;
use crate::plan::{Joiner, Strided, Survey, append};
use crate::signature::Signature;
use crate::{Class, Named, Plan, counted};

/// Why a type map cannot be built.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Error {
    /// Its size or one of its bounds does not fit an `isize`.
    Overflow,
    /// The part of an array asked for does not lie within this dimension.
    OutsideArray { dimension: usize },
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Overflow => write!(f, "the new datatype's size or extent does not fit in 63 bits"),
            Self::OutsideArray { dimension } => {
                write!(f, "the part lies outside the array in dimension {dimension}")
            }
        }
    }
}

impl std::error::Error for Error {}

pub(crate) type Built = Result<Rc<TypeMap>, Error>;

/// Where a type's data lies, while it is being built. The functions give `None` on overflow.
#[derive(Clone)]
pub(crate) struct Layout {
    bounds: Bounds,
    data: Strided,
}

impl Layout {
    fn of_bytes(size: usize, alignment: usize) -> Self {
        Self { bounds: Bounds::of_bytes(size, alignment), data: Strided::run(0, size) }
    }

    /// `count` copies, the first at `offset` and each `stride` after the one before.
    #[inline(always)]
    pub fn repeated(self, offset: isize, count: usize, stride: isize) -> Option<Self> {
        let bounds = self.bounds.repeated(offset, count, stride)?;
        Some(Self { bounds, data: self.data.shifted(offset).repeated(count, stride) })
    }

    pub fn join(parts: impl IntoIterator<Item = Option<Self>>) -> Option<Self> {
        let parts = parts.into_iter();
        let mut joiner = Joiner::with_capacity(parts.size_hint().0);
        let mut bounds = Bounds::EMPTY;
        for part in parts {
            let part = part?;
            bounds = bounds.joined(part.bounds)?;
            joiner.push(&part.data, 0, 1, 0);
        }
        Some(Self { bounds, data: joiner.finish() })
    }

    pub fn resized(self, lb: isize, extent: isize) -> Option<Self> {
        Some(Self { bounds: self.bounds.resized(lb, extent)?, ..self })
    }
}

/// An immutable datatype. Strides and displacements are in extents of the old type, or in bytes for the
/// constructors that start with `h` and for [`TypeMap::structure`].
pub struct TypeMap {
    bounds: Bounds,
    pub(crate) signature: Signature,
    plan: BiasedArc<Plan>,
    /// Whether consecutive elements are one run, which is not empty.
    is_dense: bool,
    implies_blocks: bool,
}

impl TypeMap {
    /// `data` runs only if the bounds fit, and straight into the plan.
    #[inline(always)]
    fn new(
        bounds: Option<Bounds>,
        data: impl FnOnce() -> Strided,
        signature: impl FnOnce() -> Signature,
    ) -> Built {
        let bounds = bounds.and_then(Bounds::padded).ok_or(Error::Overflow)?;
        Ok(counted(
            #[inline(always)]
            move || {
                let signature = signature();
                let plan = BiasedArc::new_with(
                    #[inline(always)]
                    || Plan::new(data(), bounds.upper.at - bounds.lower.at, signature.grain()),
                );
                let is_dense = bounds.size > 0 && plan.dense(2).is_some();
                Self { bounds, signature, plan, is_dense, implies_blocks: false }
            },
        ))
    }

    fn of_layout(layout: Option<Layout>, signature: impl FnOnce() -> Signature) -> Built {
        let Layout { bounds, data } = layout.ok_or(Error::Overflow)?;
        Self::new(Some(bounds), || data, signature)
    }

    /// A type made only of copies of this one.
    pub(crate) fn derive(&self, layout: Option<Layout>) -> Built {
        Self::of_layout(layout, || self.signature.clone())
    }

    #[inline(always)]
    pub(crate) fn layout(&self) -> Layout {
        Layout { bounds: self.bounds, data: self.plan.element().clone() }
    }

    pub fn named(named: Named) -> Rc<Self> {
        let basic = |named: Named| Layout::of_bytes(named.size(), named.scalar().size());
        let layout = match named.class() {
            Class::Pair(value, index) => {
                let offset = value.size().next_multiple_of(index.size()) as isize;
                Layout::join([Some(basic(value)), basic(index).repeated(offset, 1, 0)])
            }
            _ => {
                let mut layout = basic(named);
                layout.bounds.lower.marked = named == Named::Lb;
                layout.bounds.upper.marked = named == Named::Ub;
                Some(layout)
            }
        };
        Self::of_layout(layout, || Signature::Uniform(named)).expect("predefined types are small")
    }

    pub fn contiguous(count: usize, old: &Self) -> Built {
        Self::hvector(1, count, 0, old)
    }

    pub fn vector(count: usize, length: usize, stride: isize, old: &Self) -> Built {
        let stride = if count > 1 { stride.checked_mul(old.extent()).ok_or(Error::Overflow)? } else { 0 };
        Self::hvector(count, length, stride, old)
    }

    pub fn hvector(count: usize, length: usize, stride: isize, old: &Self) -> Built {
        let bounds = old.bounds.repeated(0, length, old.extent()).ok_or(Error::Overflow)?;
        Self::new(
            bounds.repeated(0, count, stride),
            #[inline(always)]
            || old.plan.element().clone().repeated(length, old.extent()).repeated(count, stride),
            || old.signature.clone(),
        )
    }

    /// Blocks of any types, each a length, an offset in bytes and the type.
    #[inline(never)]
    fn join<'a>(blocks: impl Iterator<Item = Option<(usize, isize, &'a Self)>>) -> Option<Layout> {
        let (mut joiner, mut bounds) = (Joiner::with_capacity(blocks.size_hint().0), Bounds::EMPTY);
        for block in blocks {
            let (length, at, old) = block?;
            bounds = bounds.joined(old.bounds.repeated(at, length, old.extent())?)?;
            joiner.push(old.plan.element(), at, length, old.extent());
        }
        Some(Layout { bounds, data: joiner.finish() })
    }

    /// The bounds of the surveyed blocks of this type. Only the outermost elements decide them.
    #[inline(always)]
    fn bounds_of(&self, survey: &Survey) -> Option<Bounds> {
        let extent = self.extent();
        if survey.size == 0 {
            return Some(Bounds::EMPTY);
        }
        let size = match self.bounds.size == extent {
            true => survey.size as isize,
            false => (survey.size as isize / extent).checked_mul(self.bounds.size)?,
        };
        let outermost = Bounds { size: self.bounds.size.min(1), ..self.bounds };
        let distance = (survey.end - extent).checked_sub(survey.start)?;
        Some(Bounds { size, ..outermost.repeated(survey.start, 2, distance)? })
    }

    /// Blocks of elements, each a length and an offset in `unit`s.
    fn blocks(&self, blocks: impl Iterator<Item = (usize, isize)> + Clone, unit: isize) -> Built {
        let (element, extent) = (self.plan.element(), self.extent());
        let survey = Survey::of(blocks.clone(), extent.unsigned_abs(), unit);
        // Runs that overlap or go backwards are rare.
        if extent <= 0 || extent < self.bounds.size && element.is_run() || !survey.is_exact {
            return self
                .derive(Self::join(blocks.map(|(length, at)| Some((length, at.checked_mul(unit)?, self)))));
        }
        let bounds = self.bounds_of(&survey).ok_or(Error::Overflow)?;
        let is_dense = self.is_dense && survey.size > 0;
        let are_runs = is_dense || element.is_run() && survey.longest == extent as usize;
        let mut map = Self::new(
            Some(bounds),
            #[inline(always)]
            || {
                if bounds.size == 0 {
                    Strided::run(0, 0)
                } else if are_runs {
                    let survey =
                        if is_dense { survey } else { Survey::of(blocks.clone(), self.size(), unit) };
                    let runs = blocks.map(move |(length, at)| (length * self.size(), at * unit));
                    Strided::of_blocks(runs, &survey).shifted(self.true_lb())
                } else {
                    let blocks = blocks.map(move |(length, at)| (length, at * unit));
                    element.in_blocks(blocks, extent, &survey, bounds.true_upper.abs_diff(bounds.true_lower))
                }
            },
            || self.signature.clone(),
        )?;
        Rc::get_mut(&mut map).expect("it is new").implies_blocks =
            is_dense && survey.shortest > 0 && (survey.touching == 0 || survey.are_equal());
        Ok(map)
    }

    /// Each block is a length and a displacement.
    pub fn indexed(blocks: impl IntoIterator<Item = (usize, isize), IntoIter: Clone>, old: &Self) -> Built {
        old.blocks(blocks.into_iter(), old.extent())
    }

    pub fn hindexed(blocks: impl IntoIterator<Item = (usize, isize), IntoIter: Clone>, old: &Self) -> Built {
        old.blocks(blocks.into_iter(), 1)
    }

    pub fn indexed_block(
        length: usize,
        displacements: impl IntoIterator<Item = isize, IntoIter: Clone>,
        old: &Self,
    ) -> Built {
        old.equal_blocks(length, displacements.into_iter(), old.extent())
    }

    pub fn hindexed_block(
        length: usize,
        displacements: impl IntoIterator<Item = isize, IntoIter: Clone>,
        old: &Self,
    ) -> Built {
        old.equal_blocks(length, displacements.into_iter(), 1)
    }

    fn equal_blocks(&self, length: usize, places: impl Iterator<Item = isize> + Clone, unit: isize) -> Built {
        self.blocks(places.map(move |at| (length, at)), unit)
    }

    /// Whether it is an indexed type whose blocks [`Self::implied_blocks`] can tell, so that nobody need keep them.
    #[inline]
    pub fn implies_blocks(&self) -> bool {
        self.implies_blocks
    }

    /// The length and the offset in bytes of each of the `count` blocks of `old` that it was made of.
    pub fn implied_blocks(&self, count: usize, old: &Self) -> impl Iterator<Item = (usize, isize)> {
        let (runs, size, first) = (|| self.plan.runs(0, self.size()), old.size(), old.true_lb());
        // If some have merged, all are equal.
        let longest = if runs().count() == count { self.size() } else { self.size() / count };
        runs().flat_map(move |(offset, len)| {
            let block =
                move |at| (len.min(longest) / size, offset.wrapping_add_unsigned(at).wrapping_sub(first));
            (0..len).step_by(longest).map(block)
        })
    }

    /// The runs of a struct's members and their alignment, if each member is a run of bytes that fills its bounds.
    #[inline(always)]
    fn runs_of<'a>(
        members: impl Iterator<Item = (usize, isize, &'a Self)>,
        runs: &mut Vec<(isize, usize)>,
    ) -> Option<usize> {
        let (mut size, mut alignment) = (0usize, 1);
        for (length, at, old) in members {
            if !old.is_dense | old.bounds.lower.marked | old.bounds.upper.marked {
                return None;
            } else if length > 0 {
                let len = length.checked_mul(old.size())?;
                (size, alignment) = (size.checked_add(len)?, old.bounds.alignment.max(alignment));
                append(runs, at.checked_add(old.lb())?, len);
            }
        }
        (size > 0).then_some(alignment as usize)
    }

    /// Each member is a length, a displacement and a type.
    pub fn structure<'a>(
        members: impl IntoIterator<Item = (usize, isize, &'a Self), IntoIter: Clone>,
    ) -> Built {
        let members = members.into_iter();
        let signature =
            || Signature::join(members.clone().map(|(length, _, old)| (&old.signature, length, old.size())));
        let mut runs = Vec::with_capacity(members.size_hint().0);
        if let Some(alignment) = Self::runs_of(members.clone(), &mut runs)
            && let survey @ Survey { is_exact: true, .. } = Survey::of_slice(&runs)
        {
            let whole = Bounds::of_bytes(survey.end.abs_diff(survey.start), alignment);
            let whole = whole.repeated(survey.start, 1, 0).filter(|whole| whole.size > 0);
            let data = Strided::of_runs(runs.iter().copied(), &survey);
            drop(runs);
            return Self::new(
                whole.map(|whole| Bounds { size: survey.size as isize, ..whole }),
                || data,
                signature,
            );
        }
        Self::of_layout(Self::join(members.clone().map(Some)), signature)
    }

    pub fn resized(lb: isize, extent: isize, old: &Self) -> Built {
        old.derive(old.layout().resized(lb, extent))
    }

    /// The bytes of data in one element.
    #[inline]
    pub fn size(&self) -> usize {
        self.bounds.size as usize
    }

    #[inline]
    pub fn lb(&self) -> isize {
        self.bounds.lower.at
    }

    #[inline]
    pub fn ub(&self) -> isize {
        self.bounds.upper.at
    }

    #[inline]
    pub fn extent(&self) -> isize {
        self.ub() - self.lb()
    }

    #[inline]
    pub fn true_lb(&self) -> isize {
        self.bounds.true_lower
    }

    #[inline]
    pub fn true_extent(&self) -> isize {
        self.bounds.true_upper - self.bounds.true_lower
    }

    /// From an element's lowest byte to its highest.
    #[inline]
    pub fn true_bounds(&self) -> Range<isize> {
        self.true_lb()..self.true_lb() + self.true_extent()
    }

    /// From the lowest byte of `count` elements at `start` to the highest. There is at least one.
    #[inline]
    pub fn span(&self, start: i128, count: usize) -> Range<i128> {
        let (first, last) = (start + self.true_lb() as i128, self.extent() as i128 * (count as i128 - 1));
        first.saturating_add(last.min(0))
            ..first.saturating_add(last.max(0)).saturating_add(self.true_extent() as i128)
    }

    /// The one predefined type that this is made of. A pair type counts as one, and an empty struct as bytes.
    #[inline]
    pub fn uniform(&self) -> Option<Named> {
        match self.signature {
            Signature::Uniform(named) => Some(named),
            Signature::Mixed(_) => None,
        }
    }

    /// The basic elements in the first `bytes` of the packed stream (two for a pair), unless they end inside one.
    pub fn elements_in(&self, bytes: usize) -> Option<usize> {
        Some(self.signature.prefix(bytes, |measure| measure.bytes)?.elements)
    }

    /// The packed size of the first `elements` basic elements, unless it overflows.
    pub fn bytes_in(&self, elements: usize) -> Option<usize> {
        Some(self.signature.prefix(elements, |measure| measure.elements)?.bytes)
    }

    /// The basic types of endlessly repeated elements, each with how many of it follow one another.
    pub fn basics(&self) -> impl Iterator<Item = (Named, usize)> {
        let mut basics = self.signature.basics();
        std::iter::from_fn(move || (self.size() > 0).then(|| basics.next()))
    }

    #[inline]
    pub fn plan(&self) -> &BiasedArc<Plan> {
        &self.plan
    }
}
