//! Flow control: what a rank keeps of messages for which it has posted no receive.

use crate::harness::{Job, Memory, for_each_seed};
use crate::messages::earn;
use std::cell::Cell;
use std::future::poll_fn;
use std::task::Poll;
use tutti_engine::{ANY_TAG, Context, Engine, Envelope, SHORT, SendMode};

const BUDGET: usize = 32 << 20;
const MORE: usize = 512 << 10;
/// A message is admitted while the budget is not spent, so the last one goes beyond it.
const ONE_MESSAGE: usize = SHORT + 64;
const MESSAGES: usize = (BUDGET + 8 * MORE) / SHORT;

/// Tells whether the receiver has heard of the sender's backlog.
fn flood(seed: u64) -> bool {
    let job = Job::new(&[0, 1], seed);
    let [sender, receiver] = &job.endpoints[..] else { unreachable!() };
    let envelope = |tag| Envelope::new(Context::new(0, 0), 0, tag);
    let kept_after = |change: fn(&mut Engine)| {
        receiver.with(change);
        job.run(|_| async {});
        receiver.inspect(|engine| engine.unexpected_bytes())
    };
    let send = |tag: usize, memory: &Memory| {
        sender.with(|engine| {
            let transfer = engine.send(1, envelope(tag as i32), &memory.buffer(), SendMode::NONBLOCKING);
            transfer.map(|transfer| engine.detach(transfer))
        })
    };
    let [short, long, room] = [SHORT, SHORT + 1, SHORT + 1].map(|len| Memory::new(&vec![1; len], false));
    (0..MESSAGES).for_each(|tag| _ = send(tag, &short));

    let full = kept_after(|_| ());
    assert!((BUDGET..BUDGET + ONE_MESSAGE).contains(&full));
    assert!(receiver.inspect(|engine| engine.held_back() == [0] && !engine.awaits_held_back()));
    assert!(sender.inspect(|engine| engine.backlogged_sends() > 0));
    let raised = kept_after(|engine| engine.admit_more(MORE));
    assert!((full + MORE..full + MORE + ONE_MESSAGE).contains(&raised));
    let told = kept_after(|engine| engine.admit_backlog(MORE));
    assert!(told == raised || (raised + MORE..raised + MORE + ONE_MESSAGE).contains(&told));

    // A congested rank gets a message of several frames as a rendezvous, which waits for its receive.
    send(MESSAGES, &long);
    kept_after(|engine| engine.admit_more(BUDGET));
    assert_eq!(sender.inspect(|engine| (engine.backlogged_sends(), engine.transfers_under_way())), (0, 1));

    for tag in 0..=MESSAGES {
        let transfer = receiver.with(|engine| engine.receive(Some(0), envelope(ANY_TAG), room.buffer()));
        if tag == MESSAGES {
            job.run(|_| async {});
        }
        assert_eq!(
            receiver.inspect(|engine| engine.success(&transfer)).map(|status| status.tag),
            Some(tag as i32)
        );
    }
    job.assert_nothing_left();
    told > raised
}

#[test]
fn unexpected_messages_stay_within_the_budget_until_it_is_raised() {
    let mut heard = 0;
    for_each_seed(6, |seed| heard += usize::from(flood(seed)));
    // A queue of one frame never has room for the news.
    assert!(heard > 0, "no receiver has heard of a backlog");
}

#[test]
fn a_long_message_goes_at_once_only_after_a_run_of_posted_receives() {
    let mut at_once = 0;
    for_each_seed(12, |seed| {
        let job = Job::new(&[0, 1], seed);
        let [sender, receiver] = &job.endpoints[..] else { unreachable!() };
        let (envelope, len) =
            (Envelope::new(Context::new(0, 0), 0, 0), 2 * sender.config().network_eager_limit);
        let data = Vec::from_iter((0..len).map(|at| at as u8));
        let is_kept = || {
            let [memory, room] = [&data, &vec![0; len]].map(|bytes| Memory::new(bytes, false));
            let send = sender.with(|it| it.send(1, envelope, &memory.buffer(), SendMode::BLOCKING)).unwrap();
            job.run(|_| async {});
            assert!(!sender.inspect(|engine| engine.is_over(&send)), "it has not waited for its receive");
            let is_kept = receiver.inspect(|engine| engine.unexpected_bytes() >= len);
            let receive = receiver.with(|engine| engine.receive(Some(0), envelope, room.buffer()));
            job.run(|_| async {});
            assert!(receiver.inspect(|engine| engine.success(&receive).is_some()) && room.holds(&data));
            assert!(sender.inspect(|engine| engine.success(&send).is_some()));
            is_kept
        };
        earn(&job, 0, len / 2);
        assert!(!is_kept());
        earn(&job, 0, len);
        at_once += usize::from(is_kept());
        assert!(!is_kept());
        job.assert_nothing_left();
    });
    // Some links have no bulk transfers.
    assert!(at_once > 0);
}

#[test]
fn a_message_counts_against_the_budget_while_it_arrives() {
    let seen_arriving = &Cell::new(0);
    for_each_seed(12, |seed| {
        let job = &Job::new(&[0, 1], seed);
        let [sender, receiver] = &job.endpoints[..] else { unreachable!() };
        let len = sender.config().eager_limit().min(sender.config().network_eager_limit);
        let (envelope, memory) = (Envelope::new(Context::new(0, 0), 0, 0), Memory::new(&vec![1; len], true));
        let send = sender.with(|engine| engine.send(1, envelope, &memory.buffer(), SendMode::NONBLOCKING));
        send.into_iter().for_each(|send| sender.with(|engine| engine.detach(send)));
        job.run(|_| {
            poll_fn(|_| match receiver.inspect(|it| (it.unexpected_messages(), it.unexpected_bytes())) {
                (0, 0) => Poll::Pending,
                (0, bytes) => {
                    assert_eq!(bytes, len);
                    seen_arriving.update(|count| count + 1);
                    Poll::Ready(())
                }
                _ => Poll::Ready(()),
            })
        });
        assert!((len..len + 256).contains(&receiver.inspect(|engine| engine.unexpected_bytes())));
    });
    assert!(seen_arriving.get() > 0);
}
