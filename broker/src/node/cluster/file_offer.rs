//! Takes the shared sections of a node's file to the leader, which applies what is news in them.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::sleep;
use weir_cluster::{ForwardedRequest, ForwardedStream, NodeId};
use weir_metadata::{Command, Key};

use super::ClusterNode;
use super::leader_router::LeaderRoute;
use crate::node::{NodeFile, ServingEngine};

const RETRY_AFTER: Duration = Duration::from_millis(100);

/// A wire format. The answer is a `Result<(), String>`.
#[derive(Serialize, Deserialize)]
struct OfferedFile {
    objects: Vec<(Key, String)>,
    first_administrator: Option<(Key, Option<Arc<str>>)>,
    is_reload: bool,
}

impl ClusterNode {
    /// Returns once a leader has committed the file, or has refused it. Offering one twice changes nothing.
    pub(crate) async fn offer_file(&self, file: &Arc<NodeFile>) -> Result<(), String> {
        loop {
            let answer = match self.route_to_leader(ForwardedRequest::File).await {
                LeaderRoute::Local(serving) => self.apply_offered(self.cluster.id(), file.clone(), serving).await,
                LeaderRoute::Remote(leader, mut stream) => tokio::select! {
                    answer = ask(&mut stream, file) => answer.ok(),
                    () = self.leader_changed(leader) => None,
                },
            };
            match answer {
                Some(answer) => return answer,
                None => sleep(RETRY_AFTER).await,
            }
        }
    }

    /// Answers another node's offer.
    pub(super) async fn serve_file_offer(&self, request: ForwardedStream, serving: Arc<ServingEngine>) -> Option<()> {
        let (from, mut stream) = (request.from, request.accept().await.ok()?);
        let OfferedFile { objects, first_administrator, is_reload } = receive(&mut stream).await.ok()?;
        let first_administrator = first_administrator.map(|(key, text)| Command { key, text, place: None });
        let file = NodeFile { document: objects.into_iter().collect(), first_administrator, is_reload };
        send(&mut stream, &self.apply_offered(from, file.into(), serving).await?).await.ok()
    }

    /// None if the term ends first.
    async fn apply_offered(
        &self,
        from: NodeId,
        file: Arc<NodeFile>,
        serving: Arc<ServingEngine>,
    ) -> Option<Result<(), String>> {
        tokio::select! {
            applied = serving.clone().apply_file(file, self.node.file_origin(from)) => Some(applied),
            () = serving.ended() => None,
        }
    }
}

async fn ask(stream: &mut (impl AsyncRead + AsyncWrite + Unpin), file: &NodeFile) -> io::Result<Result<(), String>> {
    let objects = file.document.objects().map(|(key, text)| (key.clone(), text.to_owned())).collect();
    let first_administrator = file.first_administrator.clone().map(|user| (user.key, user.text));
    send(stream, &OfferedFile { objects, first_administrator, is_reload: file.is_reload }).await?;
    receive(stream).await
}

/// The frames between nodes are too small for a file with very many users.
async fn send(to: &mut (impl AsyncWrite + Unpin), value: &impl Serialize) -> io::Result<()> {
    let bytes = postcard::to_stdvec(value).map_err(io::Error::other)?;
    to.write_u64(bytes.len() as u64).await?;
    to.write_all(&bytes).await?;
    to.flush().await
}

async fn receive<T: DeserializeOwned>(from: &mut (impl AsyncRead + Unpin)) -> io::Result<T> {
    let (len, mut bytes) = (from.read_u64().await?, Vec::new());
    from.take(len).read_to_end(&mut bytes).await?;
    postcard::from_bytes(&bytes).map_err(io::Error::other)
}
