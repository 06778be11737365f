//! The current keys for tokens, and the logins that wait for newer ones. The broker reads the keys, since that is I/O.

use std::mem;
use std::net::IpAddr;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use super::Authenticator;
use super::check_queue::{CredentialCheck, Proof};
use crate::TokenKeys;

#[derive(Default)]
pub(super) struct TokenKeyCache {
    current: Arc<LoadedKeys>,
    /// Their tokens name a key that is not among the current ones.
    waiting: Vec<(CredentialCheck, IpAddr)>,
    /// Those that were waiting when the load that is under way began. It may miss a key that was added since.
    served_by_load: Vec<(CredentialCheck, IpAddr)>,
    loader: Option<Waker>,
}

#[derive(Default)]
pub(super) struct LoadedKeys {
    pub keys: TokenKeys,
    /// The last attempt to read newer ones has failed.
    pub are_stale: bool,
}

impl TokenKeyCache {
    pub(super) fn current(&self) -> Arc<LoadedKeys> {
        self.current.clone()
    }
}

impl Authenticator {
    /// Ready while a login waits for the keys to be read again.
    pub fn poll_keys_wanted(&self, cx: &mut Context<'_>) -> Poll<()> {
        let mut cache = self.0.key_cache.lock();
        cache.loader = Some(cx.waker().clone());
        if cache.waiting.is_empty() { Poll::Pending } else { Poll::Ready(()) }
    }

    /// Call this before reading the keys, and [`finish_loading_keys`](Self::finish_loading_keys) afterwards.
    pub fn begin_loading_keys(&self) {
        let TokenKeyCache { waiting, served_by_load, .. } = &mut *self.0.key_cache.lock();
        served_by_load.append(waiting);
    }

    /// Without `keys`, the attempt has failed and the earlier ones stay.
    pub fn finish_loading_keys(&self, keys: Option<TokenKeys>) {
        let mut cache = self.0.key_cache.lock();
        let (are_stale, keys) = (keys.is_none(), keys.unwrap_or_else(|| cache.current.keys.clone()));
        cache.current = LoadedKeys { keys, are_stale }.into();
        let mut checks = self.0.checks.lock();
        for (mut check, source) in mem::take(&mut cache.served_by_load) {
            if let Proof::Token { has_awaited_keys, .. } = &mut check.proof {
                *has_awaited_keys = true;
            }
            checks.enqueue(check, source);
        }
        cache.waiting.drain(..).for_each(|(check, source)| checks.enqueue(check, source));
    }

    /// Stops trusting the keys, since they are now to come from elsewhere.
    pub fn forget_keys(&self) {
        self.0.key_cache.lock().current = Arc::default();
    }

    /// Sets a check aside until the keys have been read again, unless they have been since it was `tried` with them.
    pub(super) fn await_keys(&self, check: CredentialCheck, source: IpAddr, tried: &Arc<LoadedKeys>) {
        let mut cache = self.0.key_cache.lock();
        let mut checks = self.0.checks.lock();
        if !Arc::ptr_eq(tried, &cache.current) {
            return checks.enqueue(check, source);
        }
        if cache.waiting.len() == cache.waiting.capacity() {
            cache.waiting.retain(|(check, _)| checks.keep_if_awaited(check));
        }
        cache.waiting.push((check, source));
        cache.loader.take().into_iter().for_each(Waker::wake);
    }
}
