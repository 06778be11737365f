//! What many routes take from a request.

use std::fmt::Display;
use std::future::ready;
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::extract::{DefaultBodyLimit, FromRequest, FromRequestParts, Path, Query, Request};
use axum::http::StatusCode;
use axum::response::IntoResponse;
use futures_util::TryStreamExt;
use serde::Deserialize;
use tokio::time::timeout;
use utoipa::IntoParams;
use weir_core::QueueAdmin;
use weir_model::{MemoryLevel, QueueName, QuotedText, is_queue_address};

use super::context::ApiRequest;
use super::error::{ApiError, Result};
use crate::clock;

/// The limit on the body of every request but a publish.
pub(super) const MAX_REQUEST_BYTES: usize = 1 << 20;
/// Enough for 250,000 users.
pub(super) const MAX_DOCUMENT_BYTES: usize = 64 << 20;
const BODY_TIMEOUT: Duration = Duration::from_secs(60);
/// A larger request body is refused while memory is short.
const SMALL_BODY_BYTES: usize = 64 << 10;

/// Room for the largest message in base64, or as text with a fair share of escapes.
pub(super) fn max_publish_bytes(api: &ApiRequest) -> usize {
    2 * api.engine.limits().message_bytes as usize + MAX_REQUEST_BYTES
}

/// Reads a body of up to `limit` bytes with a timeout and a memory check, since it may be large.
pub(super) async fn receive<T: FromRequest<(), Rejection: Display>>(
    mut request: Request,
    limit: usize,
    api: &ApiRequest,
) -> Result<T> {
    DefaultBodyLimit::max(limit).apply(&mut request);
    let (mut bytes, engine) = (0, api.engine.clone());
    let check = move |part: Bytes| {
        bytes += part.len();
        let level = if bytes > SMALL_BODY_BYTES { engine.memory(clock::now()) } else { MemoryLevel::Ample };
        ready(level.refuse_from(MemoryLevel::Short).map(|()| part).map_err(axum::Error::new))
    };
    let request = request.map(|body| Body::from_stream(body.into_data_stream().and_then(check)));
    let too_slow = |_| ApiError::new(StatusCode::REQUEST_TIMEOUT, "too-slow", "the request's body took over a minute");
    timeout(BODY_TIMEOUT, T::from_request(request, &())).await.map_err(too_slow)?.map_err(|rejection| {
        let text = rejection.to_string();
        ApiError::rejection(rejection.into_response().status(), &text)
    })
}

/// A name in a path. Browsers resolve `.` and `..` however they are encoded, so a name may have a NUL before it.
#[derive(Deserialize)]
#[serde(from = "String")]
pub(super) struct PathName(pub String);

impl From<String> for PathName {
    fn from(segment: String) -> Self {
        Self(segment.strip_prefix('\0').map(str::to_owned).unwrap_or(segment))
    }
}

#[derive(Deserialize, FromRequestParts, IntoParams)]
#[from_request(via(Path))]
#[into_params(parameter_in = Path)]
pub(super) struct QueuePath {
    /// The queue's name, without `$queue/`.
    #[param(value_type = String, example = "orders")]
    queue: PathName,
}

impl QueuePath {
    pub(super) fn name(&self) -> Result<QueueName> {
        queue_name(&self.queue.0)
    }

    pub(super) fn find(&self, api: &ApiRequest) -> Result<QueueAdmin> {
        Ok(api.engine.admin().queue(self.name()?.as_str())?)
    }
}

#[derive(Deserialize, FromRequestParts, IntoParams)]
#[from_request(via(Path))]
#[into_params(parameter_in = Path)]
pub(super) struct GroupPath {
    /// The queue's name, without `$queue/`.
    #[param(value_type = String, example = "orders")]
    queue: PathName,
    /// The group's `id`.
    #[param(value_type = String, example = "workers")]
    group: PathName,
}

impl GroupPath {
    pub(super) fn find(&self, api: &ApiRequest) -> Result<QueueAdmin> {
        Ok(api.engine.admin().queue(queue_name(&self.queue.0)?.as_str())?)
    }

    pub(super) fn id(&self) -> &str {
        &self.group.0
    }
}

pub(super) fn queue_name(text: &str) -> Result<QueueName> {
    if is_queue_address(text) {
        return Err(ApiError::bad_request(format_args!("give the name of {} without $queue/", QuotedText::from(text))));
    }
    Ok(QueueName::new(text)?)
}

#[derive(Deserialize, FromRequestParts, IntoParams)]
#[from_request(via(Query))]
#[into_params(parameter_in = Query)]
pub(super) struct SearchQuery {
    /// Only those whose name contains this, in any case.
    search: Option<String>,
}

impl SearchQuery {
    pub(super) fn matcher(&self) -> impl Fn(&str) -> bool + use<> {
        let wanted = self.search.as_deref().unwrap_or_default().to_lowercase();
        move |name| wanted.is_empty() || name.to_lowercase().contains(&wanted)
    }
}
