//! Futures without wakers. They are polled in turn with the endpoint, so pending means only "ask again".

use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker};
use tutti_engine::Result;

#[inline(always)]
pub fn poll_once<T>(future: Pin<&mut (impl Future<Output = T> + ?Sized)>) -> Option<T> {
    match future.poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(value) => Some(value),
        Poll::Pending => None,
    }
}

/// A future that asks `ready` until it has a value.
#[inline(always)]
pub fn until<T>(ready: impl FnMut() -> Option<T>) -> impl Future<Output = T> + Unpin {
    /// Unlike `poll_fn`, it is always inlined, which keeps the state of a step in registers.
    struct Until<F>(F);
    impl<F> Unpin for Until<F> {}
    impl<T, F: FnMut() -> Option<T>> Future for Until<F> {
        type Output = T;

        #[inline(always)]
        fn poll(self: Pin<&mut Self>, _: &mut Context) -> Poll<T> {
            match self.get_mut().0() {
                Some(value) => Poll::Ready(value),
                None => Poll::Pending,
            }
        }
    }
    Until(ready)
}

/// Goes on at the next poll.
pub fn yield_now() -> impl Future<Output = ()> + Unpin {
    let mut has_yielded = false;
    until(move || std::mem::replace(&mut has_yielded, true).then_some(()))
}

/// Runs two futures side by side, until both have ended well or one has failed.
pub(crate) async fn try_both(a: impl Future<Output = Result>, b: impl Future<Output = Result>) -> Result {
    let mut futures: [Option<Pin<&mut dyn Future<Output = Result>>>; 2] = [Some(pin!(a)), Some(pin!(b))];
    until(|| {
        for slot in &mut futures {
            match slot.as_mut().and_then(|future| poll_once(future.as_mut())) {
                Some(Ok(())) => *slot = None,
                Some(error) => return Some(error),
                None => {}
            }
        }
        futures.iter().all(Option::is_none).then_some(Ok(()))
    })
    .await
}

/// An algorithm, chosen when its call begins. One of a single step is inlined into the caller and needs no memory, which
/// matters since the state of an `async fn` costs about as much as a hop.
pub(crate) enum Steps<'a, F> {
    One(F),
    Several(Pin<Box<dyn Future<Output = Result> + 'a>>),
}

impl<'a, F> Steps<'a, F> {
    #[inline(never)]
    pub fn several(future: impl Future<Output = Result> + 'a) -> Self {
        Self::Several(Box::pin(future))
    }
}

impl<F: Future<Output = Result> + Unpin> Future for Steps<'_, F> {
    type Output = Result;

    #[inline(always)]
    fn poll(self: Pin<&mut Self>, context: &mut Context) -> Poll<Result> {
        match self.get_mut() {
            Self::One(step) => Pin::new(step).poll(context),
            Self::Several(future) => future.as_mut().poll(context),
        }
    }
}
