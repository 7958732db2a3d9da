//! Wraps each poll of a future.

use std::pin::Pin;
use std::task::{Context, Poll};

pin_project_lite::pin_project! {
    struct PollWith<F, W> {
        #[pin]
        future: F,
        wrapper: W,
    }
}

/// A future that `wrapper` polls. An `async fn` would hold `future` twice, as its argument and pinned,
/// and a few of those inside each other make a load too large for a small stack.
pub(crate) fn poll_with<F, T>(
    future: F,
    wrapper: impl FnMut(Pin<&mut F>, &mut Context<'_>) -> Poll<T>,
) -> impl Future<Output = T> {
    PollWith { future, wrapper }
}

impl<F, T, W: FnMut(Pin<&mut F>, &mut Context<'_>) -> Poll<T>> Future for PollWith<F, W> {
    type Output = T;

    #[inline]
    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<T> {
        let this = self.project();
        (this.wrapper)(this.future, context)
    }
}
