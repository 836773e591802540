//! The size and bounds of a type map. Every function gives `None` on overflow.

/// One end of a type map. Once a marker (`MPI_LB`, `MPI_UB` or a resize) sets it, only markers move it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Edge {
    pub at: isize,
    pub marked: bool,
}

impl Edge {
    fn moved(self, by: isize) -> Option<Self> {
        Some(Self { at: self.at.checked_add(by)?, ..self })
    }

    fn outermost(self, other: Self, pick: impl Fn(isize, isize) -> isize) -> Self {
        match (self.marked, other.marked) {
            (true, false) => self,
            (false, true) => other,
            _ => Self { at: pick(self.at, other.at), ..self },
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Bounds {
    pub size: isize,
    pub lower: Edge,
    pub upper: Edge,
    /// The first byte of data and the one past the last; both 0 if there is none.
    pub true_lower: isize,
    pub true_upper: isize,
    pub alignment: isize,
}

impl Bounds {
    pub const EMPTY: Self = Self::of_bytes(0, 1);

    pub const fn of_bytes(size: usize, alignment: usize) -> Self {
        let size = size as isize;
        Self {
            size,
            lower: Edge { at: 0, marked: false },
            upper: Edge { at: size, marked: false },
            true_lower: 0,
            true_upper: size,
            alignment: alignment as isize,
        }
    }

    fn is_empty(&self) -> bool {
        self.size == 0 && !self.lower.marked && !self.upper.marked
    }

    /// The bounds of `count` copies, the first at `offset` and each `stride` after the one before.
    #[inline(always)]
    pub fn repeated(self, offset: isize, count: usize, stride: isize) -> Option<Self> {
        if count == 0 || self.is_empty() {
            return Some(Self::EMPTY);
        }
        let count = isize::try_from(count).ok()?;
        let last = offset.checked_add((count - 1).checked_mul(stride)?)?;
        let (down, up) = (offset.min(last), offset.max(last));
        let (true_lower, true_upper) = match self.size {
            0 => (0, 0),
            _ => (self.true_lower.checked_add(down)?, self.true_upper.checked_add(up)?),
        };
        let (lower, upper) = (self.lower.moved(down)?, self.upper.moved(up)?);
        Some(Self { size: self.size.checked_mul(count)?, lower, upper, true_lower, true_upper, ..self })
    }

    #[inline(always)]
    pub fn joined(self, other: Self) -> Option<Self> {
        if self.is_empty() || other.is_empty() {
            return Some(if self.is_empty() { other } else { self });
        }
        let (true_lower, true_upper) = match (self.size, other.size) {
            (0, _) => (other.true_lower, other.true_upper),
            (_, 0) => (self.true_lower, self.true_upper),
            _ => (self.true_lower.min(other.true_lower), self.true_upper.max(other.true_upper)),
        };
        Some(Self {
            size: self.size.checked_add(other.size)?,
            lower: self.lower.outermost(other.lower, isize::min),
            upper: self.upper.outermost(other.upper, isize::max),
            true_lower,
            true_upper,
            alignment: self.alignment.max(other.alignment),
        })
    }

    pub fn resized(self, lb: isize, extent: isize) -> Option<Self> {
        let lower = Edge { at: lb, marked: true };
        Some(Self { lower, upper: lower.moved(extent)?, ..self })
    }

    /// Rounds the extent up to the alignment, unless a marker fixes it, and checks that both extents fit.
    #[inline(always)]
    pub fn padded(mut self) -> Option<Self> {
        if !self.upper.marked {
            self.upper =
                self.upper.moved(self.lower.at.wrapping_sub(self.upper.at) & (self.alignment - 1))?;
        }
        self.upper.at.checked_sub(self.lower.at)?;
        self.true_upper.checked_sub(self.true_lower)?;
        Some(self)
    }
}
