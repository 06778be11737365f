//! Two nodes prove to each other that they know the secret, without sending it. Numbers are big-endian.
//!
//! ```text
//! hello: "WEIRPEER" | newest version: u16 | oldest version: u16 | node: u64 | cluster, or 0: u64 | nonce: 32 bytes
//! proof: HMAC-SHA256 of the sender's side, the caller's hello and the callee's hello
//! ```
//!
//! The caller sends each of the two first, so an unauthenticated caller gets no proof to guess the secret from.

use std::io::{self, ErrorKind};

use bytes::{Buf, BufMut};
use ring::hmac;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::frames::PeerSocket;
use crate::raft::ClusterId;
use crate::{ClusterSecret, NodeId};

const MAGIC: &[u8] = b"WEIRPEER";
/// What this release can speak and read. A release that adds a message or a logged record raises it, and uses the
/// addition only once every member has that version.
pub const FEATURE_VERSION: u16 = 5;
/// Nodes of this version or a later one can be in a cluster with this release.
const OLDEST_VERSION: u16 = 5;
const HELLO_BYTES: usize = 60;
const PROOF_BYTES: usize = 32;
const CALLER: &[u8] = b"caller";
const CALLEE: &[u8] = b"called";

pub(super) struct PeerCredentials {
    key: hmac::Key,
    node: NodeId,
    cluster: Option<ClusterId>,
}

type HelloBytes = [u8; HELLO_BYTES];

/// Whether the error comes from a configuration mismatch, and not from a node that is down. TLS reports a mismatch as
/// invalid data.
pub fn is_mismatch(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::PermissionDenied | ErrorKind::InvalidData)
}

impl PeerCredentials {
    pub(super) fn new(secret: &ClusterSecret, node: NodeId, cluster: Option<ClusterId>) -> Self {
        Self { key: hmac::Key::new(hmac::HMAC_SHA256, secret.0.as_bytes()), node, cluster }
    }

    pub(super) async fn call(&self, stream: &mut dyn PeerSocket, expected: NodeId) -> io::Result<()> {
        let ours = self.hello();
        write(stream, &ours).await?;
        let theirs = read_hello(stream).await?;
        write(stream, self.proof(CALLER, [ours, theirs]).as_ref()).await?;
        self.check_proof(stream, CALLEE, [ours, theirs]).await?;
        match self.identify(&theirs)? {
            (node, _) if node == expected => Ok(()),
            (node, _) => Err(refusal(format!("node {node} is at its address"))),
        }
    }

    /// Returns the caller's id, and its cluster if it has one.
    pub(super) async fn answer(&self, stream: &mut dyn PeerSocket) -> io::Result<(NodeId, Option<ClusterId>)> {
        let (theirs, ours) = (read_hello(stream).await, self.hello());
        // The hello is sent even to a caller that speaks TLS, so that it can tell this node from one that is down.
        let sent = write(stream, &ours).await;
        let theirs = theirs?;
        sent?;
        if let Err(error) = self.check_proof(stream, CALLER, [theirs, ours]).await {
            // A zero proof fails the caller's check too, so that it can tell a wrong secret from a lost connection.
            _ = write(stream, &[0; PROOF_BYTES]).await;
            return Err(error);
        }
        write(stream, self.proof(CALLEE, [theirs, ours]).as_ref()).await?;
        self.identify(&theirs)
    }

    fn hello(&self) -> HelloBytes {
        let mut hello = [0; HELLO_BYTES];
        let mut fields = &mut hello[..];
        fields.put_slice(MAGIC);
        fields.put_u16(FEATURE_VERSION);
        fields.put_u16(OLDEST_VERSION);
        fields.put_u64(self.node);
        fields.put_u64(self.cluster.map_or(0, ClusterId::get));
        (0..4).for_each(|_| fields.put_u64(crate::host::random()));
        hello
    }

    /// The caller's hello is the first of the two.
    fn proof(&self, side: &[u8], hellos: [HelloBytes; 2]) -> hmac::Tag {
        hmac::sign(&self.key, &[side, hellos.as_flattened()].concat())
    }

    async fn check_proof(&self, stream: &mut dyn PeerSocket, side: &[u8], hellos: [HelloBytes; 2]) -> io::Result<()> {
        let mut proof = [0; PROOF_BYTES];
        stream.read_exact(&mut proof).await?;
        hmac::verify(&self.key, &[side, hellos.as_flattened()].concat(), &proof)
            .map_err(|_| refusal("its secret differs"))
    }

