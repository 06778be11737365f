//! How a handler hands a job back for later.

use std::time::Duration;

use crate::Failure;

/// A worker's handler returns this as its error to get the job again after a delay of up to a year.
///
/// That is no failure: it uses up no retry, adds nothing to the delivery count and does not reach `on_error`. The job
/// waits in the broker, so the worker is free for others meanwhile.
///
/// ```
/// use std::time::Duration;
///
/// use weir_client::{Defer, HandlerResult, Message};
///
/// # fn is_export_ready(_: u64) -> bool { false }
/// async fn send_export(job: Message<u64>) -> HandlerResult {
///     if !is_export_ready(job.body) {
///         return Err(Defer(Duration::from_secs(60)).into());
///     }
///     Ok(())
/// }
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("deferred for {0:?}")]
pub struct Defer(pub Duration);

impl Defer {
    /// Finds it in a handler's error, or among that error's causes.
    pub(super) fn within(failure: &Failure) -> Option<Self> {
        let Failure::Error(error) = failure else { return None };
        crate::failure::causes(error.as_ref()).find_map(|error| error.downcast_ref().copied())
    }
}
