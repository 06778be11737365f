//! What an operator can see and do on MQTT's side.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use weir_gateway::ClientSession;
use weir_model::{Refusal, Time};

use crate::codec::properties::{CONTENT_TYPE, CORRELATION_DATA, USER_PROPERTY};
use crate::codec::{MAX_FIELD_BYTES, is_legal};
use crate::registry::{ClientIdHolder, ClientIdSlot};
use crate::server::Server;

/// A session that outlives its connections.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SessionReport {
    pub connected: bool,
    /// None while it is connected.
    pub left_at: Option<Time>,
    /// None while it is connected, or if it never expires.
    pub expires_at: Option<Time>,
    /// Topic filters, sorted.
    pub subscriptions: Vec<String>,
    /// The messages in its session queue, and their size.
    pub backlog: u64,
    pub backlog_bytes: u64,
    /// About when the oldest of them that has yet to be sent was stored.
    pub waiting_since: Option<Time>,
    /// The messages that it has lost to a bound or to a full disk, since it began.
    pub missed: u64,
}

/// The backlogs of all persistent sessions.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct BacklogOverview {
    /// The disk space that they may take together, and what they do take.
    pub limit_bytes: u64,
    pub used_bytes: u64,
    /// The sessions with the largest backlogs, each with its client id, largest first.
    pub furthest_behind: Vec<(Arc<str>, SessionReport)>,
}

impl Server {
    /// The client id of each persistent session that `is_wanted`, given its id and when its client left. This waits for
    /// every client's lock in turn.
    pub fn session_ids(&self, is_wanted: impl Fn(&str, Option<Time>) -> bool) -> Vec<Arc<str>> {
        let registry = &self.registry;
        let left_at = |slot: &ClientIdSlot| registry.with_slot(slot, |it| Some(persistent(it)?.record.left_at))?;
        let slots = registry.slots().into_iter();
        slots.filter(|slot| left_at(slot).is_some_and(|at| is_wanted(&slot.id, at))).map(|it| it.id.clone()).collect()
    }

    pub fn session(&self, client_id: &str, now: Time) -> Option<SessionReport> {
        self.registry.with(client_id, |_, holder| {
            let session = persistent(holder)?;
            let backlog = session.backlog(now)?;
            Some(SessionReport {
                connected: !matches!(holder, ClientIdHolder::Offline(_)),
                left_at: session.record.left_at,
                expires_at: session.ends_at(),
                subscriptions: session.stored_subscriptions().map(|it| it.filter.clone()).collect(),
                backlog: backlog.messages,
                backlog_bytes: backlog.bytes,
                waiting_since: backlog.waiting_since,
                missed: backlog.missed,
            })
        })
    }

    /// Names at most `count` sessions, and none whose backlog is empty. This locks every backlog in turn.
    pub fn backlogs(&self, count: usize, now: Time) -> BacklogOverview {
        let report = self.registry.server.sessions().backlogs(count, now);
        let with_session = |id: Arc<str>| self.session(&id, now).map(|session| (id, session));
        let furthest_behind = report.furthest_behind.into_iter().filter_map(with_session).collect();
        BacklogOverview { limit_bytes: report.limit_bytes, used_bytes: report.used_bytes, furthest_behind }
    }

    /// Ends a persistent session as its expiry would, and closes its connection, if it `is_wanted` given when its
    /// client left. Returns how many messages its backlog had.
    pub fn delete_session(
        &self,
        client_id: &str,
        is_wanted: impl FnOnce(Option<Time>) -> bool,
        now: Time,
    ) -> Option<u64> {
        self.registry.with(client_id, |slot, holder| {
            let backlog = persistent(holder).filter(|session| is_wanted(session.record.left_at))?.backlog(now)?;
            slot.is_deleted.store(true, Relaxed);
            if let Some(session) = self.registry.take_session(holder, now) {
                session.state.end(now);
            }
            Some(backlog.messages)
        })
    }
}

fn persistent(holder: &ClientIdHolder) -> Option<&ClientSession> {
    holder.session().filter(|session| session.is_persistent())
}

/// The properties of a message in [MQTT's format](weir_model::PropertyFormat::Mqtt) that comes from no MQTT client.
/// What a client could not have sent is refused.
pub fn compose_properties<'a>(
    content_type: Option<&str>,
    correlation_data: Option<&[u8]>,
    user_properties: impl IntoIterator<Item = (&'a str, &'a str)>,
) -> Result<Vec<u8>, Refusal> {
    let mut buffer = Vec::new();
    let mut put = |id, fields: &[&[u8]]| {
        buffer.push(id);
        fields.iter().try_for_each(|field| {
            require(field.len() <= MAX_FIELD_BYTES, "a property is over 65,535 bytes")?;
            buffer.extend((field.len() as u16).to_be_bytes());
            buffer.extend_from_slice(field);
            Ok(())
        })
    };
    if let Some(text) = content_type {
        require(is_legal(text), "the content type has a control character")?;
        put(CONTENT_TYPE, &[text.as_bytes()])?;
    }
    if let Some(data) = correlation_data {
        put(CORRELATION_DATA, &[data])?;
    }
    for (name, value) in user_properties {
        require(is_legal(name), "a header's name has a control character")?;
        require(!value.contains('\0'), "a header's value has a NUL")?;
        put(USER_PROPERTY, &[name.as_bytes(), value.as_bytes()])?;
    }
    Ok(buffer)
}

fn require(condition: bool, otherwise: &'static str) -> Result<(), Refusal> {
    if condition { Ok(()) } else { Err(Refusal::Malformed(otherwise)) }
}