    fn identify(&self, hello: &HelloBytes) -> io::Result<(NodeId, Option<ClusterId>)> {
        let mut fields = &hello[MAGIC.len() + 4..];
        let (node, cluster) = (fields.get_u64(), ClusterId::new(fields.get_u64()));
        match self.cluster.zip(cluster) {
            Some((ours, theirs)) if ours != theirs => Err(refusal(format!("node {node} has another cluster's data"))),
            _ => Ok((node, cluster)),
        }
    }
}

async fn write(stream: &mut dyn PeerSocket, bytes: &[u8]) -> io::Result<()> {
    stream.write_all(bytes).await?;
    stream.flush().await
}

async fn read_hello(stream: &mut dyn PeerSocket) -> io::Result<HelloBytes> {
    let mut hello = [0; HELLO_BYTES];
    let (magic, rest) = hello.split_at_mut(MAGIC.len());
    // The magic is read byte by byte, since a TLS alert is shorter.
    for (byte, expected) in magic.iter_mut().zip(MAGIC) {
        *byte = stream.read_u8().await?;
        if byte != expected {
            return Err(refusal("it does not speak as a Weir node does, or only one side has cluster.tls_ca"));
        }
    }
    // The length of the rest may differ in another version.
    let (versions, rest) = rest.split_at_mut(4);
    stream.read_exact(versions).await?;
    check_version(versions)?;
    stream.read_exact(rest).await.map(|_| hello)
}

fn check_version(mut fields: &[u8]) -> io::Result<()> {
    let (newest, oldest) = (fields.get_u16(), fields.get_u16());
    if newest < OLDEST_VERSION || oldest > FEATURE_VERSION {
        let ours = format!("{OLDEST_VERSION} to {FEATURE_VERSION}");
        return Err(refusal(format!("it speaks peer protocol {oldest} to {newest}, and this release speaks {ours}")));
    }
    Ok(())
}

fn refusal(reason: impl Into<String>) -> io::Error {
    io::Error::new(ErrorKind::PermissionDenied, reason.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn node(secret: &str, id: NodeId, cluster: u64) -> PeerCredentials {
        PeerCredentials::new(&ClusterSecret(secret.into()), id, ClusterId::new(cluster))
    }

    async fn meet(caller: PeerCredentials, called: PeerCredentials) -> [String; 2] {
        let (mut ours, mut theirs) = tokio::io::duplex(256);
        let (call, answer) = tokio::join!(caller.call(&mut ours, 2), called.answer(&mut theirs));
        [call.map(|()| 2), answer.map(|(id, _)| id)]
            .map(|met| met.map_or_else(|error| error.to_string(), |id| format!("met {id}")))
    }

    #[tokio::test]
    async fn only_nodes_with_one_secret_and_one_history_meet() {
        assert_eq!(meet(node("a", 1, 7), node("a", 2, 7)).await, ["met 2", "met 1"]);
        assert_eq!(meet(node("a", 1, 0), node("a", 2, 7)).await, ["met 2", "met 1"]);
        assert_eq!(meet(node("a", 1, 7), node("b", 2, 7)).await, ["its secret differs"; 2]);
        assert_eq!(meet(node("a", 1, 7), node("a", 3, 7)).await[0], "node 3 is at its address");
        let strangers = meet(node("a", 1, 7), node("a", 2, 8)).await;
        assert_eq!(strangers, ["node 2 has another cluster's data", "node 1 has another cluster's data"]);
    }

    #[tokio::test]
    async fn a_version_out_of_reach_is_named() {
        for (newest, oldest) in [(9, 8), (1, 1)] {
            let (mut ours, mut theirs) = tokio::io::duplex(256);
            theirs.write_all(&[MAGIC, &[0, newest, 0, oldest]].concat()).await.unwrap();
            let refusal = node("a", 2, 0).answer(&mut ours).await.unwrap_err().to_string();
            assert_eq!(
                refusal,
                format!("it speaks peer protocol {oldest} to {newest}, and this release speaks 5 to 5")
            );
        }
    }

    #[tokio::test]
    async fn a_proof_is_good_only_once() {
        let (caller, called) = (node("a", 1, 0), node("a", 2, 0));
        let (mut ours, mut theirs) = tokio::io::duplex(256);
        let hello = caller.hello();
        let overheard = caller.proof(CALLER, [hello, called.hello()]);
        theirs.write_all(&[&hello, overheard.as_ref()].concat()).await.unwrap();
        assert_eq!(called.answer(&mut ours).await.unwrap_err().kind(), ErrorKind::PermissionDenied);
    }
}
