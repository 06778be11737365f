//! A connection's deadline, on tokio's timer.

use std::pin::Pin;
use std::task::Context;
use std::time::Duration;

use tokio::time::{Instant, Sleep, sleep};
use weir_model::Time;

/// Every packet moves a keep-alive deadline later. Firing early costs only one idle turn, so the timer is reset only
/// for an earlier deadline.
pub(super) struct DeadlineTimer {
    timer: Pin<Box<Sleep>>,
    set_for: Option<Time>,
}

impl DeadlineTimer {
    pub(super) fn new() -> Self {
        Self { timer: Box::pin(sleep(Duration::ZERO)), set_for: None }
    }

    /// Whether the timer has fired. If not, the task is woken no later than `deadline`.
    pub(super) fn has_fired(&mut self, deadline: Option<Time>, now: Time, cx: &mut Context<'_>) -> bool {
        if let Some(deadline) = deadline
            && self.set_for.is_none_or(|set_for| deadline < set_for)
        {
            self.timer.as_mut().reset(Instant::now() + deadline.since(now));
            self.set_for = Some(deadline);
        }
        self.set_for.take_if(|_| self.timer.as_mut().poll(cx).is_ready()).is_some()
    }
}
