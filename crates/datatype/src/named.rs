//! The predefined datatypes.

use Class::*;
use Scalar::*;

/// How a number lies in memory.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Scalar {
    I8,
    I16,
    I32,
    I64,
    I128,
    U8,
    U16,
    U32,
    U64,
    F16,
    Bf16,
    F32,
    F64,
    F128,
    LongDouble,
}

/// C's plain `char`, whose sign differs between processors.
const CHAR: Scalar = if std::ffi::c_char::MIN == 0 { U8 } else { I8 };

impl Scalar {
    /// Its size in bytes, which is also its alignment.
    pub const fn size(self) -> usize {
        match self {
            I8 | U8 => 1,
            I16 | U16 | F16 | Bf16 => 2,
            I32 | U32 | F32 => 4,
            I64 | U64 | F64 => 8,
            I128 | F128 | LongDouble => 16,
        }
    }
}

/// What a predefined type's bytes mean, and so which reductions apply to it.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Class {
    Integer,
    Real,
    Complex,
    Logical,
    Byte,
    /// Can be moved but not computed with.
    Opaque,
    /// A value and its index, laid out as a C struct.
    Pair(Named, Named),
    /// A bound, with no data.
    Marker,
}

macro_rules! named {
    ($($variant:ident: $name:literal, $scalar:expr, $class:expr;)*) => {
        /// A predefined datatype.
        #[repr(u8)]
        #[derive(Clone, Copy, PartialEq, Eq, Debug)]
        pub enum Named {
            $($variant),*
        }

        impl Named {
            /// Every predefined datatype, in the order of the discriminants.
            pub const ALL: &[Named] = &[$(Named::$variant),*];

            /// Its name in C.
            pub const fn name(self) -> &'static str {
                match self {
                    $(Named::$variant => $name),*
                }
            }

            /// The number it holds: each part of a complex number, or the value of a pair.
            #[inline]
            pub const fn scalar(self) -> Scalar {
                match self {
                    $(Named::$variant => $scalar),*
                }
            }

            #[inline]
            pub const fn class(self) -> Class {
                match self {
                    $(Named::$variant => $class),*
                }
            }
        }
    };
}

