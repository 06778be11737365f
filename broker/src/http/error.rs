//! The one shape of every failure, and which status each gets.

use std::fmt::Display;

use axum::body::{Body, to_bytes};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use weir_access::Principal;
use weir_api::{ErrorDetail, ErrorResponse, LAST_ADMINISTRATOR, WOULD_DROP};
use weir_cli::output::counted;
use weir_cluster::ClusterChangeError;
use weir_core::{AdminError, ExpectedDrop, StorageError};
use weir_metadata::PlanError;
use weir_model::{QuotedText, Refusal};

use crate::node::ChangeError;

/// A rejection may quote the request, which may be large.
const MAX_REJECTION_BYTES: usize = 2048;

pub(super) type Result<T, E = ApiError> = std::result::Result<T, E>;

/// A response that was made from one has it as an extension.
#[derive(Clone, Debug)]
pub(crate) struct ApiError {
    pub(super) status: StatusCode,
    pub(super) code: &'static str,
    pub(super) message: String,
    messages: Option<u64>,
}

impl ApiError {
    pub(super) fn new(status: StatusCode, code: &'static str, message: impl Display) -> Self {
        Self { status, code, message: message.to_string(), messages: None }
    }

    pub(super) fn bad_request(message: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "bad-request", message)
    }

    pub(super) fn not_found(code: &'static str, message: impl Display) -> Self {
        Self::new(StatusCode::NOT_FOUND, code, message)
    }

    pub(super) fn conflict(message: impl Display) -> Self {
        Self::new(StatusCode::CONFLICT, "conflict", message)
    }

    pub(super) fn unauthorized(message: impl Display) -> Self {
        Self::new(StatusCode::UNAUTHORIZED, "unauthorized", message)
    }

    /// An anonymous client gets 401, so that it can log in, and a user gets 403.
    pub(super) fn denied(principal: &Principal, message: impl Display) -> Self {
        let Some(user) = principal.user() else { return Self::unauthorized(message) };
        tracing::warn!(user, reason = %message, "HTTP request refused");
        Self::new(StatusCode::FORBIDDEN, "denied", message)
    }

    pub(super) fn recovering() -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "recovering", "the broker is recovering")
    }

    pub(super) fn would_drop(drops: &[ExpectedDrop]) -> Self {
        let messages = drops.iter().map(|drop| drop.messages).sum();
        let from = match drops {
            [ExpectedDrop { queue: Some((_, name)), .. }] => format!("the queue {}", QuotedText::from(name.as_str())),
            [_] => "the backlogs of MQTT sessions".to_owned(),
            _ => counted(drops.len() as u64, "queue"),
        };
        let message = format!("this would drop {} from {from}", counted(messages, "message"));
        Self { messages: Some(messages), ..Self::new(StatusCode::CONFLICT, WOULD_DROP, message) }
    }

    pub(super) fn leader_lost() -> Self {
        let message = "the leader was lost before it answered; a change may have been made all the same";
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "leader-lost", message)
    }

    pub(super) fn internal(fault: impl Display) -> Self {
        tracing::error!(%fault, "an API request failed");
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, "internal", fault)
    }

    /// Converts one of axum's own rejections.
    pub(super) fn rejection(status: StatusCode, text: &str) -> Self {
        let text = if text.is_empty() { status.canonical_reason().unwrap_or_default() } else { text };
        let text = &text[..text.floor_char_boundary(MAX_REJECTION_BYTES)];
        match status {
            StatusCode::METHOD_NOT_ALLOWED => Self::new(status, "method-not-allowed", text),
            StatusCode::PAYLOAD_TOO_LARGE => Self::new(status, "too-large", "the request's body is too large"),
            StatusCode::UNSUPPORTED_MEDIA_TYPE => Self::not_json(),
            _ if status.is_client_error() => Self::bad_request(text),
            _ => Self::new(status, "internal", text),
        }
    }

    pub(super) fn not_json() -> Self {
        Self::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, "not-json", "a body needs `Content-Type: application/json`")
    }
}

