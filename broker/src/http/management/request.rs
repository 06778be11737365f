//! One call of the management API: who makes it, where, and with what.

use std::sync::Arc;

use axum::Json;
use axum::body::Bytes;
use axum::extract::{Query, Request};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use serde_json::Value;
use weir_access::{AdminLevel, MONITORING_TAG, Principal};
use weir_core::Engine;
use weir_metadata::objects::JsonObject;
use weir_metadata::{Command, Snapshot};

use super::listing::ListQuery;
use crate::http::context::ApiRequest;
use crate::http::error::{ApiError, Result};
use crate::http::extract::{MAX_DOCUMENT_BYTES, MAX_REQUEST_BYTES, max_publish_bytes, receive};
use crate::http::login::check_administers_everything;
use crate::node::{ChangeRequest, Node};

/// With this tag a user may set the policies of the virtual hosts that the user may enter.
pub(super) const POLICYMAKER_TAG: &str = "policymaker";
/// With this tag a user sees those virtual hosts, and may do in them what the user's permissions allow.
const MANAGEMENT_TAG: &str = "management";

pub(super) struct Call {
    pub api: ApiRequest,
    /// Whether the path names the virtual host of `api`. If not, the call is about all that the user may see.
    has_host: bool,
    /// Whether the user sees all virtual hosts in this call, including those that the user may not enter.
    sees_all_hosts: bool,
    pub list: ListQuery,
    pub conditions: Conditions,
    pub body: Bytes,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub(super) struct Conditions {
    pub if_empty: bool,
    pub if_unused: bool,
    /// These two are Weir's, and are as on `/api/v1`.
    pub confirm: bool,
    pub force: bool,
}

pub(super) fn has_tag(principal: &Principal, tag: &str) -> bool {
    principal.permissions().is_some_and(|permissions| permissions.has_tag(tag))
}

pub(super) fn check_may_manage(principal: &Principal) -> Result<()> {
    if principal.admin() > AdminLevel::None || [MANAGEMENT_TAG, POLICYMAKER_TAG].iter().any(|it| has_tag(principal, it))
    {
        return Ok(());
    }
    Err(ApiError::denied(principal, "this needs a user with an admin level, or with the tag management"))
}

impl Call {
    pub(super) async fn read(node: &Arc<Node>, principal: &Principal, path: &[&str], request: Request) -> Result<Self> {
        let api = ApiRequest::new(node, principal)?;
        let Query(list) = Query::try_from_uri(request.uri()).map_err(ApiError::bad_request)?;
        let Query(conditions) = Query::try_from_uri(request.uri()).map_err(ApiError::bad_request)?;
        let limit = match path {
            ["definitions", ..] => check_administers_everything(principal).map(|()| MAX_DOCUMENT_BYTES)?,
            ["exchanges", _, _, "publish"] => max_publish_bytes(&api),
            _ => MAX_REQUEST_BYTES,
        };
        let is_for_monitors = matches!(path, ["overview" | "vhosts"] | ["connections" | "channels", ..]);
        let sees_all_hosts = is_for_monitors && has_tag(principal, MONITORING_TAG);
        Ok(Self { body: receive(request, limit, &api).await?, api, has_host: false, sees_all_hosts, list, conditions })
    }

    pub(super) fn in_host(self, name: &str) -> Result<Self> {
        Ok(Self { api: self.api.in_host(name)?, has_host: true, ..self })
    }

    pub(super) fn host(&self) -> &str {
        self.api.engine.virtual_host()
    }

    /// Whether the call is about this virtual host.
    pub(super) fn covers(&self, host: &str) -> bool {
        if self.has_host {
            host == self.host()
        } else {
            self.sees_all_hosts || self.api.principal.may_use_virtual_host(host)
        }
    }

    /// The virtual hosts that the call is about.
    pub(super) fn hosts(&self) -> Vec<Engine> {
        let mut hosts = self.api.engine.virtual_hosts();
        hosts.retain(|host| self.covers(host.virtual_host()));
        hosts
    }

    /// An empty body is an empty object.
    pub(super) fn json(&self) -> Result<JsonObject> {
        let text = if self.body.is_empty() { b"{}" } else { &self.body[..] };
        serde_json::from_slice(text).map_err(|error| {
            // The reader quotes what it finds in place of an object, which may be a password.
            let place = format_args!("line {}, column {}", error.line(), error.column());
            ApiError::bad_request(format_args!("the body is not a JSON object: see {place}"))
        })
    }

    pub(super) fn snapshot(&self) -> Snapshot {
        self.api.node.metadata.current()
    }

    /// Runs `work` on the blocking pool.
    pub(super) async fn blocking<T: Send + 'static>(self, work: impl FnOnce(&Self) -> T + Send + 'static) -> T {
        self.api.clone().blocking(move |_| work(&self)).await
    }

    /// Carries out the commands that `make` gives for the latest snapshot.
    pub(super) async fn execute(
        &self,
        make: impl FnOnce(&Snapshot) -> Result<Vec<Command>> + Send + 'static,
    ) -> Result<()> {
        let Conditions { confirm, force, .. } = self.conditions;
        let request = ChangeRequest {
            may_drop_messages: confirm,
            may_remove_last_administrator: force,
            ..ChangeRequest::default()
        };
        self.api.execute(request, make).await.map(drop)
    }

    /// One object, with the `columns` that were asked for.
    pub(super) fn show(&self, object: Value) -> Result<Response> {
        reply(self.list.with_columns(object))
    }
}

pub(super) fn reply(body: Value) -> Result<Response> {
    Ok(Json(body).into_response())
}

pub(super) fn no_content() -> Result<Response> {
    Ok(StatusCode::NO_CONTENT.into_response())
}

/// The answer to a PUT.
pub(super) fn stored(existed: bool) -> Result<Response> {
    Ok(if existed { StatusCode::NO_CONTENT } else { StatusCode::CREATED }.into_response())
}

/// Clients compare its text.
pub(super) fn not_found() -> ApiError {
    ApiError::not_found("not-found", "Not Found")
}
