//! The one node of a plan, and the rules that keep it as flat as the type allows.

use tutti_sys::arc::BiasedArc;

use super::survey::Survey;
use super::table::copies::Copies;
use super::table::{FEW_RUNS, Table};
use crate::unlink;

/// The most runs that each piece of a list is spelt out in. In a long list, memory matters more.
#[inline(always)]
fn most_runs(pieces: usize) -> usize {
    const LONG_LIST: usize = 1 << 16;
    if pieces < LONG_LIST { FEW_RUNS } else { FEW_RUNS / 4 }
}

/// `count` repetitions of `body`, the first at `offset` and each `stride` after the one before.
#[derive(Clone)]
pub(crate) struct Strided {
    pub(super) offset: isize,
    pub(super) count: usize,
    pub(super) stride: isize,
    /// The bytes of data in the body.
    pub(super) unit: usize,
    pub(super) body: Body,
}

#[derive(Clone)]
pub(super) enum Body {
    Run,
    Table(BiasedArc<Table>),
    Nested(BiasedArc<Parts>),
}

/// Pieces that follow one another, each with its position in the packed body.
pub(super) struct Parts(pub Vec<(usize, Strided)>);

impl Drop for Parts {
    fn drop(&mut self) {
        if !self.0.iter().any(|(_, part)| matches!(part.body, Body::Nested(_))) {
            return;
        }
        unlink(self, BiasedArc::into_inner, |parts, orphans| {
            orphans.extend(parts.0.drain(..).filter_map(|(_, part)| match part.body {
                Body::Nested(inner) => Some(inner),
                _ => None,
            }));
        });
    }
}

impl Body {
    /// One repetition of the node with these fields, which starts at 0. They come apart so that the caller's node stays in
    /// registers.
    #[inline(never)]
    fn whole(count: usize, stride: isize, unit: usize, body: Self) -> Self {
        let node = Strided { offset: 0, count, stride, unit, body };
        if node.runs() > FEW_RUNS {
            return Self::Nested(BiasedArc::new(Parts(vec![(0, node)])));
        }
        let mut runs = Vec::with_capacity(node.runs());
        node.spell_out(0, &mut runs);
        Self::Table(BiasedArc::new(Table::of_slice(&runs)))
    }
}

impl Strided {
    #[inline]
    fn once(offset: isize, unit: usize, body: Body) -> Self {
        Self { offset, count: 1, stride: 0, unit, body }
    }

    #[inline]
    pub fn run(offset: isize, len: usize) -> Self {
        Self::once(offset, len, Body::Run)
    }

    /// The simplest form of some runs, of which none is empty and not all touch.
    #[inline(always)]
    pub fn of_runs(runs: impl Iterator<Item = (isize, usize)> + Clone, survey: &Survey) -> Self {
        let mut offsets = runs.clone().map(|(offset, _)| offset);
        let first = offsets.next().expect("there are runs");
        let stride = offsets.clone().next().map_or(0, |second| second.wrapping_sub(first));
        let follows = |last: isize, offset| (offset == last.wrapping_add(stride)).then_some(offset);
        match survey.are_equal() && offsets.try_fold(first, follows).is_some() {
            true => Self::run(first, survey.shortest).repeated(survey.count, stride),
            false => Self::of_table(
                first,
                #[inline(always)]
                || Table::new(runs, survey),
            ),
        }
    }

    #[inline(always)]
    fn of_table(offset: isize, table: impl FnOnce() -> Table) -> Self {
        let table = BiasedArc::new_with(table);
        Self::once(offset, table.size(), Body::Table(table))
    }

