//! The two queues of matching, each O(1) however deep, and free of hashing while matches come in order.

use crate::envelope::{ANY_SOURCE, ANY_TAG, Envelope};
use hashbrown::HashMap;

/// How many of the oldest entries are looked at before an index is used.
const SCAN: usize = 8;
const END: u32 = u32::MAX;

/// Which fields of an envelope are wildcards: bit 0 for the source, bit 1 for the tag.
#[derive(Clone, Copy)]
struct Wildcards(u8);

impl Wildcards {
    const NONE: Self = Self(0);

    #[inline(always)]
    fn of(pattern: Envelope) -> Self {
        Self(u8::from(pattern.source() == ANY_SOURCE) | u8::from(pattern.tag() == ANY_TAG) << 1)
    }

    #[inline]
    fn apply(self, envelope: Envelope) -> Envelope {
        let source = if self.0 & 1 != 0 { ANY_SOURCE } else { envelope.source() };
        Envelope::new(envelope.context, source, if self.0 & 2 != 0 { ANY_TAG } else { envelope.tag() })
    }
}

/// Chains the entries that have the same key, oldest first. It catches up with the queue when it is asked.
#[derive(Default)]
struct Index {
    /// The first and last position of each chain.
    chains: HashMap<Envelope, (u32, u32)>,
    next: Vec<u32>,
}

/// Entries in order of arrival. Taking one leaves a hole, so positions stay put until the queue is compacted.
struct Queue<T> {
    entries: Vec<(Envelope, Option<T>)>,
    oldest: usize,
    live: usize,
    indexes: Option<Box<[Index; 4]>>,
    is_indexed: bool,
}

impl<T> Queue<T> {
    const fn new() -> Self {
        Self { entries: Vec::new(), oldest: 0, live: 0, indexes: None, is_indexed: false }
    }

    #[inline(always)]
    fn push(&mut self, envelope: Envelope, value: T) {
        if self.entries.len() > 2 * self.live + 64 {
            self.compact();
        }
        self.entries.push((envelope, Some(value)));
        self.live += 1;
    }

    #[inline(always)]
    fn remove(&mut self, position: usize) -> (Envelope, T) {
        let (envelope, value) = &mut self.entries[position];
        let taken = (*envelope, value.take().expect("a position that was found is no hole"));
        self.live -= 1;
        if self.live == 0 {
            if self.is_indexed {
                self.forget_indexes();
            }
            self.entries.clear();
            self.oldest = 0;
        } else if position == self.oldest {
            self.oldest += 1;
            while self.entries[self.oldest].1.is_none() {
                self.oldest += 1;
            }
        }
        taken
    }

    #[cold]
    fn compact(&mut self) {
        self.forget_indexes();
        self.entries.retain(|(_, value)| value.is_some());
        self.oldest = 0;
    }

    #[cold]
    fn forget_indexes(&mut self) {
        for index in self.indexes.iter_mut().flat_map(|all| all.iter_mut()) {
            // Clearing costs as much as the capacity, which an earlier and deeper queue may have left large.
            index.chains.clear();
            index.chains.shrink_to(4 * self.entries.len());
            index.next.clear();
        }
        self.is_indexed = false;
    }

    /// Oldest first.
    fn envelopes(&self) -> impl Iterator<Item = Envelope> {
        self.entries[self.oldest..].iter().filter(|(_, value)| value.is_some()).map(|(envelope, _)| *envelope)
    }

    /// The oldest entry that `matches`. If it is not among the first few, `search` finds it.
    #[inline(always)]
    fn find(
        &mut self,
        matches: impl Fn(Envelope) -> bool,
        search: impl FnOnce(&mut Self) -> Option<usize>,
    ) -> Option<usize> {
        let end = self.entries.len().min(self.oldest + SCAN);
        for position in self.oldest..end {
            let (envelope, value) = &self.entries[position];
            if matches(*envelope) && value.is_some() {
                return Some(position);
            }
        }
        if end == self.entries.len() { None } else { search(self) }
    }

