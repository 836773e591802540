//! The status board's notes, lines and addresses.

#[expect(dead_code, reason = "the models need only a part")]
#[path = "../../../job/src/line.rs"]
pub mod line;
#[expect(dead_code, reason = "the models need only a part")]
#[path = "../../../job/src/note.rs"]
pub mod note;
#[expect(dead_code, reason = "the models need only a part")]
#[path = "../../../job/src/board/slot.rs"]
mod slot;

use crate::{Data, check, model, spawn};
use line::{RankLine, State};
use note::{Account, Diagnostics, Need, Note, Question, Stall};
use slot::Slot;
use std::rc::Rc;

const STALL: Stall = Stall { number: 1, need: Need::Rank(3), has_threads: false, has_session: false };

fn question() -> Question {
    Question::from_bytes([1, 0, 0, 0])
}

fn account() -> Account {
    Account { place: "a".into(), ..Account::default() }
}

fn has_account(note: &Note) -> bool {
    note.accounts() == [account()]
}

fn stall(note: &Note) {
    note.count_frames([4, 5]);
    note.show(Some(STALL));
}

#[test]
fn a_stall_comes_with_its_counts_of_frames() {
    check(stall, |note| note.stall() == Some(STALL), |note| note.frames() == Some([4, 5]));
}

#[test]
fn an_answer_comes_with_its_text() {
    check(
        |note| note.answer(question(), [&account()]),
        |note: &Note| note.has_answered(question()),
        has_account,
    );
}

#[test]
fn a_sample_comes_with_its_text() {
    check(|note| note.show_sample(&account()), Note::is_sampled, has_account);
}

#[test]
fn a_mirrored_answer_comes_with_its_stall_and_text() {
    let mirror = |copy: &Note| {
        let note = Note::default();
        stall(&note);
        note.answer(question(), [&account()]);
        copy.mirror(&note.image(Some([question(); 2])));
    };
    let is_whole = |copy: &Note| copy.stall() == Some(STALL) && has_account(copy);
    check(mirror, |copy| copy.has_answered(question()), is_whole);
}

#[test]
fn a_question_and_the_copy_of_its_answers_follow_what_led_to_them() {
    check::<Diagnostics>(
        |all| _ = all.ask(),
        |all| all.latest() == question(),
        |all| !all.is_copied(question()),
    );
    check::<Diagnostics>(|all| all.note_copied(question()), |all| all.is_copied(question()), |_| true);
}

#[test]
fn the_last_rank_to_be_checked_sees_every_used_suppression() {
    fn finish(all: &Diagnostics, line: usize) {
        all.use_suppression(line);
        assert!(all.count_checked() == 1 || all.has_used_suppression(0) && all.has_used_suppression(64));
    }
    loom::model(|| {
        let all = Rc::default();
        let other = spawn(&all, |all| finish(all, 0));
        finish(&all, 64);
        other.join().unwrap();
    });
}

#[test]
fn an_aborted_rank_shows_its_code() {
    check::<RankLine>(
        |line| line.abort(7),
        |line| line.state() == State::Aborted,
        |line| line.abort_status() == 7,
    );
}

/// `loom` cannot see the slot's bytes, so a cell stands in for each writer's.
#[test]
fn the_first_address_stands_and_comes_whole() {
    const ADDRESSES: [&[u8]; 2] = [&[0], &[1, 1]];
    model(3, || {
        let shared = Rc::new((Slot::empty(), <[Data; 2]>::default()));
        let writers = [0, 1].map(|writer| {
            spawn(&shared, move |(slot, bytes)| {
                bytes[writer].increment();
                slot.fill(ADDRESSES[writer])
            })
        });
        let (slot, bytes) = &*shared;
        crate::sync::spin_until(|| slot.address().is_some());
        let first = usize::from(slot.address().unwrap()[0]);
        assert_eq!(bytes[first].get(), 1);
        assert_eq!(writers.map(|writer| writer.join().unwrap()), [first == 0, first == 1]);
        assert_eq!(slot.address(), Some(ADDRESSES[first]));
    });
}
