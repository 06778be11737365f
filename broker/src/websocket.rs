//! A WebSocket as a flow of bytes, for MQTT in browsers. Packets need not line up with its messages.

use std::io::{self, ErrorKind, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use futures_util::{SinkExt, StreamExt};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_tungstenite::tungstenite::handshake::server::{Request, Response};
use tokio_tungstenite::tungstenite::http::HeaderValue;
use tokio_tungstenite::tungstenite::http::header::SEC_WEBSOCKET_PROTOCOL;
use tokio_tungstenite::tungstenite::protocol::WebSocketConfig;
use tokio_tungstenite::tungstenite::{Error, Message};
use tokio_tungstenite::{WebSocketStream, accept_hdr_async_with_config};

use crate::connection::Stream;

/// The library keeps its buffers at the size they reach, so both start and stay small.
const READ_BUFFER_BYTES: usize = 8 << 10;
const MAX_SENT_MESSAGE_BYTES: usize = 64 << 10;
/// Room for a topic and properties beside the largest body.
const PACKET_OVERHEAD_BYTES: usize = 2 << 20;

pub(crate) struct WebSocket<S> {
    socket: WebSocketStream<S>,
    unread: Bytes,
}

impl<S: Stream> WebSocket<S> {
    /// Answers the HTTP request that opens a WebSocket, whatever its path.
    pub(crate) async fn accept(stream: S, max_message_bytes: u64) -> Result<Self, Error> {
        let limit = Some(max_message_bytes as usize + PACKET_OVERHEAD_BYTES);
        let config = WebSocketConfig::default().read_buffer_size(READ_BUFFER_BYTES).write_buffer_size(0);
        let config = config.max_message_size(limit).max_frame_size(limit);
        let answer = |request: &Request, response| Ok(with_subprotocol(request, response));
        let socket = accept_hdr_async_with_config(stream, answer, Some(config)).await?;
        Ok(Self { socket, unread: Bytes::new() })
    }
}

/// A browser gives up unless one of the subprotocols that it offered is chosen. The second is MQTT 3.1's.
fn with_subprotocol(request: &Request, mut response: Response) -> Response {
    let lists = request.headers().get_all(SEC_WEBSOCKET_PROTOCOL).iter().filter_map(|list| list.to_str().ok());
    let offered: Vec<_> = lists.flat_map(|list| list.split(',')).map(str::trim).collect();
    if let Some(name) = ["mqtt", "mqttv3.1"].into_iter().find(|name| offered.contains(name)) {
        response.headers_mut().insert(SEC_WEBSOCKET_PROTOCOL, HeaderValue::from_static(name));
    }
    response
}

impl<S: Stream> AsyncRead for WebSocket<S> {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        while self.unread.is_empty() {
            self.unread = match ready!(self.socket.poll_next_unpin(cx)) {
                Some(Ok(Message::Binary(bytes))) => bytes,
                Some(Ok(Message::Text(_))) => return Poll::Ready(Err(malformed("MQTT goes in binary messages"))),
                Some(Err(Error::Capacity(error))) => return Poll::Ready(Err(malformed(&error.to_string()))),
                Some(Err(error)) => return Poll::Ready(Err(io::Error::other(error))),
                Some(Ok(Message::Close(_))) | None => return Poll::Ready(Ok(())),
                Some(Ok(_)) => Bytes::new(),
            };
        }
        let len = self.unread.len().min(buffer.remaining());
        buffer.put_slice(&self.unread[..len]);
        self.unread.advance(len);
        Poll::Ready(Ok(()))
    }
}

fn malformed(reason: &str) -> io::Error {
    tracing::warn!(reason, "WebSocket connection closed");
    ErrorKind::InvalidData.into()
}

impl<S: Stream> AsyncWrite for WebSocket<S> {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        ready!(self.socket.poll_ready_unpin(cx)).map_err(io::Error::other)?;
        let mut message = Vec::new();
        for part in parts {
            message.extend_from_slice(&part[..part.len().min(MAX_SENT_MESSAGE_BYTES - message.len())]);
        }
        let len = message.len();
        Poll::Ready(self.socket.start_send_unpin(Message::binary(message)).map(|()| len).map_err(io::Error::other))
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.socket.poll_flush_unpin(cx).map_err(io::Error::other)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.socket.poll_close_unpin(cx).map_err(io::Error::other)
    }
}
