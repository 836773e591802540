//! Reduction kernels and external32 against arithmetic on plain numbers.

use half::{bf16, f16};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tutti_datatype::external32::{self, Converter};
use tutti_datatype::reduce::{Operation, kernel};
use tutti_datatype::{Class, Named, Scalar, TypeMap};

fn is_x87(scalar: Scalar) -> bool {
    scalar == Scalar::LongDouble && cfg!(target_arch = "x86_64")
}

/// The sign and exponent of a 128-bit float, and its significand with the leading bit at the top.
fn wide_float(value: i128) -> (u128, u128) {
    let shift = value.unsigned_abs().leading_zeros();
    match value {
        0 => (0, 0),
        _ => (u128::from(value < 0) << 15 | u128::from(16383 + 127 - shift), value.unsigned_abs() << shift),
    }
}

/// An integer in a scalar's little-endian format. Integer formats keep the low bits.
fn bytes_of(scalar: Scalar, value: i128) -> Vec<u8> {
    let (top, significand) = wide_float(value);
    let bits = match scalar {
        Scalar::F16 => f16::from_f32(value as f32).to_bits().into(),
        Scalar::Bf16 => bf16::from_f32(value as f32).to_bits().into(),
        Scalar::F32 => (value as f32).to_bits().into(),
        Scalar::F64 => (value as f64).to_bits().into(),
        _ if is_x87(scalar) => top << 64 | significand >> 64,
        Scalar::F128 | Scalar::LongDouble => top << 112 | significand << 1 >> 16,
        _ => value as u128,
    };
    bits.to_le_bytes()[..scalar.size()].to_vec()
}

/// An element: a number, then the imaginary part or the index if the type has one.
type Element = (i128, i128);

fn packed(named: Named, elements: impl Iterator<Item = Element>) -> Vec<u8> {
    let second = match named.class() {
        Class::Complex => Some(named.scalar()),
        Class::Pair(_, index) => Some(index.scalar()),
        _ => None,
    };
    let element =
        |(a, b)| [bytes_of(named.scalar(), a), second.map_or(vec![], |second| bytes_of(second, b))].concat();
    elements.flat_map(element).collect()
}

fn reference(operation: Operation, named: Named, (a, i): Element, (b, j): Element) -> Element {
    let unsigned = matches!(named.scalar(), Scalar::U8 | Scalar::U16 | Scalar::U32 | Scalar::U64);
    let less = if unsigned { (a as u128) < b as u128 } else { a < b };
    let (lesser, greater) = if less { ((a, i), (b, j)) } else { ((b, j), (a, i)) };
    match operation {
        Operation::Minloc | Operation::Maxloc if a == b => (a, i.min(j)),
        Operation::Max | Operation::Maxloc => greater,
        Operation::Min | Operation::Minloc => lesser,
        Operation::Sum => (a + b, i + j),
        Operation::Prod if named.class() == Class::Complex => (a * b - i * j, a * j + i * b),
        Operation::Prod => (a * b, 0),
        Operation::Land => ((a != 0 && b != 0).into(), 0),
        Operation::Lor => ((a != 0 || b != 0).into(), 0),
        Operation::Lxor => (((a != 0) != (b != 0)).into(), 0),
        Operation::Band => (a & b, 0),
        Operation::Bor => (a | b, 0),
        Operation::Bxor => (a ^ b, 0),
        Operation::Replace => (b, j),
        Operation::NoOp => (a, i),
    }
}

fn check_kernel(operation: Operation, named: Named, operands: &[(Element, Element)]) {
    let Some(kernel) = kernel(operation, named) else { return };
    // Floats get values that every format holds exactly, and no zero, whose sign the reference lacks.
    let float = matches!(named.class(), Class::Real | Class::Complex);
    let fit = |(a, i): Element| if float { ((a % 8) | 1, (i % 8) | 1) } else { (a, i) };
    let operands = || operands.iter().map(|&(left, right)| (fit(left), fit(right)));
    let (left, right) =
        (packed(named, operands().map(|pair| pair.0)), packed(named, operands().map(|pair| pair.1)));
    let expected = packed(named, operands().map(|(left, right)| reference(operation, named, left, right)));
    let len = left.len();
    for place in [1, 2 + len, 3 + 2 * len] {
        let mut memory = [&[9][..], &left, &[9], &right, &[9], &left, &[9]].concat();
        let mut after = memory.clone();
        after[place..place + len].copy_from_slice(&expected);
        let base = memory.as_mut_ptr();
        // SAFETY: all three ranges lie in `memory`, and are equal or apart.
        unsafe { kernel(base.add(place), base.add(1), base.add(2 + len), len) };
        assert_eq!(memory, after, "{operation:?} of {named:?}, into {place}");
    }
}