    /// Blocks of copies of this piece that are `extent` apart, each a number of copies and an offset. Some block has a gap
    /// inside. `survey` measures the blocks in extents, and `span` is the distance from the lowest byte to the highest.
    #[inline(always)]
    pub fn in_blocks(
        &self,
        blocks: impl Iterator<Item = (usize, isize)> + Clone,
        extent: isize,
        survey: &Survey,
        span: usize,
    ) -> Self {
        let (size, total) = (self.size(), survey.size / extent as usize);
        if survey.touching + 1 == survey.count {
            return self.clone().shifted(survey.start).repeated(total, extent);
        }
        let is_short = self.runs().saturating_mul(total) <= most_runs(survey.count) * survey.count;
        if !is_short || span.max(total * size) > i32::MAX as usize {
            // Among long blocks, a short one would only get a table to itself.
            return self.joined(blocks, extent, if is_short { usize::MAX } else { FEW_RUNS / 4 });
        }
        let first = blocks.clone().find(|&(length, _)| length > 0).map_or(0, |(_, at)| at);
        let blocks = blocks.map(move |(length, at)| (length, at.wrapping_sub(first)));
        let (table, width) = match &self.body {
            Body::Table(table) => (Some(&**table), table.width),
            _ => (None, Some(self.unit)),
        };
        let runs = (0..self.runs()).map(|index| match table {
            None => (self.step(index), self.unit),
            Some(table) if self.count == 1 => table.run(index),
            Some(table) => {
                let (offset, len) = table.run(index % table.len());
                (offset + self.step(index / table.len()), len)
            }
        });
        let copies = Copies { runs, width, size, extent, total, longest: survey.longest / extent as usize };
        Self::of_table(
            first.wrapping_add(self.offset),
            #[inline(always)]
            || copies.table(blocks),
        )
    }

    /// The same for any blocks. None with over `limit` runs is spelt out.
    #[inline(never)]
    fn joined(&self, blocks: impl Iterator<Item = (usize, isize)>, extent: isize, limit: usize) -> Self {
        // The blocks share one body, where each would make its own.
        let is_whole = self.count == 1 || self.step(self.count) == extent;
        let whole = if is_whole { self.clone() } else { self.clone().into_whole() };
        let mut joiner = Joiner::with_capacity(blocks.size_hint().0);
        for (length, at) in blocks {
            let piece = if length > 1 { &whole } else { self };
            match piece.runs().saturating_mul(length) > limit {
                true => joiner.push_apart(piece, at, length, extent),
                false => joiner.push(piece, at, length, extent),
            }
        }
        joiner.finish()
    }

    /// Blocks in bytes, of which some have data. Mostly they are written straight into their table.
    #[inline(always)]
    pub fn of_blocks(blocks: impl Iterator<Item = (usize, isize)> + Clone, survey: &Survey) -> Self {
        let runs = blocks.map(|(len, offset)| (offset, len));
        let mergeable = if survey.are_equal() { survey.count.div_ceil(2) } else { 1 };
        if survey.shortest > 0 && survey.touching < mergeable {
            return Self::of_runs(runs, survey);
        }
        let mut joiner = Joiner::with_capacity(survey.count - survey.touching);
        runs.for_each(|(offset, len)| joiner.push_run(offset, len));
        joiner.finish()
    }

    #[inline]
    pub fn size(&self) -> usize {
        self.count * self.unit
    }

    #[inline]
    pub fn is_run(&self) -> bool {
        self.count == 1 && matches!(self.body, Body::Run)
    }

    /// The offset of a repetition from the first one.
    #[inline]
    pub(super) fn step(&self, repetitions: usize) -> isize {
        self.stride.wrapping_mul(repetitions as isize)
    }

    #[inline]
    pub fn shifted(self, by: isize) -> Self {
        Self { offset: self.offset.wrapping_add(by), ..self }
    }

    /// The caller has checked that the new size fits.
    #[inline(always)]
    pub fn repeated(self, count: usize, stride: isize) -> Self {
        // Only the body is dropped, which lets the rest stay in registers.
        let discard = |Self { body, .. }| drop(body);
        if count == 0 || self.unit == 0 {
            discard(self);
            Self::run(0, 0)
        } else if count == 1 {
            self
        } else if self.is_run() && usize::try_from(stride) == Ok(self.unit) {
            Self { unit: count * self.unit, ..self }
        } else if self.count == 1 {
            Self { count, stride, ..self }
        } else if self.step(self.count) == stride {
            Self { count: count * self.count, ..self }
        } else {
            Self { count, stride, ..self.into_whole() }
        }
    }

