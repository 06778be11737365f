//! Bytes from a client, read in batches and handed over in place.

use std::cell::RefCell;
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, ReadBuf};

/// The most that one turn reads.
pub(super) const BATCH_BYTES: usize = 256 << 10;

thread_local! {
    /// Shared by a thread's connections. A batch is read into the second half, which leaves room to put the start of
    /// its first frame in front of it.
    static BUFFER: RefCell<Vec<u8>> = RefCell::new(vec![0; 2 * BATCH_BYTES]);
}

/// Why a batch ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ReadOutcome {
    /// The task will be woken when there is more.
    Drained,
    Full,
    /// The client has closed its side, or the connection has failed.
    Last,
}

/// The start of a frame whose end has not arrived, which is all that a connection keeps between reads.
#[derive(Default)]
pub(super) struct InputBuffer {
    partial: Vec<u8>,
}

impl InputBuffer {
    /// Reads up to `limit` bytes, and offers any to `consume`, which returns how many it took.
    pub(super) fn read(
        &mut self,
        stream: &mut (impl AsyncRead + Unpin),
        cx: &mut Context<'_>,
        limit: usize,
        consume: impl FnOnce(&[u8]) -> usize,
    ) -> (usize, ReadOutcome) {
        BUFFER.with_borrow_mut(|buffer| {
            let (fresh, batch) = fill(&mut buffer[BATCH_BYTES..][..limit], stream, cx);
            let end = BATCH_BYTES + fresh;
            // Copying only the smaller piece keeps the work linear for a frame of any size.
            if fresh > self.partial.len() {
                let start = BATCH_BYTES - self.partial.len();
                buffer[start..BATCH_BYTES].copy_from_slice(&self.partial);
                let taken = consume(&buffer[start..end]);
                self.partial = buffer[start + taken..end].to_vec();
            } else if fresh > 0 {
                self.append(&buffer[BATCH_BYTES..end], consume);
            }
            (fresh, batch)
        })
    }

    pub(super) fn len(&self) -> usize {
        self.partial.len()
    }

    /// Offers `bytes` to `consume`, behind what it left before.
    pub(super) fn append(&mut self, bytes: &[u8], consume: impl FnOnce(&[u8]) -> usize) {
        self.partial.extend_from_slice(bytes);
        let taken = consume(&self.partial);
        if taken > 0 {
            self.partial = self.partial[taken..].to_vec();
        }
    }
}

/// After a short read tokio knows that the socket is empty, so the poll that ends this loop makes no system call.
fn fill(buffer: &mut [u8], stream: &mut (impl AsyncRead + Unpin), cx: &mut Context<'_>) -> (usize, ReadOutcome) {
    let mut buffer = ReadBuf::new(buffer);
    loop {
        let filled = buffer.filled().len();
        if buffer.remaining() == 0 {
            return (filled, ReadOutcome::Full);
        }
        match Pin::new(&mut *stream).poll_read(cx, &mut buffer) {
            Poll::Pending => return (filled, ReadOutcome::Drained),
            Poll::Ready(Ok(())) if buffer.filled().len() > filled => {}
            Poll::Ready(_) => return (filled, ReadOutcome::Last),
        }
    }
}