    /// The oldest entry whose envelope, with `wildcards` applied, is `key`.
    #[inline(never)]
    fn look_up(&mut self, wildcards: Wildcards, key: Envelope) -> Option<usize> {
        self.is_indexed = true;
        let Index { chains, next } = &mut self.indexes.get_or_insert_default()[wildcards.0 as usize];
        for (envelope, value) in &self.entries[next.len()..] {
            let position = next.len() as u32;
            next.push(END);
            if value.is_some() {
                match chains.entry(wildcards.apply(*envelope)).or_insert((END, END)) {
                    chain @ (END, _) => *chain = (position, position),
                    (_, last) => next[std::mem::replace(last, position) as usize] = position,
                }
            }
        }
        let (first, _) = chains.get_mut(&key)?;
        while self.entries.get(*first as usize)?.1.is_none() {
            *first = next[*first as usize];
        }
        Some(*first as usize)
    }

    /// Takes out an entry by a search from both ends: for cancelling, which programs do in order or in reverse.
    fn withdraw(&mut self, is_it: impl Fn(&T) -> bool) -> Option<T> {
        while !self.is_indexed && self.entries.pop_if(|(_, value)| value.is_none()).is_some() {}
        let positions = self.oldest..self.entries.len();
        let mut inwards = positions.clone().zip(positions.rev()).flat_map(<[usize; 2]>::from);
        let position = inwards.find(|&position| self.entries[position].1.as_ref().is_some_and(&is_it))?;
        Some(self.remove(position).1)
    }
}

/// Receives that wait for a message.
pub struct Posted<T> {
    queue: Queue<T>,
    /// A bit for each combination of wildcards that has been posted since the queue was last empty.
    wildcards_seen: u8,
}

impl<T> Posted<T> {
    pub const fn new() -> Self {
        Self { queue: Queue::new(), wildcards_seen: 0 }
    }

    pub fn len(&self) -> usize {
        self.queue.live
    }

    #[inline(always)]
    pub fn push(&mut self, pattern: Envelope, receive: T) {
        let earlier = if self.queue.live == 0 { 0 } else { self.wildcards_seen };
        self.wildcards_seen = earlier | 1 << Wildcards::of(pattern).0;
        self.queue.push(pattern, receive);
    }

    /// Takes the oldest receive that accepts `message`.
    #[inline(always)]
    pub fn take(&mut self, message: Envelope) -> Option<T> {
        let seen = (0..4).filter(|wildcards| self.wildcards_seen >> wildcards & 1 != 0).map(Wildcards);
        let search = |queue: &mut Queue<T>| {
            seen.filter_map(|some| queue.look_up(Wildcards::NONE, some.apply(message))).min()
        };
        let position = self.queue.find(|pattern| pattern.accepts(message), search)?;
        Some(self.queue.remove(position).1)
    }

    pub fn withdraw(&mut self, is_it: impl Fn(&T) -> bool) -> Option<T> {
        self.queue.withdraw(is_it)
    }
}

/// Messages that wait for a receive.
pub struct Unexpected<T>(Queue<T>);

impl<T> Unexpected<T> {
    pub const fn new() -> Self {
        Self(Queue::new())
    }

    pub fn len(&self) -> usize {
        self.0.live
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.0.live == 0
    }

    /// Gives the message in its place.
    #[inline(always)]
    pub fn push(&mut self, envelope: Envelope, message: T) -> &mut T {
        self.0.push(envelope, message);
        self.0.entries.last_mut().and_then(|(_, message)| message.as_mut()).expect("it has just been added")
    }

    pub fn envelopes(&self) -> impl Iterator<Item = Envelope> {
        self.0.envelopes()
    }

    /// The oldest message that `pattern` accepts.
    pub fn peek(&mut self, pattern: Envelope) -> Option<(Envelope, &T)> {
        let position = self.find(pattern)?;
        let (envelope, message) = &self.0.entries[position];
        Some((*envelope, message.as_ref()?))
    }

    #[inline(always)]
    pub fn take(&mut self, pattern: Envelope) -> Option<(Envelope, T)> {
        if self.is_empty() { None } else { self.find(pattern).map(|position| self.0.remove(position)) }
    }

