//! The metadata in a running broker: this node's snapshot, and the leader's way of changing it.

mod audit;
mod checks;
mod editor;
mod file;
mod store;
mod topology;

pub(crate) use self::audit::{AUDIT, action_of};
pub(crate) use self::editor::{ChangeError, ChangeRequest, MetadataEditor};
pub(crate) use self::file::{FileOrigin, NodeFile};
pub(crate) use self::store::MetadataStore;
