//! A session's publishes. Those at QoS 2 have an id, by which a repeat is known until the client releases it. Those
//! from another Weir's bridge have a [dedup id](super::dedup).

use weir_model::{Refusal, Time, Value};

use super::ClientSession;
use super::table::SessionTableEntry;
use crate::connection::Gateway;
use crate::publish::{LocalPublisher, Publisher, PublisherSide};
use crate::publish_terms::{Backpressure, Confirm, Publish};
use crate::wire::{BatchItem, PublishKind};

/// A [`Publisher`] whose batches commit together with their changes to the session's ids. If a crash kept only one
/// of a message and its id, the client's retry would be stored twice or not at all.
pub struct SessionPublisher<T> {
    pub(crate) publisher: Publisher<T>,
    ids: OpenIds,
}

/// What the open batch does to the ids of a session in this process.
#[derive(Default)]
struct OpenIds {
    /// The ids that the open batch adds, each with the index of its publish.
    added: Vec<(u16, usize)>,
    /// The ids that it removes from the disk.
    released: Vec<u16>,
    /// The dedup ids of the open batch, each with the index of its publish.
    claimed: Vec<(u64, usize)>,
    /// A message with a dedup id that there was no room for. Until it comes again, later ones are refused in the same
    /// way, so that none overtakes it.
    awaited: Option<(u64, Refusal)>,
    changes_disk: bool,
}

/// A session that a client or a bridge publishes in.
pub trait PublishingSession {
    fn publisher<T>(&self, gateway: &Gateway) -> SessionPublisher<T>;

    /// How many publishes await their release, and whether the one with this id is among them.
    fn unreleased(&self, id: u16) -> (usize, bool);

    /// None if it is kept on the leader.
    fn as_local(&mut self) -> Option<&mut ClientSession>;
}

impl PublishingSession for ClientSession {
    fn publisher<T>(&self, gateway: &Gateway) -> SessionPublisher<T> {
        let local = LocalPublisher::new(gateway, self.subscriber.publisher(gateway.waker().clone()));
        SessionPublisher::new(Publisher(PublisherSide::Local(local.into())))
    }

    fn unreleased(&self, id: u16) -> (usize, bool) {
        (self.unreleased.len(), self.unreleased.contains_key(&id))
    }

    fn as_local(&mut self) -> Option<&mut ClientSession> {
        Some(self)
    }
}

impl ClientSession {
    /// The other side has lost its session, so it will release none of its ids, and may use them again.
    pub fn forget_unreleased(&mut self, now: Time) {
        let ids = std::mem::take(&mut self.unreleased).into_keys();
        self.stored.as_ref().map(|stored| self.store.table.release(stored, ids, now));
    }
}

impl<T> SessionPublisher<T> {
    pub(crate) fn new(publisher: Publisher<T>) -> Self {
        Self { publisher, ids: OpenIds::default() }
    }

    /// As [`Publisher::publish`]. An `id` is kept until its release, unless the publish is refused. A publish with an
    /// id that is kept, or with a `dedup_id` that the session has seen, is only confirmed.
    #[inline]
    pub fn publish<'h, H: IntoIterator<Item = (&'h str, Value<'h>)>>(
        &mut self,
        session: &mut impl PublishingSession,
        (publish, id, dedup_id): (&Publish<'_>, Option<u16>, Option<u64>),
        headers: impl Fn() -> H,
        token: T,
        now: Time,
    ) {
        let (publisher, session) = match (&mut self.publisher.0, session.as_local()) {
            (PublisherSide::Local(local), Some(session)) => (local, session),
            (PublisherSide::Remote(remote), _) => {
                return remote.publish((publish, PublishKind::InSession { id, dedup_id }), headers(), token);
            }
            (PublisherSide::Local(_), None) => unreachable!("a publisher is used with the session that made it"),
        };
        let is_kept = |session: &ClientSession| id.is_some_and(|id| session.unreleased.contains_key(&id));
        if is_kept(session) {
            // The earlier one may be in the open batch, and turn out to be refused.
            self.ids.flush(publisher, session, now);
            if is_kept(session) {
                return publisher.push_reply(token, false);
            }
        }
        if let Some(dedup_id) = dedup_id {
            self.ids.awaited.take_if(|(awaited, _)| *awaited == dedup_id);
            if let Some((_, refusal)) = &self.ids.awaited {
                return publisher.refuse(refusal.clone(), token);
            } else if !session.dedup_ids.get_or_insert_default().claim(dedup_id) {
                // A CONNACK waits for all that earlier connections have published, so the first copy is on disk.
                return publisher.push_reply(token, false);
            }
        }
        publisher.publish(publish, headers, token, now);
        if id.is_some() || dedup_id.is_some() {
            self.ids.add(publisher, session, id, dedup_id);
        }
    }

