//! Why a channel or a connection is closed, in AMQP's codes.

use std::fmt;

use weir_model::Refusal;

use crate::wire::MethodId;

pub(crate) type Result<T, E = Exception> = std::result::Result<T, E>;

/// It displays as `NOT_FOUND` and so on. Applications match on these names in the reply text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE")]
pub enum ReplyCode {
    ConnectionForced = 320,
    AccessRefused = 403,
    NotFound = 404,
    ResourceLocked = 405,
    PreconditionFailed = 406,
    FrameError = 501,
    CommandInvalid = 503,
    ChannelError = 504,
    UnexpectedFrame = 505,
    ResourceError = 506,
    NotAllowed = 530,
    NotImplemented = 540,
}

impl ReplyCode {
    pub(crate) fn because(self, reason: impl fmt::Display) -> Exception {
        Exception { code: self, reason: reason.to_string(), method: (0, 0) }
    }
}

/// An AMQP exception. A client's text enters its reason only through [`QuotedText`](weir_model::QuotedText).
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{code} - {reason}")]
pub struct Exception {
    pub code: ReplyCode,
    pub method: MethodId,
    reason: String,
}

impl Exception {
    pub(crate) fn unsupported(feature: impl fmt::Display) -> Self {
        ReplyCode::NotImplemented.because(format_args!("{feature} is not supported"))
    }

    /// Names the method that caused it.
    pub(crate) fn during(self, method: MethodId) -> Self {
        Self { method, ..self }
    }

    /// Whether the connection survives it.
    pub(crate) fn is_channel_level(&self) -> bool {
        matches!(
            self.code,
            ReplyCode::AccessRefused | ReplyCode::NotFound | ReplyCode::ResourceLocked | ReplyCode::PreconditionFailed
        )
    }
}

impl From<Refusal> for Exception {
    fn from(refusal: Refusal) -> Self {
        let code = match refusal {
            Refusal::NoSuchQueue(_) | Refusal::NoSuchExchange(_) => ReplyCode::NotFound,
            Refusal::Locked(_) => ReplyCode::ResourceLocked,
            Refusal::InExclusiveUse(_) | Refusal::Denied(_) | Refusal::ReservedExchange(_) => ReplyCode::AccessRefused,
            Refusal::Unsupported(_) => ReplyCode::NotImplemented,
            Refusal::Unavailable => ReplyCode::ConnectionForced,
            _ => ReplyCode::PreconditionFailed,
        };
        code.because(refusal)
    }
}