named! {
    // C
    Char: "MPI_CHAR", CHAR, Integer;
    SignedChar: "MPI_SIGNED_CHAR", I8, Integer;
    UnsignedChar: "MPI_UNSIGNED_CHAR", U8, Integer;
    Short: "MPI_SHORT", I16, Integer;
    UnsignedShort: "MPI_UNSIGNED_SHORT", U16, Integer;
    Int: "MPI_INT", I32, Integer;
    Unsigned: "MPI_UNSIGNED", U32, Integer;
    Long: "MPI_LONG", I64, Integer;
    UnsignedLong: "MPI_UNSIGNED_LONG", U64, Integer;
    LongLongInt: "MPI_LONG_LONG_INT", I64, Integer;
    UnsignedLongLong: "MPI_UNSIGNED_LONG_LONG", U64, Integer;
    Int8T: "MPI_INT8_T", I8, Integer;
    Int16T: "MPI_INT16_T", I16, Integer;
    Int32T: "MPI_INT32_T", I32, Integer;
    Int64T: "MPI_INT64_T", I64, Integer;
    Uint8T: "MPI_UINT8_T", U8, Integer;
    Uint16T: "MPI_UINT16_T", U16, Integer;
    Uint32T: "MPI_UINT32_T", U32, Integer;
    Uint64T: "MPI_UINT64_T", U64, Integer;
    Float: "MPI_FLOAT", F32, Real;
    Double: "MPI_DOUBLE", F64, Real;
    LongDouble: "MPI_LONG_DOUBLE", LongDouble, Real;
    Wchar: "MPI_WCHAR", U32, Opaque;
    CBool: "MPI_C_BOOL", I8, Logical;
    CFloatComplex: "MPI_C_COMPLEX", F32, Complex;
    CDoubleComplex: "MPI_C_DOUBLE_COMPLEX", F64, Complex;
    CLongDoubleComplex: "MPI_C_LONG_DOUBLE_COMPLEX", LongDouble, Complex;
    // C++
    CxxBool: "MPI_CXX_BOOL", I8, Logical;
    CxxFloatComplex: "MPI_CXX_FLOAT_COMPLEX", F32, Complex;
    CxxDoubleComplex: "MPI_CXX_DOUBLE_COMPLEX", F64, Complex;
    CxxLongDoubleComplex: "MPI_CXX_LONG_DOUBLE_COMPLEX", LongDouble, Complex;
    // Every language
    Byte: "MPI_BYTE", U8, Byte;
    Packed: "MPI_PACKED", U8, Opaque;
    Aint: "MPI_AINT", I64, Integer;
    Offset: "MPI_OFFSET", I64, Integer;
    Count: "MPI_COUNT", I64, Integer;
    // Fortran
    Integer: "MPI_INTEGER", I32, Integer;
    Real: "MPI_REAL", F32, Real;
    DoublePrecision: "MPI_DOUBLE_PRECISION", F64, Real;
    Complex: "MPI_COMPLEX", F32, Complex;
    DoubleComplex: "MPI_DOUBLE_COMPLEX", F64, Complex;
    Logical: "MPI_LOGICAL", I32, Logical;
    Character: "MPI_CHARACTER", U8, Integer;
    Integer1: "MPI_INTEGER1", I8, Integer;
    Integer2: "MPI_INTEGER2", I16, Integer;
    Integer4: "MPI_INTEGER4", I32, Integer;
    Integer8: "MPI_INTEGER8", I64, Integer;
    Integer16: "MPI_INTEGER16", I128, Integer;
    Real2: "MPI_REAL2", F16, Real;
    Real4: "MPI_REAL4", F32, Real;
    Real8: "MPI_REAL8", F64, Real;
    Real16: "MPI_REAL16", F128, Real;
    Complex4: "MPI_COMPLEX4", F16, Complex;
    Complex8: "MPI_COMPLEX8", F32, Complex;
    Complex16: "MPI_COMPLEX16", F64, Complex;
    Complex32: "MPI_COMPLEX32", F128, Complex;
    Logical1: "MPI_LOGICAL1", I8, Logical;
    Logical2: "MPI_LOGICAL2", I16, Logical;
    Logical4: "MPI_LOGICAL4", I32, Logical;
    Logical8: "MPI_LOGICAL8", I64, Logical;
    Logical16: "MPI_LOGICAL16", I128, Logical;
    // Pairs
    FloatInt: "MPI_FLOAT_INT", F32, Pair(Named::Float, Named::Int);
    DoubleInt: "MPI_DOUBLE_INT", F64, Pair(Named::Double, Named::Int);
    LongInt: "MPI_LONG_INT", I64, Pair(Named::Long, Named::Int);
    TwoInt: "MPI_2INT", I32, Pair(Named::Int, Named::Int);
    ShortInt: "MPI_SHORT_INT", I16, Pair(Named::Short, Named::Int);
    LongDoubleInt: "MPI_LONG_DOUBLE_INT", LongDouble, Pair(Named::LongDouble, Named::Int);
    TwoReal: "MPI_2REAL", F32, Pair(Named::Real, Named::Real);
    TwoDoublePrecision: "MPI_2DOUBLE_PRECISION", F64, Pair(Named::DoublePrecision, Named::DoublePrecision);
    TwoInteger: "MPI_2INTEGER", I32, Pair(Named::Integer, Named::Integer);
    // Removed from the standard, and still used
    Lb: "MPI_LB", U8, Marker;
    Ub: "MPI_UB", U8, Marker;
    // Extensions
    CFloat16: "MPIX_C_FLOAT16", F16, Real;
    Bfloat16: "MPIX_BFLOAT16", Bf16, Real;
}

impl Named {
    /// Its bytes of data, without padding.
    #[inline]
    pub const fn size(self) -> usize {
        match self.class() {
            Marker => 0,
            Complex => 2 * self.scalar().size(),
            Pair(value, index) => value.scalar().size() + index.scalar().size(),
            _ => self.scalar().size(),
        }
    }

    /// The size in the representation "external32", which is never more than the native one.
    pub const fn external_size(self) -> usize {
        match (self, self.class()) {
            (Self::Long | Self::UnsignedLong, _) => 4,
            (Self::Wchar, _) => 2,
            (_, Class::Pair(value, index)) => value.external_size() + index.external_size(),
            _ => self.size(),
        }
    }
}
