//! A frame is its length as a big-endian `u32`, and then a value in postcard's encoding.

use std::io::{self, ErrorKind};
use std::time::Duration;

use postcard::ser_flavors::Size;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

/// No node sends a frame this large, whatever the size of a message. A larger one is refused unread.
const MAX_FRAME_BYTES: u32 = 4 << 20;

/// Any ordered, two-way stream of bytes.
pub trait PeerSocket: AsyncRead + AsyncWrite + Unpin + Send {}

impl<S: AsyncRead + AsyncWrite + Unpin + Send> PeerSocket for S {}

pub(crate) async fn send(to: &mut (impl AsyncWrite + Unpin), value: &impl Serialize) -> io::Result<()> {
    send_through(&mut Vec::new(), to, value).await
}

/// As [`send`], for a series of large frames. Fresh memory for each would cost page faults.
pub(super) async fn send_through(
    frame: &mut Vec<u8>,
    to: &mut (impl AsyncWrite + Unpin),
    value: &impl Serialize,
) -> io::Result<()> {
    // A buffer that grows would copy a batch of records again.
    let len = postcard::serialize_with_flavor(value, Size::default()).expect("frames are plain data");
    frame.clear();
    frame.reserve_exact(4 + len);
    frame.extend((len as u32).to_be_bytes());
    postcard::to_io(value, &mut *frame).expect("frames are plain data");
    to.write_all(frame).await?;
    to.flush().await
}

/// Reads nothing beyond the frame. This is not cancel-safe.
pub(crate) async fn receive<T: DeserializeOwned>(from: &mut (impl AsyncRead + Unpin)) -> io::Result<T> {
    let len = from.read_u32().await?;
    if len > MAX_FRAME_BYTES {
        return Err(io::Error::new(ErrorKind::InvalidData, format!("a frame of {len} bytes is over the limit")));
    }
    let (mut frame, mut rest) = (Vec::with_capacity(len as usize), from.take(len.into()));
    while frame.len() < len as usize {
        if rest.read_buf(&mut frame).await? == 0 {
            return Err(ErrorKind::UnexpectedEof.into());
        }
    }
    postcard::from_bytes(&frame).map_err(|error| io::Error::new(ErrorKind::InvalidData, error))
}

pub(crate) async fn within<T>(time: Duration, work: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    tokio::time::timeout(time, work).await?
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_frame_that_claims_too_much_is_refused_without_waiting_for_it() {
        let (mut ours, mut theirs) = tokio::io::duplex(64);
        theirs.write_u32(MAX_FRAME_BYTES + 1).await.unwrap();
        assert_eq!(receive::<Vec<u8>>(&mut ours).await.unwrap_err().kind(), ErrorKind::InvalidData);
    }
}