fn to_external(named: Named, native: &[u8]) -> Vec<u8> {
    let map = TypeMap::named(named);
    let mut out = vec![0; external32::size(&map)];
    assert_eq!(native.len(), map.size());
    // SAFETY: `native` is one element without gaps.
    assert_eq!(unsafe { Converter::new(&map).pack(native.as_ptr(), &mut out) }, out.len());
    out
}

fn from_external(named: Named, external: &[u8]) -> Vec<u8> {
    let map = TypeMap::named(named);
    let mut native = vec![0; map.size()];
    assert_eq!(external.len(), external32::size(&map));
    // SAFETY: `native` is one element without gaps.
    assert_eq!(unsafe { Converter::new(&map).unpack(native.as_mut_ptr(), external) }, external.len());
    native
}

fn elements() -> impl Strategy<Value = Element> {
    (prop_oneof![-2..3i128, -128..128i128], -99..99i128)
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::with_cases(6) })]

    #[test]
    fn kernels_match_plain_arithmetic(operands in vec((elements(), elements()), 1..300)) {
        for &named in Named::ALL.iter().filter(|named| named.size() > 0) {
            for &operation in Operation::ALL {
                check_kernel(operation, named, &operands);
                check_kernel(operation, named, &operands[..1]);
            }
        }
    }

    #[test]
    fn external32_is_big_endian_with_fixed_sizes(value in -30_000..30_000i128) {
        for &named in Named::ALL.iter().filter(|named| !matches!(named.class(), Class::Marker | Class::Pair(..))) {
            let (scalar, value) = match named {
                Named::Long => (Scalar::I32, value),
                Named::UnsignedLong => (Scalar::U32, value.abs() << 17),
                Named::Wchar => (Scalar::U16, value.abs() << 1),
                _ if named.scalar() == Scalar::LongDouble => (Scalar::F128, value),
                _ => (named.scalar(), value),
            };
            let parts = &[value, 3][..named.size() / named.scalar().size()];
            let external: Vec<u8> = parts.iter().flat_map(|&part| bytes_of(scalar, part).into_iter().rev()).collect();
            let native = packed(named, [(value, 3)].into_iter());
            assert_eq!(to_external(named, &native), external, "{named:?}");
            assert_eq!(from_external(named, &external), native, "{named:?}");
        }
    }
}

#[test]
fn wide_floats_keep_their_precision() {
    for (named, bits) in [(Named::LongDouble, 63), (Named::Real16, 112)] {
        let [mut sum, one] = [1 << bits, 1].map(|value| bytes_of(named.scalar(), value));
        let out = sum.as_mut_ptr();
        // SAFETY: both hold one element.
        unsafe { kernel(Operation::Sum, named).unwrap()(out, out, one.as_ptr(), 16) };
        assert_eq!(sum, bytes_of(named.scalar(), (1 << bits) + 1));
    }
}

#[test]
#[cfg(target_arch = "x86_64")]
fn external32_rounds_to_the_nearest_long_double() {
    let big = 1 << 65;
    for (exact, rounded) in
        [(big + 1, big), (big + 2, big), (big + 3, big + 4), (big + 6, big + 8), (2 * big - 1, 2 * big)]
    {
        let external: Vec<u8> = bytes_of(Scalar::F128, exact).into_iter().rev().collect();
        assert_eq!(from_external(Named::LongDouble, &external), bytes_of(Scalar::LongDouble, rounded));
    }
}

#[test]
fn kernels_exist_where_the_standard_defines_them() {
    use Operation::*;
    for (named, defined) in [
        (Named::Char, &[Max, Min, Sum, Prod, Land, Band, Lor, Bor, Lxor, Bxor][..]),
        (Named::Real16, &[Max, Min, Sum, Prod]),
        (Named::Complex4, &[Sum, Prod]),
        (Named::Logical16, &[Land, Lor, Lxor]),
        (Named::Byte, &[Band, Bor, Bxor]),
        (Named::TwoReal, &[Minloc, Maxloc]),
        (Named::Packed, &[]),
    ] {
        let found: Vec<_> =
            Operation::ALL.iter().copied().filter(|&op| kernel(op, named).is_some()).collect();
        assert_eq!(found, [defined, &[Replace, NoOp]].concat(), "{named:?}");
    }
}
