//! Policies.

use axum::response::Response;
use weir_access::AdminLevel;
use weir_metadata::objects::{Object, Policy};
use weir_metadata::rabbitmq::Fields;
use weir_metadata::rabbitmq::policies::{policy_json, read_policy};
use weir_metadata::{Command, Key, Kind};

use super::request::{Call, POLICYMAKER_TAG, has_tag, no_content, not_found, stored};
use crate::http::error::{ApiError, Result};
use crate::http::login::check_level;

pub(super) async fn list(call: Call) -> Result<Response> {
    call.blocking(|call| {
        let policies = call.snapshot().all::<Policy>(Kind::Policy).filter(|it| call.covers(&it.virtual_host)).collect();
        call.list.respond(policies, |it| &it.policy.name, policy_json)
    })
    .await
}

fn find(call: &Call, name: &str) -> Result<Policy> {
    call.snapshot().get(&Key::new(Kind::Policy, call.host(), name)).ok_or_else(not_found)
}

pub(super) fn show(call: &Call, name: &str) -> Result<Response> {
    call.show(policy_json(&find(call, name)?))
}

fn check_may_change(call: &Call) -> Result<()> {
    let principal = &call.api.principal;
    let is_policymaker = has_tag(principal, POLICYMAKER_TAG) && principal.may_enter(call.host());
    if is_policymaker { Ok(()) } else { check_level(principal, AdminLevel::Full) }
}

pub(super) async fn put(call: Call, name: &str) -> Result<Response> {
    check_may_change(&call)?;
    let (body, existed) = (call.json()?, find(&call, name).is_ok());
    let (host, name) = (call.host().to_owned(), name.to_owned());
    // Clients look for these words.
    let invalid = |fault| ApiError::bad_request(format_args!("Validation failed: {fault}"));
    let changed = call.execute(move |_| Ok(vec![read_policy(Fields(&body), &host, &name).map_err(invalid)?.put()]));
    changed.await.and_then(|()| stored(existed))
}

pub(super) async fn delete(call: Call, name: &str) -> Result<Response> {
    check_may_change(&call)?;
    let key = find(&call, name)?.key();
    call.execute(|_| Ok(vec![Command::remove(key)])).await.and_then(|()| no_content())
}
