//! A published word, in each of the ways in which it is used.

use crate::sync::{AtomicBool, AtomicU16, spin_until};
use crate::{Data, check, model, spawn};
use std::rc::Rc;
use tutti_sys::published::Published;

#[test]
fn a_value_comes_with_all_that_its_writer_has_done() {
    type Flag = Published<AtomicBool>;
    check(|flag: &Flag| flag.set(true), Flag::get, |_| true);
    check(|flag: &Flag| _ = flag.replace(true), Flag::get, |_| true);
}

#[test]
fn updates_are_not_lost_and_come_with_all_that_their_writers_have_done() {
    model(2, || {
        let shared = Rc::<(Published<AtomicU16>, [Data; 2])>::default();
        let is_whole = |data: &[Data; 2]| data.iter().all(|data| data.get() == 1);
        let writers = [0, 1].map(|writer| {
            spawn(&shared, move |(bits, data)| {
                data[writer].increment();
                bits.update(|bits| bits | 1 << writer) == 0b11 && is_whole(data)
            })
        });
        spin_until(|| shared.0.get() == 0b11);
        assert!(is_whole(&shared.1));
        let [first, second] = writers.map(|writer| writer.join().unwrap());
        assert!(first != second);
    });
}

#[test]
fn those_that_find_a_flag_clear_and_set_it_take_turns() {
    fn try_turn((is_taken, data): &(Published<AtomicBool>, Data)) -> u32 {
        if is_taken.replace(true) {
            return 0;
        }
        data.increment();
        is_taken.set(false);
        1
    }
    loom::model(|| {
        let shared = Rc::default();
        let other = spawn(&shared, try_turn);
        let turns = try_turn(&shared) + other.join().unwrap();
        assert!(turns > 0 && shared.1.get() == turns);
    });
}
