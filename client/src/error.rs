//! The errors that this crate returns.

/// Any error. `?` and `.into()` make one from other errors and from strings.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// What a handler returns.
pub type HandlerResult = Result<(), BoxError>;

/// Why a call failed. An error inside a handler is a [`Failure`](crate::Failure) instead.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The client was built without a URL.
    #[error("no broker is configured")]
    NoBroker,
    /// The bus has no workers, or the subscriber has no handlers.
    #[error("no handlers are registered")]
    NoHandlers,
    /// The bus or subscriber has been started, and not stopped.
    #[error("it is already running")]
    AlreadyRunning,
    /// The client was shut down, or the bus or subscriber was stopped while it was starting.
    #[error("it has been stopped")]
    Stopped,
    /// Work was still running at the deadline of a stop, and was cancelled.
    #[error("unfinished work was cancelled at the deadline")]
    DeadlinePassed,
    /// Two workers on a bus have the same topic and group.
    #[error("two workers have the topic {topic:?} and the group {group:?}")]
    #[non_exhaustive]
    DuplicateWorker {
        /// The topic that both workers have.
        topic: String,
        /// The group that both workers have.
        group: String,
    },
    /// No topic was given, and none can be derived from a type such as `String` or `Vec<T>`.
    #[error("the type {0} has no name of its own, so it needs a topic")]
    UnnamedType(&'static str),
    /// A setting, name or header cannot be used. Nothing was sent.
    #[error("{0}")]
    Invalid(String),
    /// The broker refused the request or the connection, or its certificate was not accepted.
    #[error("refused: {0}")]
    Refused(Refusal),
    /// The broker did not answer within the client's [timeout](crate::ClientBuilder::timeout). A publish may still have
    /// been stored.
    #[error("no answer from the broker: {0}")]
    Unavailable(String),
    /// The codec could not encode a body.
    #[error("cannot encode the body")]
    Encode(#[source] BoxError),
    /// The codec could not decode a payload.
    #[error("cannot decode the payload")]
    Decode(#[source] BoxError),
}

/// Why the broker refused a request or a connection. `Display` prints the reason.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{reason}")]
#[non_exhaustive]
pub struct Refusal {
    /// The category, for code to match on.
    pub kind: RefusalKind,
    /// A human-readable explanation. Its wording may change.
    pub reason: String,
}

/// The category of a [`Refusal`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum RefusalKind {
    /// The user's name or password is wrong.
    BadCredentials,
    /// The client must log in, or lacks a permission.
    NotAuthorized,
    /// TLS failed, as when one side does not accept the other's certificate.
    Tls,
    /// The broker does not take that topic or filter, or the queue does not exist and may not be created.
    BadAddress,
    /// A queue, the disk or memory is full, or one of the broker's limits is passed.
    QuotaExceeded,
    /// The message does not fit in the largest packet that the broker takes, and was not sent.
    TooLarge,
    /// Anything else, such as a bad option or offset.
    BadRequest,
    /// There was nothing left to cancel. [`Client::cancel`](crate::Client::cancel) returns that as an outcome.
    TooLate,
}

impl Error {
    pub(crate) fn refused(kind: RefusalKind, reason: String) -> Self {
        Self::Refused(Refusal { kind, reason })
    }

    pub(crate) fn invalid(what: &str, value: &str, problem: &str) -> Self {
        Self::Invalid(format!("the {what} {:?} {problem}", &value[..value.floor_char_boundary(100)]))
    }
}
