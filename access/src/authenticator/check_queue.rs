//! The passwords and tokens that wait to be checked. Each source address has its own queue, and the queues take turns.
//!
//! Every login waits, however many there are, since each takes a connection and those are limited. An address that
//! keeps giving wrong passwords gets its turns more slowly.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::net::IpAddr;
use std::sync::{Arc, Weak};
use std::task::Waker;
use std::time::Duration;

use weir_model::Time;

use super::login::LoginResultSlot;
use crate::account::CredentialDigest;
use crate::{PasswordHash, Principal, RemoteClient};

/// An address may give [`FREE_FAILURES`] wrong passwords at once, and after those one in each such interval.
const FAILURE_INTERVAL: Duration = Duration::from_millis(50);
const FREE_FAILURES: u32 = 100;

type WaitingLogins = HashMap<CredentialDigest, Vec<(IpAddr, Weak<LoginResultSlot>)>>;

/// One password or token to verify. Logins with the same credentials share it.
pub(super) struct CredentialCheck {
    pub id: CredentialDigest,
    pub secret: Box<[u8]>,
    pub proof: Proof,
}

pub(super) enum Proof {
    Password {
        /// The digest to cache if the password is right.
        digest: CredentialDigest,
        hash: PasswordHash,
        /// `None` if there is no such user. `hash` is then another user's, so that the check takes as long.
        principal: Option<Principal>,
    },
    Token {
        peer: Box<RemoteClient>,
        /// The keys have been read again for it, so a key that is still unknown does not exist.
        has_awaited_keys: bool,
    },
}

#[derive(Default)]
pub(super) struct CheckQueue {
    /// Only the sources that have checks.
    by_source: HashMap<IpAddr, VecDeque<CredentialCheck>>,
    /// Each of those sources once, by the earliest time of its turn and then in the order of asking.
    turns: BTreeMap<(Time, u64), IpAddr>,
    turns_given: u64,
    /// The logins that wait for each check, including the checks that are under way.
    logins: WaitingLogins,
    /// Abandoned checks are dropped when there are this many in all.
    tidy_at: usize,
    /// When each source's failures will have been forgiven.
    forgiven_at: HashMap<IpAddr, Time>,
    idle_checkers: Vec<Waker>,
}

impl CheckQueue {
    pub(super) fn push(&mut self, check: CredentialCheck, source: IpAddr, slot: &Arc<LoginResultSlot>) {
        let logins = self.logins.entry(check.id).or_default();
        let is_new = logins.is_empty();
        if logins.len() == logins.capacity() {
            logins.retain(|(_, slot)| slot.strong_count() > 0);
        }
        logins.push((source, Arc::downgrade(slot)));
        if is_new {
            self.enqueue(check, source);
        }
    }

    /// Queues a check that has logins: a new one, or one that has been taken and is not finished.
    pub(super) fn enqueue(&mut self, check: CredentialCheck, source: IpAddr) {
        if !self.by_source.contains_key(&source) {
            self.give_turn(source, Time::default());
        }
        self.by_source.entry(source).or_default().push_back(check);
        if self.logins.len() >= self.tidy_at {
            self.drop_abandoned();
            self.tidy_at = 2 * self.logins.len();
        }
        self.idle_checkers.drain(..).for_each(Waker::wake);
    }

    /// Takes the next check that a login still waits for, with its source. More logins can share it until it is
    /// [finished](Self::finish). Without one, it says when to ask again, unless `checker` is woken first.
    pub(super) fn next(&mut self, now: Time, checker: &Waker) -> Result<(CredentialCheck, IpAddr), Option<Time>> {
        while let Some(turn) = self.turns.first_entry().filter(|turn| turn.key().0 <= now) {
            let source = turn.remove();
            let forgiven_at = self.forgiven_at.get(&source).copied().unwrap_or_default();
            let allowed_at = forgiven_at.before(FAILURE_INTERVAL * FREE_FAILURES);
            if allowed_at > now {
                self.give_turn(source, allowed_at);
            } else if let Some(check) = self.take_from(source) {
                return Ok((check, source));
            }
        }
        if !self.idle_checkers.iter().any(|known| known.will_wake(checker)) {
            self.idle_checkers.push(checker.clone());
        }
        Err(self.turns.first_key_value().map(|(&(time, _), _)| time))
    }

    /// Ends a check, and returns the logins that wait for it.
    pub(super) fn finish(&mut self, id: &CredentialDigest) -> Vec<(IpAddr, Arc<LoginResultSlot>)> {
        let logins = self.logins.remove(id).into_iter().flatten();
        logins.filter_map(|(source, slot)| Some((source, slot.upgrade()?))).collect()
    }

    pub(super) fn note_failure(&mut self, source: IpAddr, now: Time) {
        if self.forgiven_at.len() == self.forgiven_at.capacity() {
            self.forgiven_at.retain(|_, time| *time > now);
            self.forgiven_at.reserve(self.forgiven_at.len());
        }
        let forgiven_at = self.forgiven_at.entry(source).or_default();
        *forgiven_at = now.max(*forgiven_at) + FAILURE_INTERVAL;
    }

    /// For a check that has been taken and is not finished.
    pub(super) fn keep_if_awaited(&mut self, check: &CredentialCheck) -> bool {
        keep_if_awaited(&mut self.logins, check)
    }

    fn give_turn(&mut self, source: IpAddr, not_before: Time) {
        self.turns_given += 1;
        self.turns.insert((not_before, self.turns_given), source);
    }

    fn take_from(&mut self, source: IpAddr) -> Option<CredentialCheck> {
        let mut checks = self.by_source.remove(&source)?;
        let next = std::iter::from_fn(|| checks.pop_front()).find(|check| keep_if_awaited(&mut self.logins, check));
        if !checks.is_empty() {
            self.by_source.insert(source, checks);
            self.give_turn(source, Time::default());
        }
        next
    }

    fn drop_abandoned(&mut self) {
        self.by_source.retain(|_, checks| {
            checks.retain(|check| keep_if_awaited(&mut self.logins, check));
            !checks.is_empty()
        });
        self.turns.retain(|_, source| self.by_source.contains_key(source));
    }
}

/// Forgets a check whose logins have all been dropped.
fn keep_if_awaited(logins: &mut WaitingLogins, CredentialCheck { id, .. }: &CredentialCheck) -> bool {
    let is_awaited = logins[id].iter().any(|(_, slot)| slot.strong_count() > 0);
    if !is_awaited {
        logins.remove(id);
    }
    is_awaited
}
