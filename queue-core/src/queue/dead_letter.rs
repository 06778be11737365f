//! Moving a message to `<name>.dlq`, atomically and yet without holding two queues' locks.
//!
//! 1. The group condemns it. It stays owed, and is never offered again.
//! 2. One record stores it in the dead-letter queue and marks it as moved in the group.
//! 3. The group settles it.
//!
//! Recovery carries on from whichever step the log ends at.

use std::sync::Arc;

use super::group::Group;
use super::{Queue, Turn};
use crate::engine::Shared;
use crate::ledger::Condemned;
use crate::message::{Cause, DeadLetter, Note};
use crate::record::{Grave, GroupChange};
use crate::{Message, Mode, Offset, Time};

/// Steps 2 and 3, for after the turn.
pub(super) struct Burial {
    grave: Grave,
    message: Message,
    letter: DeadLetter,
}

impl Group {
    pub(super) fn condemn(&mut self, offset: Offset, cause: Cause, turn: &mut Turn<'_>) {
        turn.change_group(self.key, GroupChange::Condemn(offset, cause));
        self.unburied.insert(offset);
    }

    /// Sends off the condemned messages, as far as they are in memory.
    pub(super) fn bury_condemned(&mut self, turn: &mut Turn<'_>) {
        while let Some(&offset) = self.unburied.first() {
            let progress = turn.progress(self.key);
            match progress.condemned[&offset].clone() {
                Condemned::Moved => self.finish(vec![offset], turn),
                Condemned::Waiting(cause) => {
                    let letter =
                        DeadLetter { queue: turn.queue.name.clone(), group: progress.id.to_string(), offset, cause };
                    let Some(message) = turn.fetch(offset).map(|stored| stored.message.clone()) else { return };
                    turn.bury(Burial {
                        grave: Grave { queue: turn.queue.key, group: self.key, offset },
                        message,
                        letter,
                    });
                }
            }
            self.unburied.remove(&offset);
        }
    }
}

impl Burial {
    pub(super) fn carry_out(self, source: &Arc<Queue>, shared: &Shared, now: Time) {
        let Self { grave, message, letter } = self;
        let message = message.with_note(Note::DeadLetter(letter));
        let target = shared.catalog.ensure(&source.name.dead_letter_queue(), Mode::Classic, shared, now);

        // A checkpoint that began between the two steps would cover the move and miss the settlement.
        let no_checkpoint = shared.checkpoint_gate.read();
        let ((), stored) = target.locked(shared, now, |groups, turn| groups.store(vec![message], Some(grave), turn));
        let ((), settled) = source.locked(shared, now, |groups, turn| {
            let Some(group) = groups.get(grave.group) else { return };
            group.finish(vec![grave.offset], turn);
            if let Some(expiry) = group.expiry(turn) {
                turn.tick_by(expiry);
            }
        });
        drop(no_checkpoint);

        shared.meters.dead_lettered.increment(1);
        stored.carry_out(&target, shared, now);
        settled.carry_out(source, shared, now);
    }
}
