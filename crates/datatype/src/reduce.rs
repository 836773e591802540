//! The predefined reduction operations, on packed elements.

use std::mem::MaybeUninit;
use std::num::Wrapping;
use std::ops::{Add, BitAnd, BitOr, BitXor, Mul, Sub};

use half::{bf16, f16};

use crate::arch::{LongDouble, Quad, keep_turns_apart, vectorised};
use crate::{Class, Named, Scalar};

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Operation {
    Max,
    Min,
    Sum,
    Prod,
    Land,
    Band,
    Lor,
    Bor,
    Lxor,
    Bxor,
    Minloc,
    Maxloc,
    /// Gives the right operand.
    Replace,
    /// Gives the left operand.
    NoOp,
}

impl Operation {
    /// Every operation, in the order of the discriminants.
    pub const ALL: &[Operation] = {
        use Operation::*;
        &[Max, Min, Sum, Prod, Land, Band, Lor, Bor, Lxor, Bxor, Minloc, Maxloc, Replace, NoOp]
    };

    /// Its name in C.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Max => "MPI_MAX",
            Self::Min => "MPI_MIN",
            Self::Sum => "MPI_SUM",
            Self::Prod => "MPI_PROD",
            Self::Land => "MPI_LAND",
            Self::Band => "MPI_BAND",
            Self::Lor => "MPI_LOR",
            Self::Bor => "MPI_BOR",
            Self::Lxor => "MPI_LXOR",
            Self::Bxor => "MPI_BXOR",
            Self::Minloc => "MPI_MINLOC",
            Self::Maxloc => "MPI_MAXLOC",
            Self::Replace => "MPI_REPLACE",
            Self::NoOp => "MPI_NO_OP",
        }
    }
}

/// Sets each element of `out` to `left op right`.
///
/// # Safety
/// Each pointer is valid for `bytes`, a whole number of packed elements, at any alignment. `out` is either
/// equal to an operand or apart from it.
pub type Kernel = unsafe fn(out: *mut u8, left: *const u8, right: *const u8, bytes: usize);

/// Evaluates `$kernel` with `$T` as the Rust type of a scalar, or gives `None` if the scalar is not listed.
macro_rules! with_type {
    ($scalar:expr, $T:ident => $kernel:expr; $($pattern:pat => $type:ty),*) => {{
        use Scalar::*;
        match $scalar {
            $($pattern => {
                type $T = $type;
                Some($kernel as Kernel)
            })*
            #[allow(unreachable_patterns)]
            _ => None,
        }
    }};
}

/// For operations to which an integer's sign makes no difference.
macro_rules! bits {
    ($scalar:expr, $T:ident => $kernel:expr) => {
        with_type!($scalar, $T => $kernel; I8 | U8 => u8, I16 | U16 => u16, I32 | U32 => u32, I64 | U64 => u64, I128 => u128)
    };
}

macro_rules! integers {
    ($scalar:expr, $T:ident => $kernel:expr) => {
        with_type!($scalar, $T => $kernel; I8 => i8, I16 => i16, I32 => i32, I64 => i64, I128 => i128,
            U8 => u8, U16 => u16, U32 => u32, U64 => u64)
    };
}

macro_rules! floats {
    ($scalar:expr, $T:ident => $kernel:expr) => {
        with_type!($scalar, $T => $kernel; F16 => Half, Bf16 => bf16, F32 => f32, F64 => f64, F128 => Quad,
            LongDouble => self::LongDouble)
    };
}

/// The kernel of an operation, if it is defined for the type. Beyond the standard, characters count as
/// integers, and Fortran's integers take logical operations.
#[inline(always)]
pub fn kernel(operation: Operation, named: Named) -> Option<Kernel> {
    const TYPES: usize = Named::ALL.len();
    static KERNELS: [[Option<Kernel>; TYPES]; Operation::ALL.len()] = {
        let (mut kernels, mut at) = ([[None; _]; _], 0);
        while at < TYPES * Operation::ALL.len() {
            kernels[at / TYPES][at % TYPES] =
                choose_kernel(Operation::ALL[at / TYPES], Named::ALL[at % TYPES]);
            at += 1;
        }
        kernels
    };
    KERNELS[operation as usize][named as usize]
}

