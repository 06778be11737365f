//! A first-in, first-out buffer of bytes that never reallocates.
//!
//! A group has one for each of perhaps 100,000 keys. Buffers that all grow by reallocating leave the heap with about as
//! much free as in use, while chunks of one size leave no holes.

use std::io::{self, Read, Write};

/// With its link and its two positions, a chunk takes 96 bytes.
const CHUNK_BYTES: usize = 86;

/// Two stacks, so that a chunk needs only one link.
#[derive(Default)]
pub(super) struct ByteQueue {
    /// The oldest chunk is on top.
    front: ChunkStack,
    /// The newest is on top.
    back: ChunkStack,
}

#[derive(Default)]
struct ChunkStack(Option<Box<Chunk>>);

/// None is empty.
struct Chunk {
    below: ChunkStack,
    start: u8,
    end: u8,
    bytes: [u8; CHUNK_BYTES],
}

impl ChunkStack {
    fn push(&mut self, mut chunk: Box<Chunk>) {
        chunk.below.0 = self.0.take();
        self.0 = Some(chunk);
    }

    fn pop(&mut self) -> Option<Box<Chunk>> {
        let mut top = self.0.take()?;
        self.0 = top.below.0.take();
        Some(top)
    }
}

/// Dropping a long stack recursively would overflow the thread's.
impl Drop for ChunkStack {
    fn drop(&mut self) {
        while self.pop().is_some() {}
    }
}

impl ByteQueue {
    pub(super) fn is_empty(&self) -> bool {
        self.front.0.is_none() && self.back.0.is_none()
    }
}

impl Write for ByteQueue {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if !bytes.is_empty() && self.back.0.as_ref().is_none_or(|newest| usize::from(newest.end) == CHUNK_BYTES) {
            self.back.push(Box::new(Chunk { below: ChunkStack::default(), start: 0, end: 0, bytes: [0; _] }));
        }
        let Some(newest) = &mut self.back.0 else { return Ok(0) };
        let written = (&mut newest.bytes[newest.end.into()..]).write(bytes)?;
        newest.end += written as u8;
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Read for ByteQueue {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.front.0.is_none() {
            while let Some(chunk) = self.back.pop() {
                self.front.push(chunk);
            }
        }
        let Some(oldest) = &mut self.front.0 else { return Ok(0) };
        let read = (&oldest.bytes[oldest.start.into()..oldest.end.into()]).read(buffer)?;
        oldest.start += read as u8;
        if oldest.start == oldest.end {
            self.front.pop();
        }
        Ok(read)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_queue_is_dropped_without_recursion() {
        let mut queue = ByteQueue::default();
        queue.write_all(&vec![7; 20 << 20]).unwrap();
        assert_eq!((&mut queue).take(1).read(&mut [0; 2]).unwrap(), 1);
        assert_eq!(size_of::<Chunk>(), 96);
    }
}
