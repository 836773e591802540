//! What differs between processors: vector instruction sets, and the floating-point formats that Rust lacks.

use std::arch::asm;
use std::cmp::Ordering;
use std::ops::{Add, Mul, Sub};

/// Compiles a function for each vector instruction set, and picks one at run time.
macro_rules! vectorised {
    ($($function:tt)*) => {
        #[multiversion::multiversion(targets("x86_64+avx512f+avx512bw+avx512dq+avx512vl", "x86_64+avx2"))]
        $($function)*
    };
}
pub(crate) use vectorised;

/// Keeps the compiler from vectorising across the turns of a loop, which would take slow gathers and scatters.
#[inline(always)]
pub(crate) fn keep_turns_apart() {
    std::sync::atomic::compiler_fence(std::sync::atomic::Ordering::SeqCst);
}

/// The bits of an IEEE binary128 number.
#[derive(Clone, Copy, Debug)]
#[repr(transparent)]
pub(crate) struct Quad(pub u128);

impl Quad {
    const SIGN: u128 = 1 << 127;
    const INFINITY: u128 = 0x7fff << 112;

    /// An integer that sorts as the number does, unless it is a NaN.
    fn rank(self) -> Option<i128> {
        let magnitude = self.0 & !Self::SIGN;
        let sign = if self.0 & Self::SIGN == 0 { 1 } else { -1 };
        (magnitude <= Self::INFINITY).then_some(sign * magnitude as i128)
    }
}

/// Implements an operator by the compiler's run-time routine, which takes its numbers in vector registers.
macro_rules! quad_operator {
    ($operator:ident, $method:ident, $routine:ident) => {
        impl $operator for Quad {
            type Output = Self;

            fn $method(self, other: Self) -> Self {
                #[cfg(target_arch = "aarch64")]
                use std::arch::aarch64::uint8x16_t as Register;
                #[cfg(target_arch = "x86_64")]
                use std::arch::x86_64::__m128i as Register;
                unsafe extern "C" {
                    fn $routine();
                }
                // SAFETY: the call follows the C convention for `_Float128 (_Float128, _Float128)`, and any 16
                // bytes are both a `Register` and a `Quad`.
                unsafe {
                    let [mut a, b] = std::mem::transmute::<[Self; 2], [Register; 2]>([self, other]);
                    let routine = $routine as unsafe extern "C" fn();
                    #[cfg(target_arch = "x86_64")]
                    asm!("call {}", in(reg) routine, inout("xmm0") a, in("xmm1") b, clobber_abi("C"));
                    #[cfg(target_arch = "aarch64")]
                    asm!("blr {}", in(reg) routine, inout("v0") a, in("v1") b, clobber_abi("C"));
                    std::mem::transmute::<Register, Self>(a)
                }
            }
        }
    };
}

quad_operator!(Add, add, __addtf3);
quad_operator!(Sub, sub, __subtf3);
quad_operator!(Mul, mul, __multf3);

impl PartialEq for Quad {
    fn eq(&self, other: &Self) -> bool {
        self.partial_cmp(other) == Some(Ordering::Equal)
    }
}

impl PartialOrd for Quad {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.rank()?.cmp(&other.rank()?))
    }
}

#[cfg(target_arch = "aarch64")]
pub(crate) use Quad as LongDouble;
#[cfg(target_arch = "x86_64")]
pub(crate) use x87::LongDouble;

#[cfg(target_arch = "x86_64")]
mod x87 {
    use super::*;

    /// The 80 bits of an x87 number, and 48 of padding. Its exponent is that of a [`Quad`], and its
    /// significand has an explicit leading bit and 49 bits less.
    #[derive(Clone, Copy, Debug)]
    #[repr(transparent)]
    pub(crate) struct LongDouble(pub u128);

    const LEADING_BIT: u128 = 1 << 63;
    const EXTRA_BITS: u32 = 49;

    macro_rules! x87_operator {
        ($operator:ident, $method:ident, $instruction:literal) => {
            impl $operator for LongDouble {
                type Output = Self;

                #[inline]
                fn $method(self, other: Self) -> Self {
                    let mut result = Self(0);
                    // SAFETY: reads and writes 10 bytes of three locals, and leaves the x87 stack empty.
                    unsafe {
                        asm!(
                            "fld tbyte ptr [{}]", "fld tbyte ptr [{}]", $instruction, "fstp tbyte ptr [{}]",
                            in(reg) &self, in(reg) &other, in(reg) &mut result,
                            out("st(0)") _, out("st(1)") _, out("st(2)") _, out("st(3)") _,
                            out("st(4)") _, out("st(5)") _, out("st(6)") _, out("st(7)") _,
                            options(nostack),
                        );
                    }
                    result
                }
            }
        };
    }

    x87_operator!(Add, add, "faddp st(1), st");
    x87_operator!(Sub, sub, "fsubp st(1), st");
    x87_operator!(Mul, mul, "fmulp st(1), st");

    impl From<LongDouble> for Quad {
        #[inline]
        fn from(LongDouble(bits): LongDouble) -> Self {
            Self((bits >> 64 << 112) | ((bits & (LEADING_BIT - 1)) << EXTRA_BITS))
        }
    }

    impl From<Quad> for LongDouble {
        /// Rounds to the nearest, and ties to even. A carry runs on into the exponent, as it should.
        fn from(quad: Quad) -> Self {
            let magnitude = quad.0 & !Quad::SIGN;
            let kept = magnitude >> EXTRA_BITS;
            let rounded = match quad.rank() {
                Some(_) => (magnitude + (1 << (EXTRA_BITS - 1)) - 1 + (kept & 1)) >> EXTRA_BITS,
                None => kept | (LEADING_BIT >> 1),
            };
            let exponent = rounded >> 63;
            let leading = if exponent == 0 { 0 } else { LEADING_BIT };
            Self((quad.0 >> 127 << 79) | (exponent << 64) | leading | (rounded & (LEADING_BIT - 1)))
        }
    }

    impl PartialEq for LongDouble {
        fn eq(&self, other: &Self) -> bool {
            Quad::from(*self) == Quad::from(*other)
        }
    }

    impl PartialOrd for LongDouble {
        fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
            Quad::from(*self).partial_cmp(&Quad::from(*other))
        }
    }
}
