//! An operation that the target carries out, sent as requests of a frame each.

use super::Win;
use super::channel::Channel;
use super::place::Place;
use super::update::{GRAIN, Update};
use super::wire::Request;
use crate::buffer::Buffer;

impl Win {
    /// The buffers are the operand and the result.
    #[inline(never)]
    pub(super) fn send(&self, place: &Place, update: Update, buffers: [&Buffer; 2]) {
        let &Place { target, offset, len, ref plan, .. } = place;
        let (channel, fetches) = (Channel::to(target.process), !buffers[1].is_empty());
        let longest = crate::endpoint::config().fragment_len();
        let piece = if len <= longest { len } else { longest / GRAIN * GRAIN };
        let mut request = Request {
            window: target.window,
            update,
            fetches,
            wants_answer: false,
            offset,
            layout: None,
            at: 0,
            len,
        };
        while request.at < len {
            request.len = piece.min(len - request.at);
            let confirm = piece == len && self.epoch_ends_with_answers();
            let number = channel.request(request, plan.as_ref(), buffers, confirm);
            self.note_sent(target, number);
            if fetches {
                target.frames.fetched.set(number);
            }
            request.at += request.len;
        }
    }
}
