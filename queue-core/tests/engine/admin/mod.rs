//! What an operator sees and does.

mod backup;
mod groups;
mod holdups;
mod impact;
mod policies;
mod redrive;
mod reports;
mod settings;
mod stories;

use weir_core::*;
use weir_model::*;

use crate::rig::{Rig, tiny_storage};

const EVERYTHING: std::ops::Range<Offset> = Offset(0)..Offset(u64::MAX);

/// An engine whose messages stay in memory, and one whose messages are soon on disk.
pub(crate) fn both_rigs() -> [Rig; 2] {
    [Rig::new(), Rig::with(tiny_storage)]
}

impl Rig {
    /// Gives the running engine the rig's settings.
    pub(crate) fn follow_settings(&mut self) {
        self.engine.replace_settings(&self.settings);
        self.engine.create_listed_queues(self.now).unwrap();
        self.engine.follow_settings(self.now);
        self.run();
    }

    pub(crate) fn admin(&self, queue: &str) -> QueueAdmin {
        self.engine.admin().queue(queue).unwrap()
    }

    fn group(&mut self, id: &str) -> GroupReport {
        self.run();
        self.admin("q").report(self.now).groups.into_iter().find(|group| group.id == id).unwrap()
    }

    fn create_group(&mut self, name: &str, adjust: impl FnOnce(&mut NewGroup<'_>)) -> Result<String, AdminError> {
        let mut new = NewGroup::default();
        new.name = name;
        adjust(&mut new);
        let (id, _) = self.admin("q").create_group(new, self.now)?;
        self.run();
        Ok(id)
    }

    fn browse(&mut self, queue: &str) -> Vec<StoredMessage> {
        self.run();
        self.admin(queue).browse(EVERYTHING, 1000, self.now).unwrap().messages
    }

    pub(crate) fn statuses(&mut self, offset: u64) -> Vec<MessageStatus> {
        self.run();
        self.admin("q")
            .story(Offset(offset), self.now)
            .unwrap()
            .groups
            .into_iter()
            .map(|report| report.status)
            .collect()
    }
}
