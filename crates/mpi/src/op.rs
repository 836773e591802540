//! Reduction operations, and one of them tied to a datatype.

use crate::buffer::{Image, copy_bytes};
use crate::datatype::{Datatype, Named};
use crate::handle::{Kind, Registry, registry};
use crate::{Arg, Error, Handle, Object, Result, lock};
use std::rc::Rc;
use tutti_datatype::reduce::{Kernel, Operation, kernel};
use tutti_gpu::{Memory, Reducer};
use tutti_transport::{Bytes, start_of};

static OPS: Registry<Op> = registry(Kind::Op);

/// Takes `invec`, `inoutvec`, `len` and the datatype.
pub type UserFunction = Rc<dyn Fn(*const u8, *mut u8, usize, Handle)>;

pub enum Op {
    Predefined(Operation),
    User { function: UserFunction, commutes: bool },
}

impl Object for Op {
    #[inline(always)]
    fn registry() -> &'static Registry<Self> {
        &OPS
    }
}

impl Op {
    pub const fn predefined(operation: Operation) -> Handle {
        Handle::predefined(Kind::Op, operation as u32)
    }

    pub fn create(function: UserFunction, commutes: bool) -> Result<Handle> {
        Rc::new(Self::User { function, commutes }).register()
    }

    pub fn free(op: Arg<&mut Handle>) -> Result {
        if let Self::Predefined(operation) = *Self::get(op.peek())? {
            return Err(error!(Op, "op is {}, which is predefined and cannot be freed", operation.name()));
        }
        Self::unregister(op.value);
        Ok(())
    }

    pub fn commutes(&self) -> bool {
        match *self {
            Self::Predefined(operation) => !matches!(operation, Operation::Replace | Operation::NoOp),
            Self::User { commutes, .. } => commutes,
        }
    }
}

pub(crate) fn init() -> Result {
    Operation::ALL.iter().try_for_each(|&operation| Rc::new(Op::Predefined(operation)).register().map(drop))
}

/// The kernel of a predefined operation for the one type that `datatype` is made of.
#[inline(always)]
fn kernel_for(operation: Operation, datatype: &Datatype) -> Result<Kernel> {
    let named = datatype.map().uniform();
    named.and_then(|named| kernel(operation, named)).ok_or_else(|| undefined(operation, named))
}

#[cold]
fn undefined(operation: Operation, named: Option<Named>) -> Error {
    let name = operation.name();
    match named {
        Some(named) => error!(Op, "op is {name}, which is not defined for {}", named.name()),
        None => error!(Op, "op is {name}, which needs a datatype that is made of one predefined type"),
    }
}

/// An operation on packed elements of one datatype.
pub struct Reduction {
    how: How,
    /// The packed size of an element. Operands are cut only between elements.
    unit: usize,
}

enum How {
    Kernel(Kernel, Operation, Option<Named>),
    User(Rc<UserReduction>),
}

struct UserReduction {
    function: UserFunction,
    datatype: Rc<Datatype>,
    handle: Handle,
}

impl Reduction {
    /// For operands of no bytes.
    pub const NOTHING: Self = Self { how: How::Kernel(|_, _, _, _| (), Operation::NoOp, None), unit: 1 };

    #[inline(always)]
    pub fn new(op: &Op, datatype: Arg<Handle>) -> Result<Self> {
        Self::on(op, Datatype::registry().borrow().get(datatype)?, datatype.value)
    }

    #[inline(always)]
    pub fn on(op: &Op, object: &Rc<Datatype>, handle: Handle) -> Result<Self> {
        let how = match op {
            Op::Predefined(operation @ (Operation::Replace | Operation::NoOp)) => {
                return Err(error!(Op, "op is {}, which only one-sided calls may use", operation.name()));
            }
            &Op::Predefined(operation) => {
                How::Kernel(kernel_for(operation, object)?, operation, object.map().uniform())
            }
            Op::User { function, .. } => How::User(Rc::new(UserReduction {
                function: function.clone(),
                datatype: object.clone(),
                handle,
            })),
        };
        Ok(Self { how, unit: object.map().size().max(1) })
    }

    #[cfg(test)]
    pub fn of_kernel(kernel: Kernel, unit: usize) -> Self {
        Self { how: How::Kernel(kernel, Operation::NoOp, None), unit }
    }

    #[inline]
    pub fn unit(&self) -> usize {
        self.unit
    }

    /// The operation as a function that runs no user code, if it is one: only that may read a ring in place.
    #[inline(always)]
    pub fn builtin(&self) -> Option<impl Fn(&Bytes, &Bytes, &Bytes) + Copy + use<>> {
        let How::Kernel(kernel, ..) = self.how else { return None };
        Some(move |out: &Bytes, left: &Bytes, right: &Bytes| {
            assert!(left.len() == out.len() && right.len() == out.len());
            // SAFETY: three slices of that length, which the callers make either the same or apart.
            unsafe { kernel(start_of(out), start_of(left), start_of(right), out.len()) }
        })
    }

    /// The operation as a kernel of the GPU that holds both operands, if it can be one.
    pub(crate) fn on_device(&self, one: &Memory, other: &Memory) -> Option<Reducer> {
        let How::Kernel(_, operation, named) = self.how else { return None };
        one.reducer(other, operation, named?)
    }

    /// `out = left op right`. `out` may be `right`, but not `left`.
    #[inline]
    pub fn combine(&self, out: &Bytes, left: &Bytes, right: &Bytes) -> Result {
        match &self.how {
            How::User(user) => return user.combine(out, left, right),
            How::Kernel(..) => self.builtin().into_iter().for_each(|apply| apply(out, left, right)),
        }
        Ok(())
    }
}

impl UserReduction {
    fn combine(&self, out: &Bytes, left: &Bytes, right: &Bytes) -> Result {
        let map = self.datatype.map();
        let Some(count) = out.len().checked_div(map.size()).filter(|&count| count > 0) else { return Ok(()) };
        if map.plan().dense(count) == Some(0) {
            if start_of(out) != start_of(right) {
                copy_bytes(out, right);
            }
            return self.call(start_of(left), start_of(out), count);
        }
        // The function expects the gaps of its datatype.
        let unpacked = |packed| Image::new(count, map).inspect(|image| image.buffer.write(0, packed));
        let (input, result) = (unpacked(left)?, unpacked(right)?);
        self.call(input.base, result.base, count)?;
        result.buffer.read(0, out);
        Ok(())
    }

    fn call(&self, input: *mut u8, result: *mut u8, count: usize) -> Result {
        // The user may have freed the datatype while the operation was pending.
        let is_valid = Datatype::find(self.handle).is_some_and(|found| Rc::ptr_eq(&found, &self.datatype));
        let mut handle = if is_valid { self.handle } else { self.datatype.clone().register()? };
        let (function, extent) = (&*self.function, self.datatype.map().extent());
        for first in (0..count).step_by(i32::MAX as usize) {
            let (offset, len) = (first as isize * extent, (count - first).min(i32::MAX as usize));
            lock::unlocked(|| {
                function(input.wrapping_offset(offset), result.wrapping_offset(offset), len, handle)
            });
        }
        if !is_valid {
            Datatype::unregister(&mut handle);
        }
        Ok(())
    }
}