    /// The same bytes, as one repetition.
    #[inline(always)]
    fn into_whole(self) -> Self {
        Self::once(self.offset, self.size(), Body::whole(self.count, self.stride, self.unit, self.body))
    }

    /// How many runs it has, or else the greatest number if it is nested.
    #[inline(always)]
    fn runs(&self) -> usize {
        match &self.body {
            Body::Run => self.count,
            Body::Table(table) => self.count * table.len(),
            Body::Nested(_) => usize::MAX,
        }
    }

    /// Appends its runs, moved by `offset`. It is not nested.
    #[inline(always)]
    fn spell_out(&self, offset: isize, runs: &mut Vec<(isize, usize)>) {
        for repetition in 0..self.count {
            let start = offset.wrapping_add(self.offset).wrapping_add(self.step(repetition));
            match &self.body {
                Body::Table(table) => {
                    for (offset, len) in (0..table.len()).map(|index| table.run(index)) {
                        append(runs, start.wrapping_add(offset), len);
                    }
                }
                _ => append(runs, start, self.unit),
            }
        }
    }
}

/// Adds a run, which merges with the last one if they touch.
#[inline(always)]
pub(crate) fn append(runs: &mut Vec<(isize, usize)>, offset: isize, len: usize) {
    match runs.last_mut() {
        Some((last, bytes)) if last.wrapping_add_unsigned(*bytes) == offset => *bytes += len,
        _ => runs.push((offset, len)),
    }
}

/// Concatenates pieces. Neighbours with few runs merge into one table.
pub(crate) struct Joiner {
    parts: Vec<(usize, Strided)>,
    size: usize,
    /// The runs that come after `parts`.
    runs: Vec<(isize, usize)>,
}

impl Joiner {
    pub fn with_capacity(pieces: usize) -> Self {
        Self { parts: Vec::new(), size: 0, runs: Vec::with_capacity(pieces) }
    }

    /// Adds `count` copies of a piece, the first moved by `offset` and each `stride` after the one before. The caller has
    /// checked that their size fits.
    #[inline(always)]
    pub fn push(&mut self, piece: &Strided, offset: isize, count: usize, stride: isize) {
        let limit = most_runs(self.runs.len() + self.parts.len());
        if count == 0 || piece.unit == 0 || piece.is_run() && stride == piece.unit as isize {
            self.push_run(offset.wrapping_add(piece.offset), count * piece.size());
        } else if piece.runs().saturating_mul(count) <= limit {
            for copy in 0..count as isize {
                piece.spell_out(offset.wrapping_add(stride.wrapping_mul(copy)), &mut self.runs);
            }
        } else {
            self.push_apart(piece, offset, count, stride);
        }
    }

    /// The same for copies that have data, and get a node of their own.
    #[inline(always)]
    fn push_apart(&mut self, piece: &Strided, offset: isize, count: usize, stride: isize) {
        self.close_runs();
        self.push_part(piece.clone().shifted(offset).repeated(count, stride));
    }

    #[inline(always)]
    fn push_run(&mut self, offset: isize, len: usize) {
        if len > 0 {
            append(&mut self.runs, offset, len);
        }
    }

    #[inline(always)]
    fn push_part(&mut self, part: Strided) {
        let start = self.size;
        self.size += part.size();
        self.parts.push((start, part));
    }

    #[inline(never)]
    fn take_runs(&mut self) -> Strided {
        let piece = Strided::of_runs(self.runs.iter().copied(), &Survey::of_slice(&self.runs));
        self.runs.clear();
        piece
    }

    #[inline(always)]
    fn close_runs(&mut self) {
        if !self.runs.is_empty() {
            let piece = self.take_runs();
            self.push_part(piece);
        }
    }

    pub fn finish(mut self) -> Strided {
        if self.parts.is_empty() && !self.runs.is_empty() {
            return self.take_runs();
        }
        self.close_runs();
        match self.parts.len() {
            0 | 1 => self.parts.pop().map_or(Strided::run(0, 0), |(_, only)| only),
            _ => Strided::once(0, self.size, Body::Nested(BiasedArc::new(Parts(self.parts)))),
        }
    }
}
