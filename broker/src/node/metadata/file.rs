//! Applies the shared sections of a node's configuration file.

use std::collections::BTreeSet;

use weir_core::Lsn;
use weir_metadata::objects::{Object, SessionLimits, User};
use weir_metadata::{Command, Document, FileOffer, Key, Kind, Snapshot};

use super::{ChangeError, ChangeRequest, MetadataEditor};

/// What a node has read at its start, or at its last reload.
#[derive(Clone, Default)]
pub(crate) struct NodeFile {
    pub document: Document,
    /// The command for the user of `WEIR_ADMIN_USER`.
    pub first_administrator: Option<Command>,
    pub is_reload: bool,
}

/// The node whose file it is, and the cluster's members. A single node is 0, and has none.
#[derive(Default)]
pub(crate) struct FileOrigin {
    pub node: u64,
    pub members: BTreeSet<u64>,
}

impl NodeFile {
    pub(crate) fn at_start(document: Document, first_administrator: Option<&User>) -> Self {
        Self { document, first_administrator: first_administrator.map(Object::put), is_reload: false }
    }

    fn offer<'a>(&'a self, origin: &'a FileOrigin) -> FileOffer<'a> {
        FileOffer { node: origin.node, members: &origin.members, document: &self.document, is_reload: self.is_reload }
    }

    /// The limits on sessions as they will be once this file has been offered.
    pub(in crate::node) fn session_limits(&self, origin: &FileOrigin, stored: &Snapshot) -> SessionLimits {
        let key = Key::only(Kind::SessionLimits);
        let own = self.document.objects().find_map(|(it, text)| (*it == key).then_some(text));
        let planned = (own != stored.text(&key)).then(|| stored.plan_file(&self.offer(origin)).ok()).flatten();
        planned.as_ref().map_or(stored, |plan| &plan.next).get(&key).unwrap_or_default()
    }
}

impl MetadataEditor {
    /// Applies what is news in `file`. Returns the position that must commit.
    pub(crate) fn apply_file(&self, file: &NodeFile, origin: &FileOrigin) -> Result<Lsn, ChangeError> {
        let by = match origin.node {
            0 => "the configuration file".to_owned(),
            node => format!("the configuration file of node {node}"),
        };
        // Nobody can be asked, and whoever edits the file can edit it again.
        let request = ChangeRequest {
            by,
            may_drop_messages: true,
            may_remove_last_administrator: true,
            is_from_file: true,
            dry_run: false,
        };
        let applied = self.change(&request, |stored| {
            let plan = stored.plan_file(&file.offer(origin))?;
            if stored.says_who_may_connect() && !plan.next.says_who_may_connect() {
                if file.is_reload {
                    return Err(ChangeError::WouldOpen);
                }
                tracing::warn!("the configuration has no users any more, so any client on this machine is let in");
            }
            Ok(plan)
        });
        if applied.is_err() && !file.is_reload && origin.node != 0 {
            self.change(&request, |stored| Ok::<_, ChangeError>(stored.plan_refused_file(origin.node)))?;
        }
        applied?;
        if self.store.current().file_differs_on(origin.node) == Some(true) {
            tracing::warn!(
                node = origin.node,
                "this node's file is older than the cluster's, or lacks others' edits, and those stay in effect; to go \
                 back to it, reload it on a node that has the current file",
            );
        }
        if let Some(user) = &file.first_administrator {
            let request = ChangeRequest { by: "the environment".to_owned(), ..request };
            let if_needed = |stored: &Snapshot| (!stored.has_administrator_with_password()).then(|| user.clone());
            self.change(&request, |stored| Ok::<_, ChangeError>(stored.plan(if_needed(stored))?))?;
        }
        Ok(self.engine.appended())
    }
}
