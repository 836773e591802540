//! The arguments of a reduction.

use crate::fold::Fold;
use crate::reduction::Reduction;
use crate::team::{RADIX, Ranks, Team};
use tutti_engine::Result;
use tutti_engine::buffer::Buffer;

/// Up to this length the hops cost more than the copies, and a tree is used.
pub(crate) const TREE_LIMIT: usize = 4 << 10;

/// A buffer that does not count on this rank is empty. In place, both are the same.
pub struct Operands {
    pub reduction: Reduction,
    pub input: Buffer,
    pub output: Buffer,
}

/// The same without gaps, on the host.
#[derive(Clone, Copy)]
pub(crate) struct Dense<'a> {
    pub reduction: &'a Reduction,
    pub input: &'a Buffer,
    pub output: &'a Buffer,
}

/// Who gets the share that a rank has reduced.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Destination {
    /// That rank, at the start of its output.
    Own,
    Root(usize),
    All,
}

impl Destination {
    /// Whether the other ranks' shares go into this rank's output.
    pub fn gets_all(self, rank: usize) -> bool {
        self == Self::All || self == Self::Root(rank)
    }
}

impl<'a> Dense<'a> {
    #[inline(always)]
    pub fn fold(self, readers: Ranks, operands: Ranks) -> Fold<'a> {
        Fold {
            reduction: self.reduction,
            readers,
            operands,
            own: self.input.bytes(),
            out: self.output.bytes(),
        }
    }

    #[inline(always)]
    pub fn is_short(self) -> bool {
        self.input.len() <= TREE_LIMIT
    }
}

impl Operands {
    #[inline(always)]
    fn as_dense(&self) -> Option<Dense<'_>> {
        let Self { reduction, input, output } = self;
        (input.dense().is_some() && output.dense().is_some()).then_some(Dense { reduction, input, output })
    }

    /// The operands as they are, if the team's tree has one level for them.
    #[inline(always)]
    pub(crate) fn for_one_fold(&self, team: &Team) -> Option<Dense<'_>> {
        let is_flat = team.size() <= RADIX && team.remote.is_none();
        self.as_dense().filter(|dense| dense.is_short() && is_flat)
    }

    /// Runs the team's `algorithm` on an input and an output without gaps, by way of copies if they have some.
    pub(crate) async fn packed(
        &self,
        team: &Team<'_>,
        algorithm: impl AsyncFnOnce(Dense) -> Result,
    ) -> Result {
        match self.reduction.kernel() {
            Some(_) => self.without_gaps(algorithm).await,
            None => team.unless_left(Box::pin(self.without_gaps(algorithm)).as_mut()).await,
        }
    }

    async fn without_gaps(&self, algorithm: impl AsyncFnOnce(Dense) -> Result) -> Result {
        if let Some(dense) = self.as_dense() {
            return algorithm(dense).await;
        }
        let (input, output) = (&self.input.to_scratch()?, &Buffer::scratch(self.output.len())?);
        algorithm(Dense { reduction: &self.reduction, input, output }).await?;
        self.output.copy_from(output, output.len());
        Ok(())
    }

    /// `output = input op output`, on this process alone.
    #[inline(always)]
    pub fn reduce_locally(self) -> Result {
        match self.as_dense() {
            Some(Dense { reduction, input, output }) => {
                reduction.combine(output.bytes(), input.bytes(), output.bytes())
            }
            None => Self::reduce_with_gaps(self.reduction, self.input, self.output),
        }
    }

    /// The operands come apart, so that the caller's stay in registers.
    #[inline(never)]
    fn reduce_with_gaps(reduction: Reduction, input: Buffer, output: Buffer) -> Result {
        if reduction
            .kernel()
            .is_some_and(|kernel| kernel.apply_on_device(&output, &[input.clone(), output.clone()]))
        {
            return Ok(());
        }
        let result = output.to_scratch()?;
        reduction.combine(result.bytes(), input.to_scratch()?.bytes(), result.bytes())?;
        output.copy_from(&result, output.len());
        Ok(())
    }
}
