//! The passwords that wait to be hashed. Each source has a lane, and the lanes take turns.

use std::collections::{HashMap, VecDeque};
use std::net::IpAddr;
use std::sync::{Arc, Weak};
use std::task::Waker;

use super::login::Answer;
use crate::account::Digest;
use crate::{Denial, Pass, PasswordHash};

/// About as many as can be hashed within a handshake's time.
const MAX_WAITING: usize = 256;

/// One name and password, however many logins have given them.
pub(super) struct Attempt {
    pub id: Digest,
    /// What is remembered if the password is right.
    pub digest: Digest,
    pub password: Box<[u8]>,
    pub hash: PasswordHash,
    /// None if there is no such user, and `hash` is another's, only there to take as long.
    pub pass: Option<Pass>,
}

#[derive(Default)]
pub(super) struct Line {
    lanes: VecDeque<(IpAddr, VecDeque<Attempt>)>,
    /// Who waits for each attempt, the one being hashed included.
    logins: HashMap<Digest, Vec<(IpAddr, Weak<Answer>)>>,
    pub hasher: Option<Waker>,
}

impl Line {
    /// When the line is full, the longest lane loses its latest attempt, which may be this one.
    pub(super) fn join(&mut self, attempt: Attempt, source: IpAddr, answer: &Arc<Answer>) {
        let logins = self.logins.entry(attempt.id).or_default();
        let is_new = logins.is_empty();
        if logins.len() == logins.capacity() {
            logins.retain(|(_, answer)| answer.strong_count() > 0);
        }
        logins.push((source, Arc::downgrade(answer)));
        if !is_new {
            return;
        }
        match self.lanes.iter_mut().find(|(lane, _)| *lane == source) {
            Some((_, attempts)) => attempts.push_back(attempt),
            None => self.lanes.push_back((source, [attempt].into())),
        }
        if self.logins.len() > MAX_WAITING {
            self.drop_abandoned();
        }
        if self.logins.len() > MAX_WAITING {
            self.turn_one_away();
        }
        self.hasher.take().into_iter().for_each(Waker::wake);
    }

    /// The next attempt that somebody still waits for. Logins can join it until it is [finished](Self::finish).
    pub(super) fn next(&mut self) -> Option<Attempt> {
        self.drop_abandoned();
        let (source, mut attempts) = self.lanes.pop_front()?;
        let next = attempts.pop_front();
        self.lanes.extend((!attempts.is_empty()).then_some((source, attempts)));
        next
    }

    /// Returns the logins that wait for an attempt.
    pub(super) fn finish(&mut self, id: &Digest) -> impl Iterator<Item = (IpAddr, Arc<Answer>)> + use<> {
        let logins = self.logins.remove(id).into_iter().flatten();
        logins.filter_map(|(source, answer)| Some((source, answer.upgrade()?)))
    }

    fn drop_abandoned(&mut self) {
        self.lanes.retain_mut(|(_, attempts)| {
            attempts.retain(|Attempt { id, .. }| {
                let is_awaited = self.logins[id].iter().any(|(_, answer)| answer.strong_count() > 0);
                if !is_awaited {
                    self.logins.remove(id);
                }
                is_awaited
            });
            !attempts.is_empty()
        });
    }

    fn turn_one_away(&mut self) {
        let longest = self.lanes.iter_mut().map(|(_, attempts)| attempts).max_by_key(|attempts| attempts.len());
        if let Some(latest) = longest.and_then(VecDeque::pop_back) {
            self.finish(&latest.id).for_each(|(_, answer)| answer.give(Err(Denial::Busy)));
        }
        self.lanes.retain(|(_, attempts)| !attempts.is_empty());
    }
}
