//! Changing the settings of a running engine, and watching its definitions.

use std::sync::Arc;

use weir_model::Time;

use super::Engine;
use crate::namespace::Namespace;
use crate::settings::Settings;
use crate::state::{DefinitionFeed, DefinitionObserver};
use crate::storage::StorageResult;

impl Engine {
    pub fn settings(&self) -> Arc<Settings> {
        self.state.services.settings()
    }

    /// Replaces the settings, except for `limits` and `storage`. This is quick, since the queues that exist keep theirs
    /// until they [follow](Self::follow_settings).
    pub fn replace_settings(&self, settings: &Settings) {
        let reloaded = self.settings().reloaded(settings).into();
        *self.state.services.settings.write() = reloaded;
        self.routes_changed();
    }

    /// Creates the listed queues that are missing. Fails at a stream that is listed as classic.
    pub fn create_listed_queues(&self, now: Time) -> StorageResult<()> {
        self.state.create_listed_queues(now)
    }

    /// Applies the settings to existing queues, their members and their messages. It locks one queue at a time, and
    /// leaves alone those whose settings are the same.
    pub fn follow_settings(&self, now: Time) {
        let (engine, settings, host) = (&self.state, self.settings(), Namespace::new(Namespace::DEFAULT));
        for queue in engine.catalog.all() {
            let has_changed = engine.transact(&queue, now, |_, txn| {
                let merged = txn.contents.settings_under(&settings);
                merged != *txn.effective || !merged.all.topics.is_empty()
            });
            if has_changed {
                engine.apply_settings(&queue, now);
            }
        }
        let is_listed = |name: &str| settings.entry(&host, name).is_some();
        engine
            .topic_queues
            .retain(|name| is_listed(name.as_str()) || engine.catalog.find(&host, name.as_str()).is_ok());
    }

    /// Tells `observer` all definitions, and from now on each change as it is logged. It reads the disk. Call it once,
    /// before the workers start.
    pub fn observe(&self, observer: Arc<dyn DefinitionObserver>, now: Time) -> StorageResult<()> {
        let (engine, mut feed) = (&self.state, DefinitionFeed::new(observer));
        for queue in engine.catalog.all().iter().filter(|queue| !queue.is_transient) {
            engine.transact(queue, now, |_, txn| feed.add(queue.key, txn.contents, &*engine.files.disk))?;
        }
        feed.send();
        assert!(engine.services.definitions.set(feed.into()).is_ok(), "an engine has one observer");
        Ok(())
    }
}