    /// Drops the oldest message that `pattern` accepts, if `read` has used it where it lies.
    #[inline(always)]
    pub fn consume<R>(
        &mut self,
        pattern: Envelope,
        read: impl FnOnce(Envelope, &T) -> Option<R>,
    ) -> Option<R> {
        let position = self.find(pattern)?;
        let (envelope, message) = &self.0.entries[position];
        read(*envelope, message.as_ref()?).inspect(|_| drop(self.0.remove(position)))
    }

    pub fn withdraw(&mut self, is_it: impl Fn(&T) -> bool) -> Option<T> {
        self.0.withdraw(is_it)
    }

    #[inline(always)]
    fn find(&mut self, pattern: Envelope) -> Option<usize> {
        self.0
            .find(|message| pattern.accepts(message), |queue| queue.look_up(Wildcards::of(pattern), pattern))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::envelope::Context;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    #[derive(Clone, Debug)]
    enum Event {
        Message(Envelope),
        Receive(Envelope),
        CancelReceive(usize),
        CancelMessage(usize),
    }

    fn envelope(wild: bool) -> impl Strategy<Value = Envelope> {
        (0..2u64, 0..3, 0..5, 0..if wild { 12u8 } else { 1 }).prop_map(|(serial, source, tag, wildcards)| {
            let wildcards = Wildcards(if wildcards < 4 { wildcards } else { 0 });
            wildcards.apply(Envelope::new(Context::new(0, serial), source, tag))
        })
    }

    /// Runs that lean to one side, so that both queues grow deep and empty again.
    fn events() -> impl Strategy<Value = Vec<Event>> {
        let run = (1..10u32, 1..10u32).prop_flat_map(|(messages, receives)| {
            let event = prop_oneof![
                4 * messages => envelope(false).prop_map(Event::Message),
                4 * receives => envelope(true).prop_map(Event::Receive),
                1 => any::<usize>().prop_map(Event::CancelReceive),
                1 => any::<usize>().prop_map(Event::CancelMessage),
            ];
            prop::collection::vec(event, 0..250)
        });
        prop::collection::vec(run, 1..6).prop_map(|runs| runs.concat())
    }

    fn take_first(
        list: &mut Vec<(Envelope, usize)>,
        matches: impl Fn(Envelope) -> bool,
    ) -> Option<(Envelope, usize)> {
        list.iter().position(|&(envelope, _)| matches(envelope)).map(|at| list.remove(at))
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 200, rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn matches_as_two_plain_lists_do(events in events()) {
            let (mut posted, mut unexpected) = (Posted::new(), Unexpected::new());
            let (mut receives, mut messages) = (Vec::new(), Vec::new());
            for (number, event) in events.into_iter().enumerate() {
                match event {
                    Event::Message(envelope) => {
                        let expected = take_first(&mut receives, |pattern| pattern.accepts(envelope));
                        prop_assert_eq!(posted.take(envelope), expected.map(|(_, number)| number));
                        if expected.is_none() {
                            unexpected.push(envelope, number);
                            messages.push((envelope, number));
                        }
                    }
                    Event::Receive(pattern) => {
                        let expected = take_first(&mut messages, |envelope| pattern.accepts(envelope));
                        prop_assert_eq!(unexpected.peek(pattern).map(|(envelope, &number)| (envelope, number)), expected);
                        prop_assert_eq!(unexpected.take(pattern), expected);
                        if expected.is_none() {
                            posted.push(pattern, number);
                            receives.push((pattern, number));
                        }
                    }
                    Event::CancelReceive(pick) if !receives.is_empty() => {
                        let (_, number) = receives.remove(pick % receives.len());
                        prop_assert_eq!(posted.withdraw(|&it| it == number), Some(number));
                    }
                    Event::CancelMessage(pick) if !messages.is_empty() => {
                        let (_, number) = messages.remove(pick % messages.len());
                        prop_assert_eq!(unexpected.withdraw(|&it| it == number), Some(number));
                    }
                    _ => {}
                }
            }
        }
    }
}
