//! Definitions files. Only an administrator of everything gets as far as these.

use axum::response::Response;
use weir_api::ImportRequest;
use weir_gateway::RABBITMQ_VERSION;
use weir_metadata::rabbitmq;

use super::request::{Call, no_content, reply};
use crate::http::error::{ApiError, Result};
use crate::http::import;

pub(super) async fn export(call: Call, only_host: Option<&str>) -> Result<Response> {
    let only_host = only_host.map(str::to_owned);
    call.blocking(move |call| {
        let mut file = rabbitmq::export(&call.api.node.metadata.latest(), only_host.as_deref());
        (file["rabbit_version"], file["rabbitmq_version"]) = (RABBITMQ_VERSION.into(), RABBITMQ_VERSION.into());
        (file["product_name"], file["product_version"]) = ("Weir".into(), env!("CARGO_PKG_VERSION").into());
        reply(file)
    })
    .await
}

/// The answer has no room for what is left out, so a file that would lose anything is refused whole.
pub(super) async fn import(call: Call, only_host: Option<&str>) -> Result<Response> {
    let request = ImportRequest {
        definitions: String::from_utf8(call.body.into()).map_err(ApiError::bad_request)?,
        vhost: only_host.map(str::to_owned),
        confirm: Some(call.conditions.confirm),
        force: Some(call.conditions.force),
        ..ImportRequest::default()
    };
    let imported = call.api.change(move |api| {
        let read = import::read(api, &request)?;
        if let Some(first) = read.omissions.first() {
            let advice = "`weir import rabbitmq` imports the rest, and lists all that it leaves out";
            return Err(ApiError::bad_request(format_args!(
                "cannot import the {}: {}; {advice}",
                first.object, first.reason
            )));
        }
        import::apply(api, read, &request)
    });
    match imported.await?.left_out.first() {
        Some(first) => {
            Err(ApiError::conflict(format_args!("imported in part: the {}: {}", first.object, first.reason)))
        }
        None => no_content(),
    }
}