const fn choose_kernel(operation: Operation, named: Named) -> Option<Kernel> {
    use Class::{Byte, Integer, Logical, Real};
    use Operation as Op;
    let scalar = named.scalar();
    match (operation, named.class()) {
        (Op::Sum, Integer) => bits!(scalar, T => apply::<Wrapping<T>, Sum>),
        (Op::Sum, Real | Class::Complex) => floats!(scalar, T => apply::<T, Sum>),
        (Op::Prod, Integer) => bits!(scalar, T => apply::<Wrapping<T>, Product>),
        (Op::Prod, Real) => floats!(scalar, T => apply::<T, Product>),
        (Op::Prod, Class::Complex) => floats!(scalar, T => apply::<Complex<T>, Product>),
        (Op::Max, Integer) => integers!(scalar, T => apply::<T, Greater>),
        (Op::Max, Real) => floats!(scalar, T => apply::<T, Greater>),
        (Op::Min, Integer) => integers!(scalar, T => apply::<T, Lesser>),
        (Op::Min, Real) => floats!(scalar, T => apply::<T, Lesser>),
        (Op::Band, Integer | Byte) => Some(apply::<u8, And>),
        (Op::Bor, Integer | Byte) => Some(apply::<u8, Or>),
        (Op::Bxor, Integer | Byte) => Some(apply::<u8, Xor>),
        (Op::Land, Integer | Logical) => bits!(scalar, T => apply::<T, Truth<And>>),
        (Op::Lor, Integer | Logical) => bits!(scalar, T => apply::<T, Truth<Or>>),
        (Op::Lxor, Integer | Logical) => bits!(scalar, T => apply::<T, Truth<Xor>>),
        (Op::Maxloc, Class::Pair(_, index)) => locating::<true>(scalar, index.scalar()),
        (Op::Minloc, Class::Pair(_, index)) => locating::<false>(scalar, index.scalar()),
        (Op::Replace, _) => Some(keep::<true>),
        (Op::NoOp, _) => Some(keep::<false>),
        _ => None,
    }
}

const fn locating<const MAX: bool>(value: Scalar, index: Scalar) -> Option<Kernel> {
    match index {
        Scalar::I32 => with_type!(value, T => apply::<Pair<T, i32>, Located<MAX>>;
            I16 => i16, I32 => i32, I64 => i64, F32 => f32, F64 => f64, LongDouble => self::LongDouble),
        _ => with_type!(value, T => apply::<Pair<T, T>, Located<MAX>>; F32 => f32, F64 => f64),
    }
}

unsafe fn keep<const RIGHT: bool>(out: *mut u8, left: *const u8, right: *const u8, bytes: usize) {
    let kept = if RIGHT { right } else { left };
    if kept != out && bytes > 0 {
        // SAFETY: the contract of `Kernel`.
        unsafe { tutti_sys::copy::copy(kept, out, bytes) }
    }
}

unsafe fn apply<T, F: Combine<T>>(out: *mut u8, left: *const u8, right: *const u8, bytes: usize) {
    // SAFETY: the contract of `Kernel`.
    unsafe {
        if bytes == size_of::<T>() {
            combine::<T, F>(out.cast(), left.cast(), right.cast(), 1);
        } else {
            apply_to_many::<T, F>(out.cast(), left.cast(), right.cast(), bytes / size_of::<T>());
        }
    }
}

