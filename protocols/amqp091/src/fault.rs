//! Why a channel or a connection is closed, in AMQP's codes.

use std::fmt;

use amq_protocol::protocol::{AMQPClass, channel, connection};
use amq_protocol::types::ShortString;
use weir_core::Refusal;

use crate::wire::{MethodId, shorten};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Code {
    ConnectionForced = 320,
    AccessRefused = 403,
    NotFound = 404,
    PreconditionFailed = 406,
    FrameError = 501,
    SyntaxError = 502,
    CommandInvalid = 503,
    ChannelError = 504,
    UnexpectedFrame = 505,
    ResourceError = 506,
    NotAllowed = 530,
    NotImplemented = 540,
}

impl Code {
    pub(crate) fn because(self, reason: impl fmt::Display) -> Fault {
        Fault { code: self, reason: reason.to_string(), method: (0, 0) }
    }

    /// Applications match on these names in the reply text.
    fn name(self) -> &'static str {
        match self {
            Self::ConnectionForced => "CONNECTION_FORCED",
            Self::AccessRefused => "ACCESS_REFUSED",
            Self::NotFound => "NOT_FOUND",
            Self::PreconditionFailed => "PRECONDITION_FAILED",
            Self::FrameError => "FRAME_ERROR",
            Self::SyntaxError => "SYNTAX_ERROR",
            Self::CommandInvalid => "COMMAND_INVALID",
            Self::ChannelError => "CHANNEL_ERROR",
            Self::UnexpectedFrame => "UNEXPECTED_FRAME",
            Self::ResourceError => "RESOURCE_ERROR",
            Self::NotAllowed => "NOT_ALLOWED",
            Self::NotImplemented => "NOT_IMPLEMENTED",
        }
    }
}

/// An AMQP exception. A client's text enters its reason only through [`Quoted`](weir_core::Quoted).
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Fault {
    code: Code,
    reason: String,
    method: MethodId,
}

impl Fault {
    pub(crate) fn unsupported(feature: impl fmt::Display) -> Self {
        Code::NotImplemented.because(format_args!("{feature} is not supported"))
    }

    /// Names the method that caused it.
    pub(crate) fn during(self, method: MethodId) -> Self {
        Self { method, ..self }
    }

    /// Whether the connection survives it.
    pub(crate) fn is_channel_level(&self) -> bool {
        matches!(self.code, Code::AccessRefused | Code::NotFound | Code::PreconditionFailed)
    }

    pub(crate) fn channel_close(&self) -> AMQPClass {
        let (class_id, method_id) = self.method;
        let close = channel::Close { reply_code: self.code as u16, reply_text: self.reply_text(), class_id, method_id };
        AMQPClass::Channel(channel::AMQPMethod::Close(close))
    }

    pub(crate) fn connection_close(&self) -> AMQPClass {
        let (class_id, method_id) = self.method;
        let close =
            connection::Close { reply_code: self.code as u16, reply_text: self.reply_text(), class_id, method_id };
        AMQPClass::Connection(connection::AMQPMethod::Close(close))
    }

    fn reply_text(&self) -> ShortString {
        shorten(&self.to_string().replace('\0', "\\0")).into()
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} - {}", self.code.name(), self.reason)
    }
}

impl From<Refusal> for Fault {
    fn from(refusal: Refusal) -> Self {
        let code = match refusal {
            Refusal::NoSuchQueue(_) => Code::NotFound,
            Refusal::Unsupported(_) => Code::NotImplemented,
            _ => Code::PreconditionFailed,
        };
        code.because(refusal)
    }
}
