//! Streams a snapshot in chunks. Each end holds only a few in memory.

use std::io::{self, ErrorKind, Read};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use openraft::raft::SnapshotResponse;
use tokio::sync::{Mutex, watch};
use weir_core::StorageError;
use weir_core::replication::SnapshotReader;

use super::frames::{PeerSocket, receive, send, within};
use crate::host::blocking;
use crate::raft::{DamageFlag, Raft, RaftLog, RaftTypes, SnapshotContents, Vote, snapshot_of};

/// This is long because the receiver fsyncs and checks each segment before it reads on.
const STALL_TIMEOUT: Duration = Duration::from_secs(30);

pub(super) async fn send_snapshot(
    mut reader: SnapshotReader,
    chunk_bytes: usize,
    damage: &DamageFlag,
    mut stream: Box<dyn PeerSocket>,
) -> io::Result<SnapshotResponse<RaftTypes>> {
    loop {
        let chunk;
        (reader, chunk) = blocking(move || {
            let mut chunk = Vec::with_capacity(chunk_bytes);
            reader.by_ref().take(chunk_bytes as u64).read_to_end(&mut chunk).map(|_| (reader, Bytes::from(chunk)))
        })
        .await
        .inspect_err(|error| _ = error.get_ref().and_then(|cause| cause.downcast_ref()).map(|it| damage.note(it)))?;
        within(STALL_TIMEOUT, send(&mut stream, &chunk)).await?;
        if chunk.is_empty() {
            return within(STALL_TIMEOUT, receive(&mut stream)).await;
        }
    }
}

/// Receives one snapshot at a time.
#[derive(Default)]
pub(crate) struct SnapshotReceiver {
    receiving: Arc<Mutex<()>>,
    transfers_started: watch::Sender<u64>,
}

impl SnapshotReceiver {
    /// Returns once no snapshot is being stored or installed.
    pub(crate) async fn idle(&self) {
        drop(self.receiving.lock().await);
    }

    pub(crate) async fn install(
        &self,
        raft: &Raft,
        log: Arc<RaftLog>,
        vote: Vote,
        mut stream: Box<dyn PeerSocket>,
    ) -> io::Result<()> {
        // A new leader's transfer interrupts the current one, whose sender may have gone silent.
        self.transfers_started.send_modify(|count| *count += 1);
        let mut later_transfers = self.transfers_started.subscribe();
        let guard = self.receiving.clone().lock_owned().await;
        tracing::info!("receiving a snapshot");
        let mut next_chunk = async || {
            tokio::select! {
                chunk = within(STALL_TIMEOUT, receive::<Bytes>(&mut stream)) => chunk,
                _ = later_transfers.changed() => Err(ErrorKind::Interrupted.into()),
            }
        };
        // The guard stays with the files, and is released after they are gone.
        let (mut chunk, mut incoming) = (next_chunk().await?, (log.journal.receive(), guard));
        while !chunk.is_empty() {
            let storing = blocking(move || incoming.0.write(&chunk).map(|()| incoming).map_err(invalid));
            (incoming, chunk) = tokio::try_join!(storing, next_chunk())?;
        }
        let (writer, guard) = incoming;
        let stored = blocking(|| snapshot_of(SnapshotContents::Received(writer.finish()?.into(), guard)));
        let answer =
            raft.install_full_snapshot(vote, stored.await.map_err(invalid)?).await.map_err(io::Error::other)?;
        send(&mut stream, &answer).await
    }
}

fn invalid(error: StorageError) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, error)
}