vectorised! {
    /// Computes each batch before it stores any of it, which lets the compiler use vectors although `out` may
    /// be an operand.
    unsafe fn apply_to_many<T, F: Combine<T>>(out: *mut T, left: *const T, right: *const T, count: usize) {
        const BATCH: usize = 128;
        let mut done = 0;
        // SAFETY: the contract of `Kernel`; no step passes `count`, and `results` holds a batch.
        unsafe {
            macro_rules! batches_of {
                ($lanes:expr) => {
                    while $lanes > 0 && count - done >= $lanes {
                        let mut results = MaybeUninit::<[u8; BATCH]>::uninit();
                        combine::<T, F>(results.as_mut_ptr().cast(), left.add(done), right.add(done), $lanes);
                        let out = out.add(done).cast::<u8>();
                        out.copy_from_nonoverlapping(results.as_ptr().cast(), $lanes * size_of::<T>());
                        done += $lanes;
                        keep_turns_apart();
                    }
                };
            }
            if size_of::<T>().is_power_of_two() {
                batches_of!(BATCH / size_of::<T>());
                batches_of!(16 / size_of::<T>());
            }
            combine::<T, F>(out.add(done), left.add(done), right.add(done), count - done);
        }
    }
}

/// # Safety
/// There are `count` elements at each pointer.
#[inline(always)]
unsafe fn combine<T, F: Combine<T>>(out: *mut T, left: *const T, right: *const T, count: usize) {
    for i in 0..count {
        // SAFETY: the caller vouches for `count` elements at each pointer.
        unsafe {
            out.add(i)
                .write_unaligned(F::combine(left.add(i).read_unaligned(), right.add(i).read_unaligned()))
        }
    }
}

trait Combine<T> {
    fn combine(a: T, b: T) -> T;
}

macro_rules! operations {
    ($($name:ident where T: $bound:path, |$a:ident, $b:ident| $result:expr;)*) => {$(
        struct $name;

        impl<T: $bound> Combine<T> for $name {
            #[inline(always)]
            fn combine($a: T, $b: T) -> T {
                $result
            }
        }
    )*};
}

operations! {
    Sum where T: Add<Output = T>, |a, b| a + b;
    Product where T: Mul<Output = T>, |a, b| a * b;
    Greater where T: PartialOrd, |a, b| if a > b { a } else { b };
    Lesser where T: PartialOrd, |a, b| if a < b { a } else { b };
    And where T: BitAnd<Output = T>, |a, b| a & b;
    Or where T: BitOr<Output = T>, |a, b| a | b;
    Xor where T: BitXor<Output = T>, |a, b| a ^ b;
}

/// A bitwise operation on truth values: anything but 0 is true, and the result is 0 or 1.
struct Truth<F>(F);

impl<T: From<bool> + PartialEq, F: Combine<bool>> Combine<T> for Truth<F> {
    #[inline(always)]
    fn combine(a: T, b: T) -> T {
        F::combine(a != false.into(), b != false.into()).into()
    }
}

/// An `f16` that computes in software, which vectorises. Its own operators ask for the hardware on each use.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
#[repr(transparent)]
struct Half(f16);

macro_rules! half_operators {
    ($($operator:ident $method:ident),*) => {$(
        impl $operator for Half {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                Self(f16::from_f32_const(self.0.to_f32_const().$method(other.0.to_f32_const())))
            }
        }
    )*};
}

half_operators!(Add add, Sub sub, Mul mul);

#[repr(C)]
struct Complex<T>(T, T);

impl<T: Copy + Add<Output = T> + Sub<Output = T> + Mul<Output = T>> Mul for Complex<T> {
    type Output = Self;

    #[inline(always)]
    fn mul(self, other: Self) -> Self {
        Self(self.0 * other.0 - self.1 * other.1, self.0 * other.1 + self.1 * other.0)
    }
}

#[repr(C, packed)]
struct Pair<V, I>(V, I);

/// The greater value if `MAX`, or else the lesser, with its index. Equal values give the lesser index.
struct Located<const MAX: bool>;

impl<V: Copy + PartialOrd, I: Copy + PartialOrd, const MAX: bool> Combine<Pair<V, I>> for Located<MAX> {
    #[inline(always)]
    fn combine(Pair(u, i): Pair<V, I>, Pair(v, j): Pair<V, I>) -> Pair<V, I> {
        let left_wins = (if MAX { u > v } else { u < v }) | ((u == v) & (i < j));
        std::hint::select_unpredictable(left_wins, Pair(u, i), Pair(v, j))
    }
}
