//! A first-in, first-out buffer of bytes that never reallocates.
//!
//! A group has one for each of perhaps 100,000 keys. Buffers that all grow by reallocating leave the heap with about as
//! much free as in use, while chunks of one size leave no holes.

use std::collections::LinkedList;
use std::io::{self, Read, Write};

/// With its two links, a chunk takes 128 bytes.
const CHUNK_BYTES: u8 = 112;

#[derive(Default)]
pub(super) struct ByteQueue {
    chunks: LinkedList<[u8; CHUNK_BYTES as usize]>,
    /// Where the bytes begin in the first chunk, and where they end in the last.
    start: u8,
    end: u8,
}

impl ByteQueue {
    pub(super) fn is_empty(&self) -> bool {
        self.chunks.is_empty()
    }
}

impl Write for ByteQueue {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if !bytes.is_empty() && (self.is_empty() || self.end == CHUNK_BYTES) {
            self.chunks.push_back([0; _]);
            self.end = 0;
        }
        let written = self.chunks.back_mut().map_or(Ok(0), |last| (&mut last[self.end.into()..]).write(bytes))?;
        self.end += written as u8;
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Read for ByteQueue {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let end = if self.chunks.len() == 1 { self.end } else { CHUNK_BYTES };
        let read = self.chunks.front().map_or(Ok(0), |first| (&first[self.start.into()..end.into()]).read(buffer))?;
        self.start += read as u8;
        if self.start == end {
            self.chunks.pop_front();
            self.start = 0;
        }
        Ok(read)
    }
}
