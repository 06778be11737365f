//! Settlements that arrive as publishes to `$ack`, `$nack` and `$reject`.

use std::collections::BTreeMap;

use super::settle::Acks;
use super::{Groups, Turn};
use crate::address::Verb;
use crate::delivery::Receipt;
use crate::ledger::Ledger;
use crate::record::GroupKey;
use crate::subscription::GroupId;
use crate::value::Given;
use crate::{Offset, Outcome, Quoted, Refusal, Value};

#[derive(Debug)]
pub(crate) struct Command {
    offset: Offset,
    group: String,
    receipt: Option<Receipt>,
    outcome: Outcome,
}

impl Command {
    pub(crate) fn parse<'a>(
        verb: Verb,
        queue: &str,
        properties: impl IntoIterator<Item = (&'a str, Value<'a>)>,
    ) -> Result<Self, Refusal> {
        const NAMES: &[&str] = &["message-id", "group-id", "receipt", "reason"];
        let (mut offset, mut group, mut receipt, mut reason) = (None, None, None, None);
        for given in properties.into_iter().filter_map(|property| Given::among(NAMES, property)) {
            let text = given.text().ok_or_else(|| given.refuse("text"))?;
            match given.name {
                "message-id" => {
                    offset = Some(offset_in(text, queue).ok_or_else(|| given.refuse("<this queue>:<offset>"))?)
                }
                "group-id" => group = Some(text.to_owned()),
                "receipt" => receipt = Some(Receipt::parse(text).ok_or_else(|| given.refuse("a delivery's receipt"))?),
                _ => reason = Some(text.to_owned()),
            }
        }
        let outcome = match verb {
            Verb::Ack => Outcome::Ack,
            Verb::Nack => Outcome::Nack,
            Verb::Reject => Outcome::Reject(reason),
            Verb::Extend => return Err(Refusal::Unsupported("$extend")),
            Verb::Commit => return Err(Refusal::Unsupported("$commit")),
        };
        let missing = |name| Refusal::BadCommand(format!("the command needs the property {name}"));
        Ok(Self {
            offset: offset.ok_or_else(|| missing("message-id"))?,
            group: group.ok_or_else(|| missing("group-id"))?,
            receipt,
            outcome,
        })
    }

    /// The group that has the message pending, or none if it is settled already.
    fn resolve(&self, ledger: &Ledger) -> Result<Option<GroupKey>, Refusal> {
        // A bare name stands for its filtered groups, unless some group has exactly that id.
        let exact = ledger.groups.values().any(|progress| progress.id.is(&self.group));
        let is_meant = |id: &GroupId| if exact { id.is(&self.group) } else { *id.name == self.group };
        let mut meant = ledger.groups.iter().filter(|(_, progress)| is_meant(&progress.id));
        let mut pending = meant.clone().filter(|(_, progress)| progress.is_pending(self.offset));
        let problem = match (pending.next(), pending.next()) {
            (Some((&key, _)), None) => return Ok(Some(key)),
            (Some(_), Some(_)) => "is pending in several groups named",
            _ if meant.any(|(_, progress)| ledger.has_settled(progress, self.offset)) => return Ok(None),
            _ => "was never delivered to a group",
        };
        Err(Refusal::BadCommand(format!("offset {} {problem} {}", self.offset, Quoted::from(self.group.as_str()))))
    }
}

fn offset_in(message_id: &str, queue: &str) -> Option<Offset> {
    message_id.strip_prefix(queue)?.strip_prefix(':')?.parse().ok().map(Offset)
}

impl Groups {
    /// Carries out commands, and calls `refuse` with the tag of each that names no delivery.
    pub(crate) fn run_commands<T>(
        &mut self,
        commands: Vec<(T, Command)>,
        turn: &mut Turn<'_>,
        mut refuse: impl FnMut(T, Refusal),
    ) {
        let mut touched = BTreeMap::<GroupKey, Acks>::new();
        for (tag, command) in commands {
            match command.resolve(&turn.contents.ledger) {
                Ok(Some(key)) => {
                    let acks = touched.entry(key).or_default();
                    self.get(key).command(command.offset, command.receipt, command.outcome, acks, turn);
                }
                Ok(None) => {}
                Err(refusal) => refuse(tag, refusal),
            }
        }
        for (key, acks) in touched {
            self.get(key).record_acks(acks, turn);
            self.get(key).dispatch(turn);
        }
    }
}
