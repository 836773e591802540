//! Reduction operations, and one of them tied to a datatype.

use crate::buffer::{Image, copy_bytes};
use crate::cache::cache;
use crate::datatype::{Committed, Datatype, Named};
use crate::handle::Kind;
use crate::lock::{self, Guarded};
use crate::table::Table;
use crate::{Arg, Error, Handle, Object, Result};
use std::cell::RefCell;
use std::rc::Rc;
use tutti_collective::Reduction;
use tutti_datatype::TypeMap;
use tutti_datatype::reduce::Operation;
use tutti_engine::buffer::Kernel;
use tutti_sys::arc::BiasedArc;
use tutti_transport::{Bytes, start_of};

static OPS: Guarded<RefCell<Table<Op>>> = guarded!(RefCell::new(Table::new(Kind::Op)));
cache!(CACHE: Op);

/// Takes `invec`, `inoutvec`, `len` and the datatype.
pub type UserFunction = Box<dyn Fn(*const u8, *mut u8, usize, Handle) + Send + Sync>;

#[derive(Clone)]
pub enum Op {
    Predefined(Operation),
    User { function: BiasedArc<UserFunction>, commutes: bool },
}

impl Op {
    pub const fn predefined(operation: Operation) -> Handle {
        Handle::predefined(Kind::Op, operation as u32)
    }

    /// It needs no lock.
    #[inline(always)]
    pub fn get(Arg { name, value }: Arg<Handle>) -> Result<Self> {
        match Operation::ALL.get(value.0.wrapping_sub(Handle::predefined(Kind::Op, 0).0) as usize) {
            Some(&operation) => Ok(Self::Predefined(operation)),
            None => Self::get_users(name, value),
        }
    }

    #[inline(never)]
    fn get_users(name: &'static str, value: Handle) -> Result<Self> {
        CACHE.get(Arg { name, value }, |op| OPS.borrow().get(op).cloned()).map(|op| Self::clone(&op))
    }

    pub fn exists(handle: Handle) -> bool {
        OPS.borrow().find(handle).is_some()
    }

    pub fn create(function: UserFunction, commutes: bool) -> Result<Handle> {
        OPS.borrow_mut().insert(Self::User { function: BiasedArc::new(function), commutes })
    }

    pub fn free(op: Arg<&mut Handle>) -> Result {
        if let Self::Predefined(operation) = Self::get(op.peek())? {
            return Err(error!(Op, "op is {}, which is predefined and cannot be freed", operation.name()));
        }
        CACHE.remove(*op.value);
        OPS.borrow_mut().remove(std::mem::replace(op.value, Handle::NULL));
        Ok(())
    }

    pub fn commutes(&self) -> bool {
        match *self {
            Self::Predefined(operation) => !matches!(operation, Operation::Replace | Operation::NoOp),
            Self::User { commutes, .. } => commutes,
        }
    }

    /// The operation on packed elements of a datatype, whose handle is `handle`.
    #[inline(always)]
    pub fn on(&self, datatype: &Committed, handle: Handle) -> Result<Reduction> {
        let (size, named) = (datatype.size(), datatype.uniform());
        match *self {
            Self::Predefined(operation @ (Operation::Replace | Operation::NoOp)) => {
                Err(error!(Op, "op is {}, which only one-sided calls may use", operation.name()))
            }
            Self::Predefined(operation) => match named.and_then(|named| Kernel::new(operation, named)) {
                Some(kernel) => Ok(Reduction::builtin(kernel, size)),
                None => Err(undefined(operation, named)),
            },
            Self::User { ref function, .. } => UserReduction::make(function, handle, size),
        }
    }
}

pub(crate) fn init() -> Result {
    Operation::ALL
        .iter()
        .try_for_each(|&operation| OPS.borrow_mut().insert(Op::Predefined(operation)).map(drop))
}

#[cold]
fn undefined(operation: Operation, named: Option<Named>) -> Error {
    let name = operation.name();
    match named {
        Some(named) => error!(Op, "op is {name}, which is not defined for {}", named.name()),
        None => error!(Op, "op is {name}, which needs a datatype that is made of one predefined type"),
    }
}

struct UserReduction {
    function: BiasedArc<UserFunction>,
    datatype: Guarded<Rc<Datatype>>,
    handle: Handle,
}

impl UserReduction {
    #[inline(never)]
    fn make(function: &BiasedArc<UserFunction>, handle: Handle, size: usize) -> Result<Reduction> {
        if Committed::plain(handle).is_some() {
            // Such a datatype cannot be freed, so nothing here needs the object lock.
            let function = function.clone();
            let combine = move |out: &Bytes, left: &Bytes, right: &Bytes| {
                let prepare = || copy_unless_same(out, right);
                call(
                    &function,
                    [start_of(left), start_of(out)],
                    out.len() / size,
                    (handle, size as isize),
                    prepare,
                );
                Ok(())
            };
            return Ok(Reduction::user(Box::new(combine), size));
        }
        let datatype =
            lock::hold(|| Datatype::get(Arg { name: "datatype", value: handle }).map(Guarded::new))?;
        let this = Self { function: function.clone(), datatype, handle };
        let combine = move |out: &Bytes, left: &Bytes, right: &Bytes| {
            // SAFETY: only an error comes out. The function itself runs without the lock.
            let _held = unsafe { lock::enter() };
            this.combine(this.datatype.map(), out, left, right).map_err(Error::into_engines)
        };
        Ok(Reduction::user(Box::new(combine), size))
    }

    fn combine(&self, map: &TypeMap, out: &Bytes, left: &Bytes, right: &Bytes) -> Result {
        let Some(count) = out.len().checked_div(map.size()).filter(|&count| count > 0) else { return Ok(()) };
        if map.plan().dense(count) == Some(0) {
            return self.call(start_of(left), start_of(out), count, || copy_unless_same(out, right));
        }
        // The function expects the gaps of its datatype.
        let unpacked = |packed| Image::new(count, map).inspect(|image| image.buffer.write(0, packed));
        let (input, result) = (unpacked(left)?, unpacked(right)?);
        self.call(input.base, result.base, count, || ())?;
        result.buffer.read(0, out);
        Ok(())
    }

    fn call(&self, input: *mut u8, result: *mut u8, count: usize, prepare: impl FnOnce()) -> Result {
        // The user may have freed the datatype while the operation was pending.
        let is_valid = Datatype::find(self.handle).is_some_and(|found| Rc::ptr_eq(&found, &self.datatype));
        let mut handle = if is_valid { self.handle } else { Rc::clone(&self.datatype).register()? };
        call(&self.function, [input, result], count, (handle, self.datatype.map().extent()), prepare);
        if !is_valid {
            Datatype::unregister(&mut handle);
        }
        Ok(())
    }
}

#[inline]
fn copy_unless_same(to: &Bytes, from: &Bytes) {
    if start_of(to) != start_of(from) {
        copy_bytes(to, from);
    }
}

/// Runs `prepare`, and then the function on `count` elements of a datatype with that extent, all without the object lock.
#[inline]
fn call(
    function: &UserFunction,
    [input, result]: [*mut u8; 2],
    count: usize,
    (datatype, extent): (Handle, isize),
    prepare: impl FnOnce(),
) {
    let work = || {
        prepare();
        for first in (0..count).step_by(i32::MAX as usize) {
            let (offset, len) = (first as isize * extent, (count - first).min(i32::MAX as usize));
            function(input.wrapping_offset(offset), result.wrapping_offset(offset), len, datatype);
        }
    };
    // SAFETY: it uses only the operands and the program's function.
    unsafe { lock::call_out_with_pointers(work) };
}
