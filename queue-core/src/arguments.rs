//! What a client can ask of a queue when it declares it.

use std::fmt::Debug;

use serde::{Deserialize, Serialize};

use crate::value::Given;
use crate::{Mode, Overflow, Refusal, Retention, Value};

/// The `x-` arguments of `queue.declare`, with RabbitMQ's names and meanings.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct QueueArguments {
    pub(crate) mode: Option<Mode>,
    pub(crate) limits: Retention,
    pub(crate) overflow: Option<Overflow>,
}

impl QueueArguments {
    /// Picks out the arguments that the core knows, and passes over the rest.
    pub fn parse<'a>(table: impl IntoIterator<Item = (&'a str, Value<'a>)>) -> Result<Self, Refusal> {
        const NAMES: &[&str] = &["x-queue-type", "x-max-age", "x-max-length", "x-max-length-bytes", "x-overflow"];
        let mut arguments = Self::default();
        for given in table.into_iter().filter_map(|entry| Given::exactly(NAMES, entry)) {
            let count = || given.number().ok_or_else(|| given.refuse("a number that is not negative"));
            match (given.name, given.text()) {
                ("x-max-length", _) => arguments.limits.max_messages = Some(count()?),
                ("x-max-length-bytes", _) => arguments.limits.max_bytes = Some(count()?),
                ("x-max-age", _) => {
                    arguments.limits.max_age = Some(given.age().ok_or_else(|| given.refuse("an age such as 7D"))?)
                }
                // Every queue is synced before it confirms, which is what a quorum queue is asked for.
                ("x-queue-type", Some("classic" | "quorum")) => arguments.mode = Some(Mode::Classic),
                ("x-queue-type", Some("stream")) => arguments.mode = Some(Mode::Stream),
                ("x-queue-type", _) => return Err(given.refuse("classic, quorum or stream")),
                (_, Some("drop-head")) => arguments.overflow = Some(Overflow::DropOldest),
                (_, Some("reject-publish" | "reject-publish-dlx")) => arguments.overflow = Some(Overflow::Refuse),
                _ => return Err(given.refuse("drop-head, reject-publish or reject-publish-dlx")),
            }
        }
        Ok(arguments)
    }

    /// Refuses a declaration that differs from the `earlier` one.
    pub(crate) fn check_same_as(&self, earlier: &Self) -> Result<(), Refusal> {
        same("x-queue-type", Some(self.mode.unwrap_or_default()), Some(earlier.mode.unwrap_or_default()))?;
        same("x-max-age", self.limits.max_age, earlier.limits.max_age)?;
        same("x-max-length", self.limits.max_messages, earlier.limits.max_messages)?;
        same("x-max-length-bytes", self.limits.max_bytes, earlier.limits.max_bytes)?;
        same("x-overflow", self.overflow, earlier.overflow)
    }
}

pub(crate) fn same<T: PartialEq + Debug>(name: &str, given: Option<T>, current: Option<T>) -> Result<(), Refusal> {
    if given == current {
        return Ok(());
    }
    let show = |value: Option<T>| value.map_or("none".to_owned(), |value| format!("{value:?}").to_lowercase());
    Err(Refusal::Conflict(format!(
        "inequivalent arg '{name}': received {} but current is {}",
        show(given),
        show(current)
    )))
}
