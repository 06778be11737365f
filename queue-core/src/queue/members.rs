//! A group's members, and whose turn it is.

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};
use std::ops::{Index, IndexMut};

use super::member::{Member, MemberKey};

#[derive(Default)]
pub(super) struct Members {
    all: BTreeMap<MemberKey, Member>,
    /// Every member with room, next in turn first. One that has lost its room is dropped on reaching the front.
    rotation: VecDeque<MemberKey>,
    last_key: MemberKey,
    /// Whether any member has had a priority. If not, the first with room will do.
    ranked: bool,
}

impl Members {
    pub(super) fn add(&mut self, member: Member) -> MemberKey {
        self.last_key.0 += 1;
        self.ranked |= member.terms.priority != 0;
        self.all.insert(self.last_key, member);
        self.last_key
    }

    pub(super) fn remove(&mut self, key: MemberKey) {
        self.all.remove(&key);
        self.rotation.retain(|&queued| queued != key);
    }

    pub(super) fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub(super) fn keys(&self) -> Vec<MemberKey> {
        self.all.keys().copied().collect()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (MemberKey, &Member)> {
        self.all.iter().map(|(&key, member)| (key, member))
    }

    pub(super) fn iter_mut(&mut self) -> impl Iterator<Item = &mut Member> {
        self.all.values_mut()
    }

    /// Puts a member at the back of the rotation, if it has room and is not in it. Call this whenever it may have
    /// gained room.
    pub(super) fn enqueue(&mut self, key: MemberKey) {
        let member = &mut self[key];
        if !member.queued && member.room() > 0 {
            member.queued = true;
            self.rotation.push_back(key);
        }
    }

    /// Where only one member is served at a time and none is, picks the oldest of the highest priority.
    pub(super) fn activate_one(&mut self) {
        let candidates = || self.iter().filter(|(_, member)| member.terms.single_active && member.is_consuming());
        if candidates().all(|(_, member)| member.standby)
            && let Some((key, _)) = candidates().min_by_key(|(_, member)| Reverse(member.terms.priority))
        {
            self[key].standby = false;
            self.enqueue(key);
        }
    }

    pub(super) fn any_has_room(&mut self) -> bool {
        while let Some(&key) = self.rotation.front() {
            if self[key].room() > 0 {
                return true;
            }
            self.dequeue(0);
        }
        false
    }

    /// Takes the next member with room that `accepts` out of the rotation: not `avoided`, if another will do.
    pub(super) fn pick(&mut self, avoided: Option<MemberKey>, accepts: impl Fn(&Member) -> bool) -> Option<MemberKey> {
        let mut able =
            self.rotation.iter().enumerate().filter(|&(_, &key)| self[key].room() > 0 && accepts(&self[key]));
        if self.ranked {
            let (index, _) = able.min_by_key(|&(_, &key)| (Some(key) == avoided, Reverse(self[key].terms.priority)))?;
            return self.dequeue(index);
        }
        let first = able.next()?;
        let (index, _) = if Some(*first.1) == avoided { able.next().unwrap_or(first) } else { first };
        self.dequeue(index)
    }

    fn dequeue(&mut self, index: usize) -> Option<MemberKey> {
        let key = self.rotation.remove(index)?;
        self[key].queued = false;
        Some(key)
    }
}

/// A key is valid from [`Members::add`] until its consumer closes.
impl Index<MemberKey> for Members {
    type Output = Member;

    fn index(&self, key: MemberKey) -> &Member {
        &self.all[&key]
    }
}

impl IndexMut<MemberKey> for Members {
    fn index_mut(&mut self, key: MemberKey) -> &mut Member {
        self.all.get_mut(&key).expect("a member stays until its consumer closes")
    }
}
