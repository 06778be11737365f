//! The log of who changed what.

use weir_api::ChangeAction;
use weir_metadata::{Change, Kind};

/// The target of these lines. They are never rate-limited.
pub(crate) const AUDIT: &str = "weir::audit";
const OBJECTS_PER_LINE: usize = 100;

pub(crate) fn action_of(change: &Change) -> ChangeAction {
    match (&change.before, &change.after) {
        (None, _) => ChangeAction::Add,
        (_, None) => ChangeAction::Remove,
        _ => ChangeAction::Change,
    }
}

pub(super) fn log(changes: &[Change], by: &str) {
    let verbs = [(ChangeAction::Add, "added"), (ChangeAction::Change, "changed"), (ChangeAction::Remove, "removed")];
    for (action, verb) in verbs {
        let changes = changes.iter().filter(|it| action_of(it) == action && it.key.kind != Kind::NodeLimits);
        for objects in Vec::from_iter(changes.map(|change| change.key.to_string())).chunks(OBJECTS_PER_LINE) {
            tracing::info!(target: AUDIT, by, objects = objects.join(", "), "{verb} metadata");
        }
    }
}
