//! Carries out `$ack`, `$nack`, `$reject`, `$defer`, `$extend` and `$commit`.

use std::collections::BTreeMap;

use weir_model::{CommandAction, EventKind, GroupCommand, GroupNumber, Mode, Outcome, QuotedText, Refusal};

use super::{Event, Groups, QueueTxn};
use crate::state::{GroupChange, Ledger};

/// The group that a command acts on, or None if its message is settled already. Fails if it cannot be carried out now.
pub(crate) fn check_command(command: &GroupCommand, ledger: &Ledger) -> Result<Option<GroupNumber>, Refusal> {
    let group = match command.order {
        CommandAction::Commit => group_to_commit(command, ledger).map(Some),
        CommandAction::Settle(..) | CommandAction::Extend(..) => group_to_settle(command, ledger),
    };
    let (offset, name) = (command.offset, command.group.as_str());
    group.map_err(|problem| Refusal::BadCommand(format!("offset {offset} {problem} {}", QuotedText::from(name))))
}

/// The group that has the message pending, or none if it is settled already.
fn group_to_settle(command: &GroupCommand, ledger: &Ledger) -> Result<Option<GroupNumber>, &'static str> {
    let mut named = ledger.named(&command.group);
    let mut classic = named.clone().filter(|(_, progress)| progress.mode == Mode::Classic);
    let mut pending = classic.clone().filter(|(_, progress)| progress.is_pending(command.offset));
    match (pending.next(), pending.next()) {
        (Some((&key, _)), None) => Ok(Some(key)),
        (Some(_), Some(_)) => Err("is pending in several groups named"),
        _ if classic.any(|(_, progress)| ledger.has_settled(progress, command.offset)) => Ok(None),
        _ if named.any(|(_, progress)| progress.mode == Mode::Stream) => Err("takes $commit in the stream group"),
        _ => Err("was never delivered to a group"),
    }
}

fn group_to_commit(command: &GroupCommand, ledger: &Ledger) -> Result<GroupNumber, &'static str> {
    let mut streams = ledger.named(&command.group).filter(|(_, progress)| progress.mode == Mode::Stream);
    match (streams.next(), streams.next()) {
        (Some((&key, progress)), None) if command.offset < progress.delivered_below => Ok(key),
        (Some(_), None) => Err("is beyond the highest ever delivered to the group"),
        (Some(_), Some(_)) => Err("cannot be committed: there are several stream groups named"),
        (None, _) => Err("cannot be committed: there is no stream group"),
    }
}

/// Carries out commands, and calls `refuse` with the tag of each that cannot be.
pub(crate) fn run_commands<T>(
    groups: &mut Groups,
    commands: Vec<(T, GroupCommand)>,
    txn: &mut QueueTxn<'_>,
    mut refuse: impl FnMut(T, Refusal),
) {
    let mut acks = BTreeMap::new();
    for (tag, command) in commands {
        let checked = check_command(&command, &txn.contents.ledger).map_err(|refusal| refuse(tag, refusal));
        if let (Ok(None), &CommandAction::Settle(_, receipt)) = (&checked, &command.order) {
            // The sender may be a member that has now got to its copy of a stolen message, and so is making progress.
            for key in Vec::from_iter(txn.contents.ledger.named(&command.group).map(|(&key, _)| key)) {
                groups[key].members.note_command(command.offset, receipt, txn);
            }
        }
        let Ok(Some(key)) = checked else { continue };
        let (group, offset) = (&mut groups[key], command.offset);
        match command.order {
            CommandAction::Commit => {
                txn.note_range(
                    Event::in_group(EventKind::Acknowledged, key),
                    txn.progress(key).committed..offset.next(),
                );
                txn.change_group(key, GroupChange::Commit(offset.next()));
            }
            CommandAction::Extend(length, receipt) => {
                group.members.extend(offset, receipt, length, txn);
                // The member may have been draining, which it now must not.
                group.dispatch(txn);
            }
            CommandAction::Settle(outcome, receipt) => {
                group.members.note_command(offset, receipt, txn);
                if matches!(outcome, Outcome::Defer(_)) {
                    group.members.note_deferral(offset, receipt);
                }
                group.settler().settle(offset, receipt, (outcome, command.reason), acks.entry(key).or_default(), txn);
            }
        }
    }
    for (key, acks) in acks {
        groups[key].settler().record_workers_acks(acks, txn);
        groups[key].dispatch(txn);
    }
}
