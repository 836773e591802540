//! What one rank's checker tells another's. A notice is one frame, which precedes the data that it tells of.

use super::{State, state};
use crate::caller::Call;
use hashbrown::{HashMap, HashSet};
use tutti_mpi::endpoint;
use tutti_mpi::group::Process;
use tutti_mpi::observer::NOTICE;
use tutti_sys::site::Site;

#[derive(Clone, Copy)]
pub enum Topic {
    Message,
    Collective,
    /// The messages of a context can no longer be told apart.
    GiveUp,
    Access,
    /// A ready send has been started.
    Ready,
    Order,
    Arguments,
}

pub type Content = [u64; 5];

/// In place of a topic: the frame is a piece of a site's description, which comes before the site's first notice.
const DESCRIPTION: u8 = u8::MAX;
const PIECE: usize = size_of::<[u64; 6]>();

static DESCRIBED: State<HashSet<(Process, Site)>> = state();
/// What each peer has sent of its latest description.
static PIECES: State<HashMap<Process, Vec<u8>>> = state();

fn post(peer: Process, words: [u64; 7]) {
    endpoint::primary(|engine| engine.post_or_queue(peer, NOTICE, words, 0, |_| ()));
}

/// Lets `peer` look a site up, whose hash alone tells nothing.
pub fn describe(peer: Process, site: Site) {
    if !DESCRIBED.borrow_mut().insert((peer, site)) {
        return;
    }
    let description = site.export();
    for piece in description.chunks(PIECE) {
        let mut words = [(description.len() as u64) << 8 | u64::from(DESCRIPTION), 0, 0, 0, 0, 0, 0];
        bytemuck::cast_slice_mut(&mut words[1..])[..piece.len()].copy_from_slice(piece);
        post(peer, words);
    }
}

/// Tells whether the frame was a piece of a description.
pub fn take_description(peer: Process, [head, piece @ ..]: [u64; 7]) -> bool {
    if head as u8 != DESCRIPTION {
        return false;
    }
    let pieces = &mut *PIECES.borrow_mut();
    let description = pieces.entry(peer).or_default();
    description.extend(bytemuck::cast_slice::<_, u8>(&piece));
    if description.len() >= (head >> 8) as usize {
        Site::import(&std::mem::take(description));
    }
    true
}

pub fn send(peer: Process, topic: Topic, call: Call, [a, b, c, d, e]: Content) {
    describe(peer, call.site);
    let words = [u64::from(call.number) << 8 | topic as u64, call.site.0, a, b, c, d, e];
    post(peer, words);
}

pub fn read([head, site, content @ ..]: [u64; 7]) -> (Topic, Call, Content) {
    let topics = [
        Topic::Message,
        Topic::Collective,
        Topic::GiveUp,
        Topic::Access,
        Topic::Ready,
        Topic::Order,
        Topic::Arguments,
    ];
    (topics[head as u8 as usize], Call { number: (head >> 8) as u32, site: Site(site) }, content)
}
