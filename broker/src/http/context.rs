//! What a route works with: the context of one request.

use std::future::poll_fn;
use std::mem;
use std::panic::resume_unwind;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use axum::extract::{FromRequestParts, Query};
use axum::http::request::Parts;
use serde::Deserialize;
use tokio::time::timeout;
use utoipa::IntoParams;
use weir_access::Principal;
use weir_core::{Engine, Lsn};
use weir_gateway::{Backpressure, Gateway, PendingAnswer, PublishResult, Publisher, VirtualHostError};
use weir_model::{Protocol, QuotedText, Refusal};

use super::error::{ApiError, Result};
use super::login::check_host;
use crate::clock;
use crate::node::{Node, ServingEngine, committed};

/// The engine in the request's virtual host, and a user who may enter that host.
#[derive(Clone)]
pub(super) struct ApiRequest {
    pub engine: Engine,
    pub serving: Arc<ServingEngine>,
    pub principal: Principal,
    pub node: Arc<Node>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct VirtualHostQuery {
    /// The virtual host.
    #[param(default = "/")]
    vhost: Option<String>,
}

impl FromRequestParts<Arc<Node>> for ApiRequest {
    type Rejection = ApiError;

    async fn from_request_parts(request: &mut Parts, node: &Arc<Node>) -> Result<Self> {
        let principal = request.extensions.get::<Principal>().expect("every route is behind a login");
        let api = Self::new(node, principal)?;
        let Query(VirtualHostQuery { vhost }) = Query::try_from_uri(&request.uri).map_err(ApiError::bad_request)?;
        // These routes show what is in any virtual host that the user may enter, which need not include `/`.
        let path = request.uri.path();
        let spans_hosts = path.starts_with("/connections") || (path == "/vhosts" && request.method.is_safe());
        if spans_hosts && vhost.is_none() { Ok(api) } else { api.in_host(vhost.as_deref().unwrap_or("/")) }
    }
}

impl ApiRequest {
    /// It is in the virtual host `/`, which the user's access has not been checked for.
    pub(super) fn new(node: &Arc<Node>, principal: &Principal) -> Result<Self> {
        let serving = node.serving().ok_or_else(ApiError::recovering)?;
        Ok(Self { engine: serving.engine.clone(), serving, principal: principal.clone(), node: node.clone() })
    }

    pub(super) fn in_host(&self, name: &str) -> Result<Self> {
        check_host(&self.principal, name)?;
        let unknown =
            || ApiError::not_found("no-such-vhost", format_args!("no virtual host {}", QuotedText::from(name)));
        Ok(Self { engine: self.serving.engine.in_virtual_host(name).ok_or_else(unknown)?, ..self.clone() })
    }

    /// A gateway that allows what a connection of the user's would. It wakes the calling task.
    pub(super) async fn gateway(&self) -> Result<Gateway> {
        let waker = poll_fn(|cx| Poll::Ready(cx.waker().clone())).await;
        let mut gateway = Gateway::new(&self.serving.backend, Protocol::Http, "the HTTP API".into(), waker);
        match gateway.enter(&self.principal, self.engine.virtual_host(), None).into_parts().0 {
            Ok(()) => Ok(gateway),
            Err(VirtualHostError::Denied(refusal)) => Err(self.refused(refusal)),
            Err(VirtualHostError::NoSuchVirtualHost) => {
                Err(ApiError::not_found("no-such-vhost", "it has been deleted"))
            }
        }
    }

    pub(super) fn refused(&self, refusal: Refusal) -> ApiError {
        if let Refusal::Denied(reason) = refusal { ApiError::denied(&self.principal, reason) } else { refusal.into() }
    }

    /// Waits until a gateway has answered, and its change is on disk.
    pub(super) async fn answer<T>(&self, pending: PendingAnswer<T>) -> Result<T> {
        let mut pending = Some(pending);
        let arrived = poll_fn(|_| pending.take_if(|it| it.is_ready()).map_or(Poll::Pending, Poll::Ready)).await;
        let (result, barrier) = arrived.into_parts();
        self.commit(barrier.0).await;
        result.map_err(|refusal| self.refused(refusal))
    }

    /// Sends a publisher's one message, and waits until it is on disk. A refusal is returned as an error.
    pub(super) async fn confirm(&self, mut publisher: Publisher<()>) -> Result<PublishResult> {
        publisher.flush(clock::now());
        let confirm = poll_fn(|_| publisher.confirms().next().map_or(Poll::Pending, Poll::Ready)).await;
        match confirm.result {
            PublishResult::Accepted | PublishResult::AcceptedAs(_) => self.commit(confirm.barrier.0).await,
            PublishResult::Unroutable => return Ok(confirm.result),
            PublishResult::Refused(refusal) | PublishResult::Misdirected(refusal) => return Err(self.refused(refusal)),
        }
        // Holding back the reply is what slows a publisher that storage or subscribers cannot keep up with.
        loop {
            let Backpressure { is_blocked: true, retry_at } = publisher.backpressure(clock::now()) else {
                return Ok(confirm.result);
            };
            let wait = retry_at.map_or(Duration::MAX, |time| time.since(clock::now()));
            _ = timeout(wait, next_wake()).await;
        }
    }

    /// Makes a change on the blocking pool, and holds back the reply until the change is on disk.
    pub(super) async fn change<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self) -> Result<(T, Lsn)> + Send + 'static,
    ) -> Result<T> {
        let (reply, lsn) = self.blocking(work).await?;
        self.commit(lsn).await;
        Ok(reply)
    }

    /// Waits until a change is on disk.
    pub(super) async fn commit(&self, lsn: Lsn) {
        committed(&self.engine, lsn).await;
    }

    /// Runs `work` on the blocking pool. It is for anything that reads the disk, or takes time in proportion to the
    /// broker's size.
    pub(super) async fn blocking<T: Send + 'static>(&self, work: impl FnOnce(&Self) -> T + Send + 'static) -> T {
        let api = self.clone();
        match tokio::task::spawn_blocking(move || work(&api)).await {
            Ok(output) => output,
            Err(error) if error.is_panic() => resume_unwind(error.into_panic()),
            // The runtime is shutting down, and drops this task next.
            Err(_) => std::future::pending().await,
        }
    }
}

/// Waits until the task is woken.
async fn next_wake() {
    let mut is_first_poll = true;
    poll_fn(|_| if mem::take(&mut is_first_poll) { Poll::Pending } else { Poll::Ready(()) }).await;
}
