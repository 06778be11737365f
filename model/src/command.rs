//! Publishes to `$ack`, `$nack`, `$reject`, `$defer`, `$extend`, `$commit` and `$cancel`.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::option_names::OptionNames;
use crate::value::NamedOption;
use crate::{CancelId, CommandVerb, DedupId, DeliveryReceipt, Offset, Outcome, Refusal, Value, publish_options};

#[derive(Debug)]
pub enum QueueCommand {
    Group(GroupCommand),
    Cancel(CancelCommand),
}

/// A command about one message in one group.
#[derive(Debug)]
pub struct GroupCommand {
    pub offset: Offset,
    pub group: String,
    pub order: CommandAction,
    /// Why a `$nack` was sent. A `$reject` has its reason in its outcome.
    pub reason: Option<String>,
}

#[derive(Debug)]
pub enum CommandAction {
    Settle(Outcome, Option<DeliveryReceipt>),
    Extend(Option<Duration>, Option<DeliveryReceipt>),
    Commit,
}

/// It is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct CancelCommand {
    pub target: CancelTarget,
    /// A repeat of the command with this id gets the same answer, and has no effect.
    pub dedup_id: Option<DedupId>,
}

/// The messages that are to be cancelled.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum CancelTarget {
    Offset(Offset),
    /// All that were published with this id.
    Id(CancelId),
}

impl CancelTarget {
    /// Checks the id as a publish does.
    pub fn with_id(cancel_id: Value<'_>) -> Result<Self, Refusal> {
        Ok(Self::Id(CancelId::of(&publish_options::identifier(NamedOption { name: "cancel-id", value: cancel_id })?)))
    }
}

impl QueueCommand {
    pub fn parse<'a>(
        verb: CommandVerb,
        queue: &str,
        properties: impl IntoIterator<Item = (&'a str, Value<'a>)>,
    ) -> Result<Self, Refusal> {
        let known: &[_] = match verb {
            CommandVerb::Ack => &["message-id", "group-id", "receipt"],
            CommandVerb::Nack => &["message-id", "group-id", "receipt", "reason", "delay"],
            CommandVerb::Reject => &["message-id", "group-id", "receipt", "reason"],
            CommandVerb::Defer => &["message-id", "group-id", "receipt", "delay"],
            CommandVerb::Extend => &["message-id", "group-id", "receipt", "visibility-timeout"],
            CommandVerb::Commit => &["offset", "group-id"],
            CommandVerb::Cancel => &["message-id", "cancel-id", "dedup-id"],
        };
        let (position, mut names) = (known[0], OptionNames::new(known));
        let (mut offset, mut group, mut receipt, mut reason, mut duration) = (None, None, None, None, None);
        let (mut by_cancel_id, mut dedup_id) = (None, None);
        for option in properties.into_iter().filter_map(|property| names.recognise(property)) {
            let text = || option.text().ok_or_else(|| option.refuse("text"));
            match option.name {
                "offset" => offset = Some(option.number().map(Offset).ok_or_else(|| option.refuse("a number"))?),
                "message-id" => {
                    offset = Some(offset_in(text()?, queue).ok_or_else(|| option.refuse("<this queue>:<offset>"))?)
                }
                "group-id" => group = Some(text()?.to_owned()),
                "receipt" => {
                    receipt = Some(DeliveryReceipt(text()?.parse().map_err(|_| option.refuse("a delivery's receipt"))?))
                }
                "delay" => duration = Some(publish_options::delay(option)?),
                "visibility-timeout" => duration = Some(option.duration()?),
                "cancel-id" => by_cancel_id = Some(CancelTarget::with_id(option.value)?),
                "dedup-id" => dedup_id = Some(DedupId::of(&publish_options::identifier(option)?)),
                _ => reason = Some(text()?.to_owned()),
            }
        }
        names.check_spelling()?;
        let missing = |name| Refusal::BadCommand(format!("the command needs the property {name}"));
        let order = match verb {
            CommandVerb::Ack => CommandAction::Settle(Outcome::Ack, receipt),
            CommandVerb::Nack => CommandAction::Settle(duration.map_or(Outcome::Nack, Outcome::Postpone), receipt),
            CommandVerb::Reject => CommandAction::Settle(Outcome::Reject(reason.take()), receipt),
            CommandVerb::Defer => {
                CommandAction::Settle(Outcome::Defer(duration.ok_or_else(|| missing("delay"))?), receipt)
            }
            CommandVerb::Commit => CommandAction::Commit,
            CommandVerb::Extend => CommandAction::Extend(duration, receipt),
            CommandVerb::Cancel => {
                let target = offset.map(CancelTarget::Offset).xor(by_cancel_id);
                let target = target.ok_or_else(|| missing("message-id or cancel-id, and not both"))?;
                return Ok(Self::Cancel(CancelCommand { target, dedup_id }));
            }
        };
        let offset = offset.ok_or_else(|| missing(position))?;
        Ok(Self::Group(GroupCommand { offset, group: group.ok_or_else(|| missing("group-id"))?, order, reason }))
    }
}

fn offset_in(message_id: &str, queue: &str) -> Option<Offset> {
    message_id.strip_prefix(queue)?.strip_prefix(':')?.parse().ok().map(Offset)
}
