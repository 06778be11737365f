//! A first-in, first-out list of offsets that takes a few bytes for each at most.

use std::mem;

use weir_model::Offset;

use super::byte_queue::ByteQueue;

/// Holds the offsets as runs with a constant step. The offsets of a hot key are one run, and so are those of each of
/// many keys that are published in turn.
#[derive(Default)]
pub(super) struct OffsetQueue {
    /// The runs between `front` and `back`, encoded.
    closed: ByteQueue,
    /// The run that is being taken from, and the one that is being added to.
    front: OffsetRun,
    back: OffsetRun,
    last_popped: Offset,
    last_pushed: Offset,
}

#[derive(Clone, Copy, Default)]
struct OffsetRun {
    step: i64,
    len: u64,
}

impl OffsetRun {
    /// The step's lowest bit says whether a length follows, since most irregular runs have one offset.
    fn write_to(self, bytes: &mut ByteQueue) {
        postcard::to_io(&(self.step << 1 | i64::from(self.len > 1)), &mut *bytes).expect("it is plain data");
        if self.len > 1 {
            postcard::to_io(&self.len, bytes).expect("it is plain data");
        }
    }

    fn take_from(bytes: &mut ByteQueue) -> Option<Self> {
        let (step, _): (i64, _) = postcard::from_io((&mut *bytes, &mut [])).ok()?;
        let len = if step & 1 == 0 { 1 } else { postcard::from_io((bytes, &mut [])).ok()?.0 };
        Some(Self { step: step >> 1, len })
    }
}

impl OffsetQueue {
    /// An empty list, as if `offset` had just been taken from it.
    pub(super) fn after(offset: Offset) -> Self {
        Self { last_popped: offset, last_pushed: offset, ..Self::default() }
    }

    pub(super) fn last_popped(&self) -> Offset {
        self.last_popped
    }

    pub(super) fn push(&mut self, offset: Offset) {
        let step = offset.0.wrapping_sub(self.last_pushed.0).cast_signed();
        if self.back.len > 0 && self.back.step != step {
            let full = mem::take(&mut self.back);
            if self.front.len == 0 && self.closed.is_empty() {
                self.front = full
            } else {
                full.write_to(&mut self.closed)
            }
        }
        self.back = OffsetRun { step, len: self.back.len + 1 };
        self.last_pushed = offset;
    }

    pub(super) fn peek(&mut self) -> Option<Offset> {
        if self.front.len == 0 {
            let closed = if self.closed.is_empty() { None } else { OffsetRun::take_from(&mut self.closed) };
            self.front = closed.unwrap_or_else(|| mem::take(&mut self.back));
        }
        (self.front.len > 0).then(|| Offset(self.last_popped.0.wrapping_add_signed(self.front.step)))
    }

    pub(super) fn pop(&mut self) -> Option<Offset> {
        self.last_popped = self.peek()?;
        self.front.len -= 1;
        Some(self.last_popped)
    }
}

#[cfg(test)]
mod tests {
    use std::iter;

    use super::*;

    #[test]
    fn it_gives_back_what_it_was_given_and_regular_steps_take_no_space() {
        let mut queue = OffsetQueue::after(Offset(5));
        let offsets = Vec::from_iter(
            [6, 7, 8, 10, 12, 300, 3, 2, 1, 301, 1 << 40].into_iter().chain((1..9999).map(|n| (1 << 40) + 3 * n)),
        );
        offsets[..2].iter().for_each(|&offset| queue.push(Offset(offset)));
        assert_eq!(queue.pop(), Some(Offset(6)));
        offsets[2..].iter().for_each(|&offset| queue.push(Offset(offset)));
        assert_eq!(queue.back.len, 9998);
        assert_eq!(Vec::from_iter(iter::from_fn(|| queue.pop()).map(|offset| offset.0)), offsets[1..]);
    }

    #[test]
    fn irregular_steps_come_back_across_chunks() {
        let (mut queue, offset) = (OffsetQueue::default(), |n: u64| Offset(n * n * 7919 % 1_000_003));
        for round in 0..20 {
            (0..300).for_each(|n| queue.push(offset(round * 300 + n)));
            assert!((0..150).all(|n| queue.pop() == Some(offset(round * 150 + n))));
        }
        assert!(iter::from_fn(|| queue.pop()).eq((3000..6000).map(offset)) && queue.closed.is_empty());
    }
}
