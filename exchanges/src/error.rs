//! Why a request about an exchange was turned down.

use weir_core::{Quoted, Refusal};

/// Its text is one short line, fit for a client and for the log. Each adapter maps these to its codes in one place.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ExchangeError {
    #[error("no exchange {0}")]
    NotFound(Quoted),
    /// The default exchange, a name that starts with `amq.`, or a publish to an internal exchange.
    #[error("{0}")]
    AccessRefused(String),
    /// The request contradicts what exists, or makes no sense.
    #[error("{0}")]
    Conflict(String),
    /// About the queue at the end of a binding, or a limit.
    #[error(transparent)]
    Queue(#[from] Refusal),
}

impl ExchangeError {
    /// For reporting a publish, and for a protocol that has no words for exchanges.
    pub fn into_refusal(self) -> Refusal {
        match self {
            Self::Queue(refusal) => refusal,
            other => Refusal::Conflict(other.to_string()),
        }
    }

    pub(crate) fn default_exchange() -> Self {
        Self::AccessRefused("operation not permitted on the default exchange".into())
    }
}