impl From<Refusal> for ApiError {
    fn from(refusal: Refusal) -> Self {
        let (status, code) = match refusal {
            Refusal::NoSuchQueue(_) | Refusal::Unroutable(_) => (StatusCode::NOT_FOUND, "no-such-queue"),
            Refusal::NoSuchExchange(_) => (StatusCode::NOT_FOUND, "no-such-exchange"),
            Refusal::Conflict(_) | Refusal::ReservedExchange(_) => (StatusCode::CONFLICT, "conflict"),
            Refusal::Locked(_) | Refusal::InExclusiveUse(_) => (StatusCode::CONFLICT, "exclusive"),
            Refusal::TooLate(_) => (StatusCode::CONFLICT, "too-late"),
            Refusal::TooMany { .. } => (StatusCode::CONFLICT, "too-many"),
            Refusal::QueueFull(_) | Refusal::RejectPublish(_) => (StatusCode::CONFLICT, "queue-full"),
            Refusal::TooLarge { .. } | Refusal::HeadersTooLarge { .. } => (StatusCode::PAYLOAD_TOO_LARGE, "too-large"),
            Refusal::DiskFull => (StatusCode::INSUFFICIENT_STORAGE, "disk-full"),
            Refusal::MemoryFull => (StatusCode::INSUFFICIENT_STORAGE, "memory-full"),
            _ => return Self::bad_request(refusal),
        };
        Self::new(status, code, refusal)
    }
}

impl From<ClusterChangeError> for ApiError {
    fn from(refusal: ClusterChangeError) -> Self {
        match refusal {
            ClusterChangeError::NoLeader => Self::new(StatusCode::SERVICE_UNAVAILABLE, "no-leader", refusal),
            ClusterChangeError::Undecided => Self::leader_lost(),
            ClusterChangeError::NoSuchMember(_) => Self::not_found("no-such-member", refusal),
            _ => Self::conflict(refusal),
        }
    }
}

impl From<PlanError> for ApiError {
    fn from(error: PlanError) -> Self {
        Self::bad_request(error)
    }
}

impl From<ChangeError> for ApiError {
    fn from(error: ChangeError) -> Self {
        match error {
            ChangeError::Invalid(error) => error.into(),
            ChangeError::WouldDrop(drops) => Self::would_drop(&drops),
            ChangeError::LastAdministrator => Self::new(StatusCode::CONFLICT, LAST_ADMINISTRATOR, error),
            ChangeError::Refused(refusal) => refusal.into(),
            ChangeError::Storage(error) => error.into(),
            ChangeError::WouldOpen | ChangeError::Interrupted(_) => Self::conflict(error),
        }
    }
}

impl From<AdminError> for ApiError {
    fn from(error: AdminError) -> Self {
        match error {
            AdminError::Refused(refusal) => refusal.into(),
            AdminError::NoSuchGroup(_) => Self::not_found("no-such-group", error),
            AdminError::NoSuchMessage(_) => Self::not_found("no-such-message", error),
            _ => Self::internal(error),
        }
    }
}

impl From<StorageError> for ApiError {
    fn from(error: StorageError) -> Self {
        Self::internal(error)
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let error = ErrorDetail { code: self.code.to_owned(), message: self.message.clone(), messages: self.messages };
        let challenge = [(header::WWW_AUTHENTICATE, r#"Basic realm="Weir", charset="UTF-8""#)];
        let challenge = (self.status == StatusCode::UNAUTHORIZED).then_some(challenge);
        (self.status, challenge, Extension(self), Json(ErrorResponse { error })).into_response()
    }
}

/// Gives axum's own refusals, which are plain text, the shape of all others.
pub(super) async fn reshape(response: Response<Body>) -> Response {
    let is_json = response.headers().get(header::CONTENT_TYPE).is_some_and(|it| it == "application/json");
    if response.status().as_u16() < 400 || is_json {
        return response;
    }
    let status = response.status();
    let text = to_bytes(response.into_body(), usize::MAX).await.unwrap_or_default();
    ApiError::rejection(status, &String::from_utf8_lossy(&text)).into_response()
}