    /// Releases an id. `token` is told whether it was in use. Its confirm waits until the id is off the disk, since the
    /// client then uses the id again.
    pub fn release(&mut self, session: &mut impl PublishingSession, id: u16, token: impl FnOnce(bool) -> T) {
        let token = token(session.unreleased(id).1);
        match &mut self.publisher.0 {
            PublisherSide::Local(local) => {
                let was_saved = session.as_local().and_then(|session| session.unreleased.remove(&id)) == Some(true);
                self.ids.released.extend(was_saved.then_some(id));
                self.ids.changes_disk |= was_saved;
                local.push_reply(token, was_saved);
            }
            PublisherSide::Remote(remote) => remote.push(&BatchItem::Release(id), token),
        }
    }

    /// Adds a token that comes back in its place among the confirms.
    pub fn reply(&mut self, token: T) {
        self.publisher.reply(token);
    }

    pub fn flush(&mut self, session: &mut impl PublishingSession, now: Time) {
        match (&mut self.publisher.0, session.as_local()) {
            (PublisherSide::Local(local), Some(session)) => self.ids.flush(local, session, now),
            _ => self.publisher.flush(now),
        }
    }

    pub fn confirms(&mut self) -> impl Iterator<Item = Confirm<T>> {
        self.publisher.confirms()
    }

    /// As [`Publisher::must_pause`].
    #[inline]
    pub fn must_pause(&mut self) -> bool {
        self.publisher.must_pause()
    }

    pub fn backpressure(&mut self, now: Time) -> Backpressure {
        self.publisher.backpressure(now)
    }
}

impl OpenIds {
    /// Notes the ids of the last publish.
    fn add<T>(
        &mut self,
        publisher: &LocalPublisher<T>,
        session: &mut ClientSession,
        id: Option<u16>,
        dedup_id: Option<u64>,
    ) {
        let Some((count, routing)) = publisher.last_unsent() else { return };
        if let Some(id) = id {
            // A message that was not stored reached only clean sessions, so its id need not survive a crash.
            let is_saved = routing.is_stored && session.is_persistent();
            session.unreleased.insert(id, is_saved);
            self.added.push((id, count - 1));
            self.changes_disk |= is_saved;
        }
        if let Some(dedup_id) = dedup_id {
            self.claimed.push((dedup_id, count - 1));
            let refusal = publisher.router.queues.refusal().filter(|it| it.is_lack_of_room());
            self.awaited = refusal.map(|refusal| (dedup_id, refusal.clone()));
            self.changes_disk |= session.is_persistent();
        }
    }

    fn flush<T>(&mut self, publisher: &mut LocalPublisher<T>, session: &mut ClientSession, now: Time) {
        if std::mem::take(&mut self.changes_disk) {
            session.store.clone().engine().atomically(|| self.flush_with(publisher, session, now));
        } else if publisher.last_unsent().is_some() {
            self.flush_with(publisher, session, now);
        }
    }

    fn flush_with<T>(&mut self, publisher: &mut LocalPublisher<T>, session: &mut ClientSession, now: Time) {
        let ClientSession { store, stored, unreleased, .. } = session;
        let released = stored.as_ref().filter(|_| !self.released.is_empty());
        let released = released.map(|stored| store.table.release(stored, self.released.drain(..), now));
        let (lsn, results) = publisher.router.flush(now);
        let mut saved = Vec::new();
        for (id, index) in self.added.drain(..) {
            match results.as_slice()[index] {
                ((), Err(_)) => _ = unreleased.remove(&id),
                ((), Ok(())) => saved.extend((unreleased.get(&id) == Some(&true)).then_some(id)),
            }
        }
        if let Some(stored) = stored.as_ref().filter(|_| !saved.is_empty()) {
            store.table.await_release(stored, saved.into_iter(), now);
        }
        if !self.claimed.is_empty() {
            self.keep_dedup_ids(session, results.as_slice(), now);
        }
        publisher.finish_batch(lsn.max(released.unwrap_or_default()), results);
    }

    fn keep_dedup_ids(&mut self, session: &mut ClientSession, results: &[((), Result<(), Refusal>)], now: Time) {
        let (recent, mut accepted) = (session.dedup_ids.get_or_insert_default(), Vec::new());
        // In reverse, so that the first refusal is the one that stays.
        for (id, index) in self.claimed.drain(..).rev() {
            let ((), Err(refusal)) = &results[index] else {
                accepted.push(id);
                continue;
            };
            recent.release(id);
            if refusal.is_lack_of_room() {
                self.awaited = Some((id, refusal.clone()));
            }
        }
        let entries = recent.keep(accepted.into_iter().rev(), session.stored.as_ref().map_or(0, |it| it.key));
        // On a full disk, the messages have reached only subscribers in memory.
        if session.stored.is_some() && session.store.engine().has_disk_space() {
            session.store.table.table.put(entries.into_iter().map(SessionTableEntry::into_message), now);
        }
    }
}
