//! One end of a connection between a node and the leader, as two buffers. Whoever has the socket moves the bytes.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;
use std::task::{Poll, Waker};

use bytes::{Buf, Bytes, BytesMut};
use parking_lot::Mutex;

/// A larger buffer is freed once it is empty.
pub(super) const KEPT_BYTES: usize = 1 << 20;

#[derive(Default)]
struct PortState {
    /// A socket's bytes arrive in `received`. Within one process, frames arrive whole and are not copied.
    received: BytesMut,
    whole_frames: VecDeque<Bytes>,
    has_heard: bool,
    unsent: VecDeque<Bytes>,
    is_closed: bool,
    link: Option<Waker>,
    socket: Option<Waker>,
}

/// The socket's side. Dropping it says that the connection has ended.
pub struct LinkPort(Arc<Mutex<PortState>>);

/// The link's side. Dropping it closes the connection, after what has been sent.
pub(crate) struct PortEnd(Arc<Mutex<PortState>>);

impl LinkPort {
    /// Hands over bytes that have arrived.
    pub fn receive(&self, bytes: &[u8]) {
        let mut state = self.0.lock();
        state.received.extend_from_slice(bytes);
        state.note_arrival();
    }

    /// Takes the bytes to send, in order. None once the connection is to be closed.
    pub fn poll_transmit(&self, waker: &Waker) -> Poll<Option<VecDeque<Bytes>>> {
        let mut state = self.0.lock();
        if !state.unsent.is_empty() {
            return Poll::Ready(Some(mem::take(&mut state.unsent)));
        }
        state.socket = Some(waker.clone());
        if state.is_closed { Poll::Ready(None) } else { Poll::Pending }
    }

    /// Ready once the link is done with the connection. Call it from the task that [transmits](Self::poll_transmit).
    pub fn poll_closed(&self, waker: &Waker) -> Poll<()> {
        let mut state = self.0.lock();
        state.socket.get_or_insert_with(|| waker.clone());
        if state.is_closed { Poll::Ready(()) } else { Poll::Pending }
    }

    /// Carries a connection within one process: moves what each end has sent to the other. Ready once either has
    /// closed.
    pub fn poll_exchange(&self, other: &Self, waker: &Waker) -> Poll<()> {
        let mut is_closed = false;
        for (from, to) in [(self, other), (other, self)] {
            while let Poll::Ready(frames) = from.poll_transmit(waker) {
                let Some(frames) = frames else {
                    is_closed = true;
                    break;
                };
                let mut state = to.0.lock();
                state.whole_frames.extend(frames);
                state.note_arrival();
            }
        }
        if is_closed { Poll::Ready(()) } else { Poll::Pending }
    }
}

impl PortEnd {
    pub(crate) fn open() -> (Self, LinkPort) {
        let state = Arc::<Mutex<PortState>>::default();
        (Self(state.clone()), LinkPort(state))
    }

    /// Whether any byte has arrived since the last call. `waker` is woken by the next, and when the connection ends.
    pub(crate) fn has_heard(&self, waker: &Waker) -> bool {
        let mut state = self.0.lock();
        state.link.get_or_insert_with(|| waker.clone()).clone_from(waker);
        mem::take(&mut state.has_heard)
    }

    /// The next frame that has arrived whole, without its length.
    pub(crate) fn next_frame(&self) -> Option<Bytes> {
        let PortState { received, whole_frames, .. } = &mut *self.0.lock();
        if let Some(mut frame) = whole_frames.pop_front() {
            frame.advance(4);
            return Some(frame);
        }
        let len = u32::from_be_bytes(*received.first_chunk()?) as usize;
        if received.len() - 4 < len {
            return None;
        }
        received.advance(4);
        let frame = received.split_to(len).freeze();
        if received.is_empty() && len > KEPT_BYTES {
            *received = BytesMut::new();
        }
        Some(frame)
    }

    pub(crate) fn send(&self, frame: Bytes) {
        let mut state = self.0.lock();
        state.unsent.push_back(frame);
        state.socket.take().into_iter().for_each(Waker::wake);
    }

    /// Frames that came before the end can still be taken.
    pub(crate) fn is_closed(&self) -> bool {
        self.0.lock().is_closed
    }
}

impl PortState {
    fn note_arrival(&mut self) {
        self.has_heard = true;
        self.link.iter().for_each(Waker::wake_by_ref);
    }

    fn close(&mut self) {
        self.is_closed = true;
        self.link.take().into_iter().chain(self.socket.take()).for_each(Waker::wake);
    }
}

impl Drop for LinkPort {
    fn drop(&mut self) {
        self.0.lock().close();
    }
}

impl Drop for PortEnd {
    fn drop(&mut self) {
        self.0.lock().close();
    }
}
