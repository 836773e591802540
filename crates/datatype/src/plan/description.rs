//! A plan as a list of words, for another process to rebuild. It is as long as the plan, not as the data.
//!
//! The bodies come first, each once and after those inside it, and then the extent and the element.

use std::collections::HashMap;

use tutti_sys::arc::BiasedArc;

use super::Plan;
use super::strided::{Body, Parts, Strided};
use super::table::Table;

const TABLE: u64 = 0;
const NESTED: u64 = 1;
const ELEMENT: u64 = 2;

/// What tells a shared body from an equal one. A run's is 0.
fn identity(body: &Body) -> usize {
    match body {
        Body::Run => 0,
        Body::Table(table) => std::ptr::from_ref::<Table>(table).addr(),
        Body::Nested(parts) => std::ptr::from_ref::<Parts>(parts).addr(),
    }
}

impl Plan {
    pub fn describe(&self) -> Vec<u64> {
        let (mut words, mut numbers) = (Vec::new(), HashMap::from([(identity(&Body::Run), 0)]));
        let node = |node: &Strided, numbers: &HashMap<usize, u64>| {
            let &Strided { offset, count, stride, unit, ref body } = node;
            [offset as u64, count as u64, stride as u64, unit as u64, numbers[&identity(body)]]
        };
        // A loop, since types nest deeper than the stack does. The flag says that the body's parts are described.
        let mut pending = vec![(&self.element.body, false)];
        while let Some((body, is_ready)) = pending.pop() {
            match body {
                Body::Run => continue,
                _ if numbers.contains_key(&identity(body)) => continue,
                Body::Nested(parts) if !is_ready => {
                    pending.push((body, true));
                    pending.extend(parts.0.iter().map(|(_, part)| (&part.body, false)));
                    continue;
                }
                Body::Nested(parts) => {
                    words.extend([NESTED, parts.0.len() as u64]);
                    for (start, part) in &parts.0 {
                        words.push(*start as u64);
                        words.extend(node(part, &numbers));
                    }
                }
                Body::Table(table) => {
                    words.extend([TABLE, table.len() as u64]);
                    let runs = (0..table.len()).map(|index| table.run(index));
                    words.extend(runs.flat_map(|(offset, len)| [offset as u64, len as u64]));
                }
            }
            numbers.insert(identity(body), numbers.len() as u64);
        }
        words.extend([ELEMENT, self.extent as u64]);
        words.extend(node(&self.element, &numbers));
        words
    }

    /// The inverse of [`Self::describe`].
    pub fn from_description(mut words: impl Iterator<Item = u64>) -> Self {
        let mut next = || words.next().expect("the description is whole");
        let node = |next: &mut dyn FnMut() -> u64, bodies: &[Body]| Strided {
            offset: next() as isize,
            count: next() as usize,
            stride: next() as isize,
            unit: next() as usize,
            body: bodies[next() as usize].clone(),
        };
        let mut bodies = vec![Body::Run];
        loop {
            let body = match (next(), next()) {
                (TABLE, len) => {
                    let runs: Vec<_> = (0..len).map(|_| (next() as isize, next() as usize)).collect();
                    Body::Table(BiasedArc::new(Table::of_slice(&runs)))
                }
                (NESTED, len) => {
                    let parts = (0..len).map(|_| (next() as usize, node(&mut next, &bodies)));
                    Body::Nested(BiasedArc::new(Parts(parts.collect())))
                }
                (_, extent) => return Self::new(node(&mut next, &bodies), extent as isize, 1),
            };
            bodies.push(body);
        }
    }
}
