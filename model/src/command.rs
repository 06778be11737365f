//! Publishes to `$ack`, `$nack`, `$reject`, `$extend` and `$commit`.

use std::time::Duration;

use crate::option_names::OptionNames;
use crate::{CommandVerb, DeliveryReceipt, Offset, Outcome, Refusal, Value, publish_options};

#[derive(Debug)]
pub struct QueueCommand {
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
            CommandVerb::Extend => &["message-id", "group-id", "receipt", "visibility-timeout"],
            CommandVerb::Commit => &["offset", "group-id"],
        };
        let (position, mut names) = (known[0], OptionNames::new(known));
        let (mut offset, mut group, mut receipt, mut reason, mut duration) = (None, None, None, None, None);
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
                _ => reason = Some(text()?.to_owned()),
            }
        }
        names.check_spelling()?;
        let order = match verb {
            CommandVerb::Ack => CommandAction::Settle(Outcome::Ack, receipt),
            CommandVerb::Nack => CommandAction::Settle(duration.map_or(Outcome::Nack, Outcome::Postpone), receipt),
            CommandVerb::Reject => CommandAction::Settle(Outcome::Reject(reason.take()), receipt),
            CommandVerb::Commit => CommandAction::Commit,
            CommandVerb::Extend => CommandAction::Extend(duration, receipt),
        };
        let missing = |name| Refusal::BadCommand(format!("the command needs the property {name}"));
        let offset = offset.ok_or_else(|| missing(position))?;
        Ok(Self { offset, group: group.ok_or_else(|| missing("group-id"))?, order, reason })
    }
}

fn offset_in(message_id: &str, queue: &str) -> Option<Offset> {
    message_id.strip_prefix(queue)?.strip_prefix(':')?.parse().ok().map(Offset)
}
