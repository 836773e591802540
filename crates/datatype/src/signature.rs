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

/// The same, borrowed.
#[derive(Clone, Copy)]
enum Period<'a> {
    Uniform(Named),
    Mixed(&'a Sequence),
}

/// A period, and how often it repeats. It is packed, since a struct may have very many.
#[derive(Clone, Copy)]
#[repr(C, packed)]
struct Field {
    count: usize,
    /// `None` stands for the next of the nested sequences.
    named: Option<Named>,
}

pub(crate) struct Sequence {
    fields: Vec<Field>,
    nested: Vec<Rc<Sequence>>,
    /// Few types are ever asked for it. Those of the nested ones are known, so finding it takes no deep recursion.
    measure: OnceCell<Measure>,
}

/// The fields of a sequence that have not been visited.
struct Fields<'a>(&'a [Field], &'a [Rc<Sequence>]);

impl<'a> Iterator for Fields<'a> {
    type Item = (Period<'a>, usize);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        let &Field { count, named } = self.0.split_off_first()?;
        let nested = || Period::Mixed(self.1.split_off_first().expect("each has its sequence"));
        Some((named.map_or_else(nested, Period::Uniform), count))
    }
}

impl Sequence {
    fn fields(&self) -> Fields<'_> {
        Fields(&self.fields, &self.nested)
    }

    #[inline(never)]
    fn measure(&self) -> Measure {
        *self.measure.get_or_init(|| {
            let mut measure = Measure::default();
            for (field, count) in self.fields() {
                measure.add(count, field.measure()).expect("a type's size fits");
            }
            measure
        })
    }
}

impl Drop for Sequence {
    #[inline]
    fn drop(&mut self) {
        if !self.nested.is_empty() {
            unlink(self, Rc::into_inner, |sequence, orphans| orphans.append(&mut sequence.nested));
        }
    }
}

impl Period<'_> {
    #[inline]
    fn measure(self) -> Measure {
        match self {
            Self::Mixed(sequence) => sequence.measure(),
            Self::Uniform(named) => MEASURES[named as usize],
        }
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
    #[inline(always)]
    pub fn join<'a>(members: impl Iterator<Item = (&'a Signature, usize, usize)>) -> Self {
        // It is filled in its place: copying a value that has just been written stalls the processor.
        let mut sequence = counted(
            #[inline(always)]
            || Sequence {
                fields: Vec::with_capacity(members.size_hint().0),
                nested: Vec::new(),
                measure: OnceCell::new(),
            },
        );
        let Sequence { fields, nested, .. } = Rc::get_mut(&mut sequence).expect("it is new");
        for (member, length, size) in members.filter(|&(_, length, size)| length * size > 0) {
            let (named, period) = match member {
                &Self::Uniform(named) => (Some(named), MEASURES[named as usize].bytes),
                Self::Mixed(sequence) => (None, sequence.measure().bytes),
            };
            let count = if size == period { length } else { size / period * length };
            match (fields.last_mut().filter(|last| last.named == named), member) {
                (Some(last), Self::Uniform(_)) => last.count += count,
                (Some(last), Self::Mixed(sequence))
                    if nested.last().is_some_and(|it| Rc::ptr_eq(it, sequence)) =>
                {
                    last.count += count
                }
                (_, Self::Uniform(_)) => fields.push(Field { count, named }),
                (_, Self::Mixed(sequence)) => {
                    nested.push(sequence.clone());
                    fields.push(Field { count, named });
                }
            }
        }
        match fields[..] {
            [] => Self::Uniform(Named::Byte),
            [only] => only.named.map_or_else(|| Self::Mixed(nested.remove(0)), Self::Uniform),
            _ => {
                // Shrinking is slow, and a short list wastes little.
                if 2 * fields.len() + 16 < fields.capacity() {
                    fields.shrink_to_fit();
                }
                Self::Mixed(sequence)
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
    fn period(&self) -> Period<'_> {
        match self {
            Self::Mixed(sequence) => Period::Mixed(sequence),
            &Self::Uniform(named) => Period::Uniform(named),
        }
    }

    /// Measures the prefix that is `length` long in `unit`. `None` if it ends inside a basic element.
    pub fn prefix(&self, length: usize, unit: impl Fn(Measure) -> usize) -> Option<Measure> {
        let mut done = Measure::default();
        let mut period = self.period();
        loop {
            let measure = period.measure();
            done.add((length - unit(done)).checked_div(unit(measure)).unwrap_or(0), measure)?;
            if unit(done) == length {
                return Some(done);
            }
            match period {
                Period::Uniform(named) => {
                    let Class::Pair(value, _) = named.class() else { return None };
                    done.add(1, Period::Uniform(value).measure())?;
                    return (unit(done) == length).then_some(done);
                }
                Period::Mixed(sequence) => {
                    for (field, count) in sequence.fields() {
                        period = field;
                        if count * unit(field.measure()) > length - unit(done) {
                            break;
                        }
                        done.add(count, field.measure())?;
                    }
                }
            }
        }
    }

    /// The basic types of the endless stream, each with how many of it follow one another.
    pub fn basics(&self) -> Basics<'_> {
        Basics { root: self.period(), stack: SmallVec::new(), pair: None }
    }
}

pub(crate) struct Basics<'a> {
    root: Period<'a>,
    /// For each open sequence: the rest of its fields, and the repetitions left.
    stack: SmallVec<[(&'a Sequence, Fields<'a>, usize); 4]>,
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
                Some((sequence, rest, left)) => {
                    let field = rest.next().expect("there are fields");
                    if rest.0.is_empty() {
                        (*rest, *left) = (sequence.fields(), *left - 1);
                    }
                    if *left == 0 {
                        self.stack.pop();
                    }
                    field
                }
            };
            match field {
                Period::Mixed(sequence) => self.stack.push((sequence, sequence.fields(), count)),
                Period::Uniform(named) => match named.class() {
                    Class::Pair(value, index) if value == index => return (value, 2 * count),
                    Class::Pair(value, index) => self.pair = Some((value, index, 2 * count)),
                    _ => return (named, count),
                },
            }
        }
    }
}
