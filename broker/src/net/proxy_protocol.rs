//! Reads the header in which a load balancer names its client, in version 1 or 2 of HAProxy's PROXY protocol.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;

use ppp::{v1, v2};
use tokio::io::{AsyncRead, AsyncReadExt};

const MAX_V1_BYTES: usize = 107;
/// A load balancer's own fields take a few hundred bytes at most.
const MAX_V2_BYTES: usize = 4096;
/// It ends with the length of the rest.
const V2_FIXED_BYTES: usize = 16;

/// Returns the client's address, or the proxy's own if the header has none, as in a health check. It reads nothing
/// beyond the header.
pub(super) async fn client_address(socket: &mut (impl AsyncRead + Unpin), proxy: SocketAddr) -> io::Result<SocketAddr> {
    let mut header = Vec::new();
    extend(socket, &mut header, v1::PROTOCOL_PREFIX.len()).await?;
    let client = if header == v1::PROTOCOL_PREFIX.as_bytes() {
        while !header.ends_with(b"\n") && header.len() < MAX_V1_BYTES {
            extend(socket, &mut header, 1).await?;
        }
        source_in_v1(&header)?
    } else if v2::PROTOCOL_PREFIX.starts_with(&header) {
        let missing = V2_FIXED_BYTES - header.len();
        extend(socket, &mut header, missing).await?;
        let rest = usize::from(u16::from_be_bytes([header[V2_FIXED_BYTES - 2], header[V2_FIXED_BYTES - 1]]));
        if rest > MAX_V2_BYTES {
            return Err(invalid("it is over 4 KiB"));
        }
        extend(socket, &mut header, rest).await?;
        source_in_v2(&header)?
    } else {
        return Err(invalid("the connection does not begin with one"));
    };
    // The loopback of another machine must not pass for this one's, which some users may log in from.
    let is_loopback = |address: &SocketAddr| address.ip().to_canonical().is_loopback();
    Ok(client.filter(|client| !is_loopback(client) || is_loopback(&proxy)).unwrap_or(proxy))
}

async fn extend(socket: &mut (impl AsyncRead + Unpin), header: &mut Vec<u8>, more: usize) -> io::Result<()> {
    let start = header.len();
    header.resize(start + more, 0);
    socket.read_exact(&mut header[start..]).await.map(drop)
}

fn source_in_v1(header: &[u8]) -> io::Result<Option<SocketAddr>> {
    Ok(match v1::Header::try_from(header).map_err(invalid)?.addresses {
        v1::Addresses::Tcp4(it) => Some((it.source_address, it.source_port).into()),
        v1::Addresses::Tcp6(it) => Some((it.source_address, it.source_port).into()),
        v1::Addresses::Unknown => None,
    })
}

fn source_in_v2(header: &[u8]) -> io::Result<Option<SocketAddr>> {
    let header = v2::Header::try_from(header).map_err(invalid)?;
    Ok(match (header.command, header.addresses) {
        (v2::Command::Proxy, v2::Addresses::IPv4(it)) => Some((it.source_address, it.source_port).into()),
        (v2::Command::Proxy, v2::Addresses::IPv6(it)) => Some((it.source_address, it.source_port).into()),
        _ => None,
    })
}

fn invalid(cause: impl ToString) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, cause.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    const PROXY: &str = "10.0.0.1:9";

    fn in_v2(command: u8, family: u8, rest: &[u8]) -> Vec<u8> {
        [v2::PROTOCOL_PREFIX, &[command, family], &(rest.len() as u16).to_be_bytes(), rest].concat()
    }

    /// The address, and what is left unread of a header that is followed by `next`.
    async fn read(header: &[u8]) -> io::Result<(String, Vec<u8>)> {
        let bytes = [header, b"next"].concat();
        let mut rest = &bytes[..];
        Ok((client_address(&mut rest, PROXY.parse().unwrap()).await?.to_string(), rest.to_vec()))
    }

    #[tokio::test]
    async fn the_client_is_read_and_nothing_more() {
        let addresses = [192, 0, 2, 7, 10, 0, 0, 2, 0, 5, 7, 91];
        for (header, expected) in [
            (b"PROXY TCP4 192.0.2.7 10.0.0.2 5 1883\r\n".to_vec(), "192.0.2.7:5"),
            (b"PROXY TCP6 2001:db8::7 ::1 5 1883\r\n".to_vec(), "[2001:db8::7]:5"),
            (b"PROXY UNKNOWN\r\n".to_vec(), PROXY),
            (b"PROXY TCP4 127.0.0.1 127.0.0.1 5 1883\r\n".to_vec(), PROXY),
            (b"PROXY TCP6 ::ffff:127.0.0.1 ::1 5 1883\r\n".to_vec(), PROXY),
            (in_v2(0x21, 0x11, &addresses), "192.0.2.7:5"),
            (in_v2(0x21, 0x11, &[&addresses[..], &[0xEA, 0, 2, 1, 1]].concat()), "192.0.2.7:5"),
            (in_v2(0x20, 0x11, &addresses), PROXY),
            (in_v2(0x20, 0, &[]), PROXY),
        ] {
            assert_eq!(read(&header).await.unwrap(), (expected.to_owned(), b"next".to_vec()), "{header:?}");
        }
    }

    #[tokio::test]
    async fn anything_else_is_refused() {
        for header in [
            b"\x10\x0c\0\x04MQTT".to_vec(),
            b"PROXY TCP4 192.0.2.7\r\n".to_vec(),
            b"PROXY TCP4 192.0.2.7 10.0.0.2 5 1883\n".to_vec(),
            b"PROXY \r\xff\n".to_vec(),
            "PROXY \r\u{e9}\n".into(),
            [&b"PROXY "[..], &[b'x'; 200]].concat(),
            in_v2(0x21, 0x11, &[1, 2, 3]),
            in_v2(0x31, 0x11, &[0; 12]),
            in_v2(0x21, 0x11, &[0; 5000]),
        ] {
            assert_eq!(read(&header).await.unwrap_err().kind(), ErrorKind::InvalidData, "{header:?}");
        }
    }
}
