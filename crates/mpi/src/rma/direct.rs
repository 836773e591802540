//! Long puts and gets on one host, which are over when their call returns. The origin copies by itself, or the target does its
//! half of a pipeline if it is in MPI and that has been the faster.

use super::channel::Channel;
use super::place::Place;
use super::update::Update;
use super::{Flavor, Target, Win};
use crate::buffer::Buffer;
use crate::endpoint::{self, EndpointId, node};
use crate::lock::Guarded;
use std::cell::{LazyCell, RefCell};
use tutti_engine::{Chooser, Method};
use tutti_sys::remote::Direction;
use tutti_transport::{Region, RemoteBuffer};

/// From this length on, it pays to ask the target of a dynamic window where the memory lies.
const LOCATED_LIMIT: usize = 64 << 10;

static CHOOSER: Guarded<LazyCell<RefCell<Chooser>>> =
    guarded!(LazyCell::new(|| RefCell::new(Chooser::new(endpoint::config().long_method))));

impl Target {
    /// Where all its memory lies. The first call asks it.
    fn located(&self) -> Option<Region> {
        // Not `get_or_init`, since another thread may come here during the wait.
        self.located.get().copied().unwrap_or_else(|| {
            let region = self.locate(0, self.size);
            *self.located.get_or_init(|| region)
        })
    }
}

impl Win {
    /// Tells whether the copy has been made. It is a shortcut: whatever it cannot do goes by messages.
    #[inline(always)]
    pub(super) fn copy_on_host(&self, direction: Direction, place: &Place, origin: &Buffer) -> bool {
        place.len >= Chooser::SHORTEST
            && place.plan.is_none()
            && (origin.dense().is_some() || origin.device().is_some())
            && self.copy_long(direction, place, origin)
    }

    #[inline(never)]
    fn copy_long(&self, direction: Direction, place: &Place, origin: &Buffer) -> bool {
        let (&Place { target, offset, len, .. }, is_put) = (place, matches!(direction, Direction::Write));
        if let Some(memory) = origin.device() {
            return self.copy_on_device(target, is_put, memory, offset as usize..offset as usize + len);
        }
        let Some((remote, at)) = self.reach(place) else { return false };
        self.await_caught_up(target);
        let bytes = &origin.bytes()[..len];
        let copy = || if is_put { remote.write(at, bytes) } else { remote.read(at, bytes) }.is_ok();
        if remote.mapped().is_some() || node().is_crowded() {
            return copy();
        }
        let host = EndpointId::PRIMARY.get().host();
        let method = CHOOSER.borrow_mut().begin(len, is_put, host.now());
        let is_piped = method == Method::Pipeline && host.is_in_mpi(target.process);
        if is_piped {
            let (update, buffers) = if is_put {
                (Update::PUT, [origin, &Buffer::EMPTY])
            } else {
                (Update::GET, [&Buffer::EMPTY, origin])
            };
            self.send(place, update, buffers);
            Channel::to(target.process).await_confirmation(target.frames.sent.get());
        }
        let is_done = is_piped || copy();
        CHOOSER.borrow_mut().end(host.now());
        is_done
    }

    /// The way to the target's memory, and where the place starts there.
    fn reach(&self, &Place { target, offset, len, .. }: &Place) -> Option<(RemoteBuffer, usize)> {
        let open = |region, len| node().open(target.process, region, len);
        match self.flavor {
            _ if node().is_remote(target.process) => None,
            // Only the target of a dynamic window knows what is attached.
            Flavor::Dynamic if len < LOCATED_LIMIT => None,
            Flavor::Dynamic => target.locate(offset as usize, len).and_then(|it| open(it, len)).zip(Some(0)),
            _ => target.located().and_then(|it| open(it, target.size)).zip(Some(offset as usize)),
        }
    }
}
