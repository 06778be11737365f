//! One login: the client's credentials, and the result that it waits for.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use weir_model::{StaticText, intern};

use crate::Principal;

/// The name and password that a client sends. An empty one counts as not given.
///
/// The password may be a token, and the name then counts for nothing.
/// Without a password, a client is the user that its certificate names. With neither that nor a name, it is anonymous.
#[derive(Clone, Copy, Default)]
pub struct Credentials<'a> {
    pub name: &'a [u8],
    pub password: &'a [u8],
}

impl<'a> Credentials<'a> {
    /// Parses a SASL `PLAIN` response: authorization identity, name and password. If the identity is another user's,
    /// the credentials never log in.
    pub fn from_plain(response: &'a [u8]) -> Self {
        let mut parts = response.splitn(3, |&byte| byte == 0);
        let [acting_as, name, password] = [(); 3].map(|()| parts.next().unwrap_or_default());
        if acting_as.is_empty() || acting_as == name { Self { name, password } } else { Self { name: b"\0", password } }
    }
}

/// Why a login failed. It does not tell an unknown user from a wrong password.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
#[error("{}", self.as_str())]
pub enum LoginError {
    BadCredentials,
    Anonymous,
    BadToken(#[serde(deserialize_with = "intern")] StaticText),
    /// The token may be good, so the client should try again.
    KeysUnavailable,
    /// The client's node has no leader to ask.
    NoLeader,
}

impl LoginError {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::BadCredentials => "the user name, password or certificate is wrong",
            Self::Anonymous => "anonymous clients are not allowed",
            Self::BadToken(reason) => reason,
            Self::KeysUnavailable => "the key for the token cannot be read at present",
            Self::NoLeader => "the cluster has no leader that this node can reach",
        }
    }
}

/// A login that may have to wait for its password or token to be checked. Await it, or [`check`](Self::check) it. If
/// it is dropped first, nothing is checked for it.
pub struct LoginCheck(pub(super) Arc<LoginResultSlot>);

#[derive(Default)]
pub(super) struct LoginResultSlot(Mutex<(Option<LoginResult>, Option<Waker>)>);

type LoginResult = Result<Principal, LoginError>;

impl LoginResultSlot {
    pub(super) fn complete(&self, outcome: Result<Principal, LoginError>) {
        let result = if outcome.is_ok() { "accepted" } else { "refused" };
        metrics::counter!("weir_logins_total", "result" => result).increment(1);
        self.set(outcome);
    }

    fn set(&self, outcome: LoginResult) {
        let (_, waiting) = std::mem::replace(&mut *self.0.lock(), (Some(outcome), None));
        waiting.into_iter().for_each(Waker::wake);
    }
}

impl LoginCheck {
    /// A login that another node checks and counts, with the function that takes its result.
    pub fn elsewhere() -> (Self, impl FnOnce(Result<Principal, LoginError>) + Send) {
        let slot = Arc::<LoginResultSlot>::default();
        (Self(slot.clone()), move |outcome| slot.set(outcome))
    }

    /// Returns the result if there is one. Otherwise `waker` is woken when the result is ready.
    pub fn check(&self, waker: &Waker) -> Option<Result<Principal, LoginError>> {
        let (outcome, waiting) = &mut *self.0.0.lock();
        *waiting = outcome.is_none().then(|| waker.clone());
        outcome.clone()
    }
}

impl Future for LoginCheck {
    type Output = Result<Principal, LoginError>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.check(cx.waker()).map_or(Poll::Pending, Poll::Ready)
    }
}
