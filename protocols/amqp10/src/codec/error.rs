//! The protocol's errors, and the one place where the core's refusals become them.

use weir_model::Refusal;

use crate::codec::{Malformed, Writer, descriptor};

/// Keeps a frame that carries an error within the smallest frame size that a client may ask for.
const MAX_DESCRIPTION_BYTES: usize = 384;

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

/// It displays as its symbol, such as `amqp:not-found`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::AsRefStr, strum::Display)]
#[strum(prefix = "amqp:", serialize_all = "kebab-case")]
pub(crate) enum Condition {
    DecodeError,
    FrameSizeTooSmall,
    IllegalState,
    InvalidField,
    NotFound,
    NotImplemented,
    PreconditionFailed,
    ResourceDeleted,
    ResourceLimitExceeded,
    ResourceLocked,
    UnauthorizedAccess,
    #[strum(serialize = "connection:forced")]
    Forced,
    #[strum(serialize = "connection:framing-error")]
    Framing,
    #[strum(serialize = "session:handle-in-use")]
    HandleInUse,
    #[strum(serialize = "session:unattached-handle")]
    UnattachedHandle,
    #[strum(serialize = "link:message-size-exceeded")]
    MessageSizeExceeded,
}

impl Condition {
    pub(crate) fn because(self, description: impl Into<String>) -> Error {
        Error { condition: self, description: description.into() }
    }
}

/// Why a message was rejected, a link detached, a session ended or a connection closed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{condition}: {description}")]
pub struct Error {
    condition: Condition,
    description: String,
}

impl Error {
    /// Whether the specification wants the whole connection closed, and not only the session in which it arose.
    pub(crate) fn is_fatal(&self) -> bool {
        use Condition::*;
        matches!(self.condition, DecodeError | Framing | FrameSizeTooSmall | HandleInUse)
    }

    pub(crate) fn write(&self, to: &mut Writer<'_>) {
        let description = &self.description[..self.description.floor_char_boundary(MAX_DESCRIPTION_BYTES)];
        to.described(descriptor::ERROR).list(|fields| {
            fields.symbol(self.condition.as_ref()).string(description);
        });
    }
}

impl From<Malformed> for Error {
    fn from(Malformed(reason): Malformed) -> Self {
        Condition::DecodeError.because(reason)
    }
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        let condition = match refusal {
            Refusal::BadAddress { .. } | Refusal::BadOption { .. } | Refusal::BadCommand(_) => Condition::InvalidField,
            Refusal::NoSuchQueue(_) | Refusal::NoSuchExchange(_) | Refusal::Unroutable(_) => Condition::NotFound,
            Refusal::TooLarge { .. } | Refusal::HeadersTooLarge { .. } => Condition::MessageSizeExceeded,
            Refusal::TooMany { .. }
            | Refusal::QueueFull(_)
            | Refusal::RejectPublish(_)
            | Refusal::BacklogFull(_)
            | Refusal::DiskFull
            | Refusal::MemoryFull => Condition::ResourceLimitExceeded,
            Refusal::Locked(_) | Refusal::InExclusiveUse(_) => Condition::ResourceLocked,
            Refusal::Denied(_) | Refusal::ReservedExchange(_) => Condition::UnauthorizedAccess,
            Refusal::Malformed(_) => Condition::DecodeError,
            Refusal::Unsupported(_) => Condition::NotImplemented,
            Refusal::Unavailable => Condition::Forced,
            _ => Condition::PreconditionFailed,
        };
        condition.because(refusal.to_string())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn conditions_have_the_symbols_of_the_specification() {
        for (condition, symbol) in [
            (Condition::DecodeError, "amqp:decode-error"),
            (Condition::Forced, "amqp:connection:forced"),
            (Condition::FrameSizeTooSmall, "amqp:frame-size-too-small"),
            (Condition::Framing, "amqp:connection:framing-error"),
            (Condition::HandleInUse, "amqp:session:handle-in-use"),
            (Condition::IllegalState, "amqp:illegal-state"),
            (Condition::InvalidField, "amqp:invalid-field"),
            (Condition::MessageSizeExceeded, "amqp:link:message-size-exceeded"),
            (Condition::NotFound, "amqp:not-found"),
            (Condition::NotImplemented, "amqp:not-implemented"),
            (Condition::PreconditionFailed, "amqp:precondition-failed"),
            (Condition::ResourceDeleted, "amqp:resource-deleted"),
            (Condition::ResourceLimitExceeded, "amqp:resource-limit-exceeded"),
            (Condition::ResourceLocked, "amqp:resource-locked"),
            (Condition::UnauthorizedAccess, "amqp:unauthorized-access"),
            (Condition::UnattachedHandle, "amqp:session:unattached-handle"),
        ] {
            assert_eq!(condition.as_ref(), symbol);
            assert_eq!(condition.because("why").to_string(), format!("{symbol}: why"));
        }
    }
}
