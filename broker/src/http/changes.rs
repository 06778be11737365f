//! What the routes that change metadata have in common.

use axum::extract::{FromRequestParts, Query};
use serde::Deserialize;
use serde_json::Value;
use utoipa::IntoParams;
use weir_api::Owner;
use weir_metadata::objects::{Checked, without_secrets};
use weir_metadata::{Command, Key, Snapshot};

use super::context::ApiRequest;
use super::error::{ApiError, Result};
use super::login::actor;
use crate::node::ChangeRequest;

#[derive(Clone, Copy, Default, Deserialize, FromRequestParts, IntoParams)]
#[from_request(via(Query))]
#[into_params(parameter_in = Query)]
pub(super) struct ConfirmQuery {
    /// Go ahead even if messages are dropped. Without it such a change gets 409, with their count.
    pub confirm: Option<bool>,
}

#[derive(Clone, Copy, Default, Deserialize, FromRequestParts, IntoParams)]
#[from_request(via(Query))]
#[into_params(parameter_in = Query)]
pub(super) struct ForceQuery {
    /// Go ahead even if no user is left who may administer everything.
    pub force: Option<bool>,
}

impl From<ConfirmQuery> for ChangeRequest {
    fn from(query: ConfirmQuery) -> Self {
        Self { may_drop_messages: query.confirm == Some(true), ..Self::default() }
    }
}

impl From<ForceQuery> for ChangeRequest {
    fn from(query: ForceQuery) -> Self {
        Self { may_remove_last_administrator: query.force == Some(true), ..Self::default() }
    }
}

impl ApiRequest {
    /// Carries out the commands that `make` gives for the latest snapshot, and returns the next once they are on disk.
    pub(super) async fn execute(
        &self,
        request: impl Into<ChangeRequest>,
        make: impl FnOnce(&Snapshot) -> Result<Vec<Command>> + Send + 'static,
    ) -> Result<Snapshot> {
        let request = ChangeRequest { by: actor(&self.principal), ..request.into() };
        self.change(move |api| {
            let mut next = Snapshot::default();
            let outcome = api.serving.editor.change(&request, |before| {
                let plan = before.plan(make(before)?)?;
                next = plan.next.clone();
                Ok::<_, ApiError>(plan)
            })?;
            Ok((next, outcome.lsn))
        })
        .await
    }
}

/// Reads an object with the checks that the configuration file has for it.
pub(super) fn checked<T: Checked>(mut json: Value) -> Result<T> {
    json.as_object_mut().into_iter().for_each(|keys| keys.retain(|_, value| !value.is_null()));
    T::from_json(json).map_err(|fault| ApiError::bad_request(without_secrets(&fault)))
}

/// The object's text, or else a 404 with `code`.
pub(super) fn find<'a>(snapshot: &'a Snapshot, key: &Key, code: &'static str) -> Result<&'a str> {
    snapshot.text(key).ok_or_else(|| ApiError::not_found(code, format_args!("no {key}")))
}

pub(super) fn refuse_existing(snapshot: &Snapshot, key: &Key) -> Result<()> {
    snapshot.text(key).map_or(Ok(()), |_| Err(ApiError::conflict(format_args!("the {key} exists"))))
}

pub(super) fn owner(snapshot: &Snapshot, key: &Key) -> Owner {
    match snapshot.owner_of(key) {
        weir_metadata::Owner::File => Owner::File,
        weir_metadata::Owner::ChangedSinceFile => Owner::Changed,
        weir_metadata::Owner::Api => Owner::Api,
    }
}
