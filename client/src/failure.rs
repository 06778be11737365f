//! Runs handlers, and turns their errors and panics into a [`Failure`].

use std::backtrace::Backtrace;
use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::{Arc, Once};
use std::time::Duration;

use futures_util::FutureExt;

use crate::BoxError;

/// Why a handler did not succeed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Failure {
    /// The handler returned this error.
    #[error("{}", with_causes(.0.as_ref()))]
    Error(BoxError),
    /// The body could not be decoded, so the handler was not called.
    #[error("cannot decode the body: {}", with_causes(.0.as_ref()))]
    Undecodable(BoxError),
    /// The handler panicked.
    #[error("panicked: {message}")]
    #[non_exhaustive]
    Panic {
        /// The panic's text.
        message: String,
        /// The backtrace of the panic, captured regardless of `RUST_BACKTRACE`.
        backtrace: Arc<Backtrace>,
    },
    /// A subscriber's handler ran for this long, and was cancelled.
    #[error("timed out after {0:?}")]
    TimedOut(Duration),
}

type AnyError = dyn std::error::Error + 'static;

/// The error itself, and then its causes.
pub(crate) fn causes(error: &AnyError) -> impl Iterator<Item = &AnyError> {
    std::iter::successors(Some(error), |&error| error.source())
}

fn with_causes(error: &AnyError) -> String {
    causes(error).map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

/// The application's callback for a failure to handle an `M`.
pub(crate) type ErrorHook<M> = Arc<dyn Fn(&M, &Failure) + Send + Sync>;

impl Failure {
    /// Logs the failure, and calls the hook.
    pub(crate) fn report<M>(&self, message: &M, hook: Option<&ErrorHook<M>>) {
        match self {
            Self::Panic { message, backtrace } => tracing::error!(panic = ?message, %backtrace, "the handler panicked"),
            _ => tracing::warn!(error = ?self.to_string(), "the handler failed"),
        }
        if hook.is_some_and(|hook| panic::catch_unwind(AssertUnwindSafe(|| hook(message, self))).is_err()) {
            tracing::error!("the error hook panicked");
        }
    }
}

tokio::task_local! {
    static PANICKED_AT: Cell<Option<Backtrace>>;
}

/// Turns a panic into a failure.
pub(crate) async fn catch_panic(handler: impl Future<Output = Result<(), Failure>>) -> Result<(), Failure> {
    capture_backtraces();
    let caught = AssertUnwindSafe(handler).catch_unwind().map(|outcome| {
        outcome.unwrap_or_else(|payload| {
            let text = payload.downcast_ref::<String>().map(String::as_str).or_else(|| payload.downcast_ref().copied());
            Err(Failure::Panic {
                message: text.unwrap_or("a value that is not text").to_owned(),
                backtrace: PANICKED_AT.with(Cell::take).unwrap_or_else(Backtrace::disabled).into(),
            })
        })
    });
    PANICKED_AT.scope(Cell::new(None), caught).await
}

/// Installs a panic hook, because the stack has unwound by the time a panic is caught. The earlier hook still runs.
fn capture_backtraces() {
    static INSTALLED: Once = Once::new();
    INSTALLED.call_once(|| {
        let earlier = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            _ = PANICKED_AT.try_with(|slot| slot.set(Some(Backtrace::force_capture())));
            earlier(panic);
        }));
    });
}
