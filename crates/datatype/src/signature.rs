//! Type signatures: the predefined types in a packed stream, in order.

use std::cell::OnceCell;
use std::rc::Rc;

use smallvec::SmallVec;

use crate::{Class, Named, counted, unlink};

/// A period that the signature repeats, so that only a struct of different types needs a new one.
#[derive(Clone)]
pub(crate) enum Signature {
    Uniform(Named),
    Mixed(Rc<Sequence>),
}

pub(crate) struct Sequence {
    /// Each period, and how often it repeats.
    fields: Vec<(Signature, usize)>,
    /// Few types are ever asked for it. Those of the fields are known, so finding it takes no deep recursion.
    measure: OnceCell<Measure>,
    /// Whether any field is mixed itself.
    is_nested: bool,
}

impl Sequence {
    #[inline(never)]
    fn measure(&self) -> Measure {
        *self.measure.get_or_init(|| {
            let mut measure = Measure::default();
            for (field, count) in &self.fields {
                measure.add(*count, field.period()).expect("a type's size fits");
            }
            measure
        })
    }
}

impl Drop for Sequence {
    #[inline]
    fn drop(&mut self) {
        if !self.is_nested {
            return;
        }
        unlink(self, Rc::into_inner, |sequence, orphans| {
            orphans.extend(sequence.fields.drain(..).filter_map(|(field, _)| match field {
                Signature::Uniform(_) => None,
                Signature::Mixed(inner) => Some(inner),
            }));
        });
    }
}

/// The length of a piece of a signature in each unit. None of them exceeds `bytes`, so none overflows.
#[derive(Clone, Copy, Default)]
pub(crate) struct Measure {
    pub bytes: usize,
    pub elements: usize,
    pub external_bytes: usize,
}

/// That of each predefined type.
static MEASURES: [Measure; Named::ALL.len()] = {
    let (mut measures, mut index) = ([Measure { bytes: 0, elements: 0, external_bytes: 0 }; _], 0);
    while index < Named::ALL.len() {
        let named = Named::ALL[index];
        let elements = if matches!(named.class(), Class::Pair(..)) { 2 } else { 1 };
        measures[index] = Measure { bytes: named.size(), elements, external_bytes: named.external_size() };
        index += 1;
    }
    measures
};

impl Measure {
    #[inline]
    fn add(&mut self, count: usize, each: Self) -> Option<()> {
        self.bytes = self.bytes.checked_add(count.checked_mul(each.bytes)?)?;
        self.elements += count * each.elements;
        self.external_bytes += count * each.external_bytes;
        Some(())
    }
}

impl Signature {
    /// The signature of a struct whose size fits, from that of each member, its length and its type's size. One with no data is
    /// of bytes.
    #[inline(never)]
    pub fn join<'a>(members: impl Iterator<Item = (&'a Signature, usize, usize)>) -> Self {
        let mut fields = Vec::<(Signature, usize)>::with_capacity(members.size_hint().0);
        let mut is_nested = false;
        for (member, length, size) in members {
            let bytes = length * size;
            if bytes == 0 {
                continue;
            }
            let period = match member {
                Self::Uniform(named) => MEASURES[*named as usize].bytes,
                Self::Mixed(sequence) => {
                    is_nested = true;
                    sequence.measure().bytes
                }
            };
            let count = if size == period { length } else { bytes / period };
            match fields.last_mut() {
                Some((last, repeats)) if last.is(member) => *repeats += count,
                // Made in its place: copying a value that has just been written stalls the processor.
                _ => fields.extend(std::iter::once_with(|| (member.clone(), count))),
            }
        }
        match fields.len() {
            0 | 1 => fields.pop().map_or(Self::Uniform(Named::Byte), |(only, _)| only),
            len => {
                // Shrinking is slow, and a short list wastes little.
                if 2 * len + 16 < fields.capacity() {
                    fields.shrink_to_fit();
                }
                Self::Mixed(counted(|| Sequence { fields, measure: OnceCell::new(), is_nested }))
            }
        }
    }

    /// What the length of any whole number of basic elements is a multiple of.
    #[inline]
    pub fn grain(&self) -> u8 {
        static GRAINS: [u8; Named::ALL.len()] = {
            let (mut grains, mut index) = ([1; _], 0);
            while index < grains.len() {
                let named = Named::ALL[index];
                if !matches!(named.class(), Class::Pair(..)) {
                    grains[index] = named.scalar().size() as u8;
                }
                index += 1;
            }
            grains
        };
        if let Self::Uniform(named) = *self { GRAINS[named as usize] } else { 1 }
    }

    #[inline]
    fn is(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Uniform(a), Self::Uniform(b)) => a == b,
            (Self::Mixed(a), Self::Mixed(b)) => Rc::ptr_eq(a, b),
            _ => false,
        }
    }

    #[inline(always)]
    fn period(&self) -> Measure {
        match *self {
            Self::Mixed(ref sequence) => sequence.measure(),
            Self::Uniform(named) => MEASURES[named as usize],
        }
    }

    /// Measures the prefix that is `length` long in `unit`. `None` if it ends inside a basic element.
    pub fn prefix(&self, length: usize, unit: impl Fn(Measure) -> usize) -> Option<Measure> {
        let mut done = Measure::default();
        let mut signature = self;
        loop {
            let period = signature.period();
            done.add((length - unit(done)).checked_div(unit(period)).unwrap_or(0), period)?;
            if unit(done) == length {
                return Some(done);
            }
            match *signature {
                Self::Uniform(named) => {
                    let Class::Pair(value, _) = named.class() else { return None };
                    done.add(1, Self::Uniform(value).period())?;
                    return (unit(done) == length).then_some(done);
                }
                Self::Mixed(ref sequence) => {
                    for (field, count) in &sequence.fields {
                        signature = field;
                        if count * unit(field.period()) > length - unit(done) {
                            break;
                        }
                        done.add(*count, field.period())?;
                    }
                }
            }
        }
    }

    /// The basic types of the endless stream, each with how many of it follow one another.
    pub fn basics(&self) -> Basics<'_> {
        Basics { root: self, stack: SmallVec::new(), pair: None }
    }
}

pub(crate) struct Basics<'a> {
    root: &'a Signature,
    /// For each open sequence: its fields, the next one, and the repetitions left.
    stack: SmallVec<[(&'a Sequence, usize, usize); 4]>,
    /// For an open pair type: the next half, the one after, and the halves left.
    pair: Option<(Named, Named, usize)>,
}

impl Basics<'_> {
    pub fn next(&mut self) -> (Named, usize) {
        loop {
            if let Some((next, after, left @ 1..)) = self.pair {
                self.pair = Some((after, next, left - 1));
                return (next, 1);
            }
            let (field, count) = match self.stack.last_mut() {
                None => (self.root, usize::MAX / 2),
                Some((sequence, next, left)) => {
                    let (field, count) = &sequence.fields[*next];
                    *next = (*next + 1) % sequence.fields.len();
                    *left -= usize::from(*next == 0);
                    if *left == 0 {
                        self.stack.pop();
                    }
                    (field, *count)
                }
            };
            match *field {
                Signature::Mixed(ref sequence) => self.stack.push((sequence, 0, count)),
                Signature::Uniform(named) => match named.class() {
                    Class::Pair(value, index) if value == index => return (value, 2 * count),
                    Class::Pair(value, index) => self.pair = Some((value, index, 2 * count)),
                    _ => return (named, count),
                },
            }
        }
    }
}
