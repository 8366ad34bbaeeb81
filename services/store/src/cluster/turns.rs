//! Keeps a log's events in order while its stream changes.
//!
//! An event that was sent to a stream which has gone must be sent again before any later one is sent at all.

use std::{
    collections::{BTreeMap, BTreeSet},
    future::poll_fn,
    mem,
    sync::Arc,
    task::{Poll, Waker},
};

use parking_lot::Mutex;

pub(super) struct Turns<Writer>(Mutex<State<Writer>>);

struct State<Writer> {
    issued: u64,
    writer: Option<Arc<Writer>>,
    /// Not sent yet, or sent with an earlier writer. Only the first of these may send.
    waiting: BTreeMap<u64, Option<Waker>>,
    /// Sent with the present writer.
    in_flight: BTreeSet<u64>,
}

/// One event's place in the order, until it is dropped.
pub(super) struct Turn<Writer> {
    turns: Arc<Turns<Writer>>,
    number: u64,
}

impl<Writer> Turns<Writer> {
    pub fn new() -> Arc<Self> {
        Arc::new(Self(Mutex::new(State {
            issued: 0,
            writer: None,
            waiting: BTreeMap::new(),
            in_flight: BTreeSet::new(),
        })))
    }

    pub fn take(self: &Arc<Self>) -> Turn<Writer> {
        let state = &mut *self.0.lock();
        state.issued += 1;
        state.waiting.insert(state.issued, None);
        Turn { turns: self.clone(), number: state.issued }
    }

    /// Stops using `writer`. Nothing more is sent until the fate of all that it sent is known.
    pub fn retire(&self, writer: &Arc<Writer>) {
        let state = &mut *self.0.lock();
        if state.writer.take_if(|present| Arc::ptr_eq(present, writer)).is_some() {
            state.waiting.extend(mem::take(&mut state.in_flight).into_iter().map(|number| (number, None)));
        }
    }
}

impl<Writer> State<Writer> {
    fn stop_waiting(&mut self, number: u64) {
        if self.waiting.remove(&number).is_some()
            && let Some(waker) = self.waiting.values_mut().next().and_then(Option::take)
        {
            waker.wake();
        }
    }
}

impl<Writer> Turn<Writer> {
    /// Waits until this event may be sent. Returns the present writer, if there is one.
    pub async fn wait(&self) -> Option<Arc<Writer>> {
        poll_fn(|context| {
            let state = &mut *self.turns.0.lock();
            if state.waiting.keys().next() == Some(&self.number) {
                return Poll::Ready(state.writer.clone());
            }
            state.waiting.insert(self.number, Some(context.waker().clone()));
            Poll::Pending
        })
        .await
    }

    pub fn install(&self, writer: &Arc<Writer>) {
        self.turns.0.lock().writer = Some(writer.clone());
    }

    /// Lets the next event go.
    pub fn sent_with(&self, writer: &Arc<Writer>) {
        let state = &mut *self.turns.0.lock();
        if state.writer.as_ref().is_some_and(|present| Arc::ptr_eq(present, writer)) {
            state.in_flight.insert(self.number);
            state.stop_waiting(self.number);
        }
    }
}

impl<Writer> Drop for Turn<Writer> {
    fn drop(&mut self) {
        let state = &mut *self.turns.0.lock();
        state.in_flight.remove(&self.number);
        state.stop_waiting(self.number);
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn events_that_met_a_stream_that_had_gone_are_sent_again_in_order_and_before_later_ones() {
        let (turns, old, new) = (Turns::new(), Arc::new("old"), Arc::new("new"));
        let may_send = |turn: &Turn<_>| turn.wait().now_or_never().is_some();
        let [one, two, three] = [(); 3].map(|()| turns.take());
        one.install(&old);
        one.sent_with(&old);
        two.sent_with(&old);
        assert!(may_send(&three));

        turns.retire(&old);
        assert_eq!([&one, &two, &three].map(may_send), [true, false, false]);
        one.install(&new);
        one.sent_with(&new);
        turns.retire(&old);
        assert_eq!([&two, &three].map(may_send), [true, false]);
        drop(two);
        assert_eq!(three.wait().now_or_never(), Some(Some(new)));
    }
}
