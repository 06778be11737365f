//! The schedules that are in effect, which are those in the listed virtual hosts.

use super::Snapshot;
use crate::key::{Key, Kind};
use crate::objects::{Object, Schedule};

/// How the schedules in effect differ between two snapshots.
#[derive(Default)]
pub struct ScheduleChanges {
    /// Those that are new or have changed.
    pub set: Vec<Schedule>,
    pub removed: Vec<Key>,
}

impl Snapshot {
    pub fn schedules(&self) -> Vec<Schedule> {
        self.schedule_changes_since(&Self::default()).set
    }

    pub(crate) fn schedule_changes_since(&self, earlier: &Self) -> ScheduleChanges {
        let set = self.reachable(Kind::Schedule).filter(|&(key, text)| earlier.schedule_text(key) != Some(text));
        let removed = earlier.reachable(Kind::Schedule).filter(|(key, _)| self.schedule_text(key).is_none());
        ScheduleChanges {
            set: set.filter_map(|(_, text)| Schedule::read(text)).collect(),
            removed: removed.map(|(key, _)| key.clone()).collect(),
        }
    }

    fn schedule_text(&self, key: &Key) -> Option<&str> {
        self.text(key).filter(|_| self.has_virtual_host(&key.virtual_host))
    }
}
