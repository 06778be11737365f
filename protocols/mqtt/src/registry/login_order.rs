//! Keeps one device's connections in order while they wait for their password to be checked.
//!
//! A device may connect, publish and leave several times before its first login is through. All those logins end at
//! once, and an old reading could then be retained in place of the latest.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::task::Waker;

use parking_lot::Mutex;

use crate::client::ClientIdRequest;
use crate::codec::Connect;

/// A hash of the client id and credentials, so that a stranger holds nobody up, and the request's serial.
type LoginKey = (u64, u64);

#[derive(Default)]
pub(crate) struct LoginOrder {
    hasher: RandomState,
    waiting: Mutex<BTreeMap<LoginKey, Waker>>,
}

/// A connection's place among those of its device. Dropping it wakes the next.
pub(crate) struct LoginQueuePlace {
    order: Arc<LoginOrder>,
    key: LoginKey,
}

impl LoginOrder {
    /// None if the login takes no time, or the client has no id. Any login takes time if it `is_remote`.
    pub(crate) fn join(
        self: &Arc<Self>,
        connect: &Connect<'_>,
        request: &ClientIdRequest,
        is_remote: bool,
    ) -> Option<LoginQueuePlace> {
        let password = connect.password.map(|password| password.0);
        if connect.client_id.is_empty() || (password.is_none() && !is_remote) {
            return None;
        }
        let key = (self.hasher.hash_one((connect.client_id, connect.user_name, password)), request.serial);
        self.waiting.lock().insert(key, request.waker.clone());
        Some(LoginQueuePlace { order: self.clone(), key })
    }
}

impl LoginQueuePlace {
    pub(crate) fn is_first(&self) -> bool {
        self.order.waiting.lock().range((self.key.0, 0)..self.key).next().is_none()
    }
}

impl Drop for LoginQueuePlace {
    fn drop(&mut self) {
        let mut waiting = self.order.waiting.lock();
        waiting.remove(&self.key);
        waiting.range(self.key..=(self.key.0, u64::MAX)).take(1).for_each(|(_, next)| next.wake_by_ref());
    }
}
