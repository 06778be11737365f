//! What a route works with: the context of one request.

use std::panic::resume_unwind;
use std::sync::Arc;

use axum::extract::{FromRequestParts, Query};
use axum::http::request::Parts;
use serde::Deserialize;
use utoipa::IntoParams;
use weir_access::Principal;
use weir_core::{Engine, Lsn};
use weir_model::QuotedText;

use super::error::{ApiError, Result};
use super::login::check_host;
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
        let serving = node.serving().ok_or_else(ApiError::recovering)?;
        let principal = request.extensions.get::<Principal>().expect("every route is behind a login").clone();
        let Query(VirtualHostQuery { vhost }) = Query::try_from_uri(&request.uri).map_err(ApiError::bad_request)?;
        let name = vhost.as_deref().unwrap_or("/");
        check_host(&principal, name)?;
        let unknown =
            || ApiError::not_found("no-such-vhost", format_args!("no virtual host {}", QuotedText::from(name)));
        let engine = serving.engine.in_virtual_host(name).ok_or_else(unknown)?;
        Ok(Self { engine, serving, principal, node: node.clone() })
    }
}

impl ApiRequest {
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
