//! Carries out the batches that a node's client has published.

use std::collections::BTreeSet;

use weir_model::{Refusal, Time};

use crate::connection::Gateway;
use crate::consumer::Consumer;
use crate::publish::Publisher;
use crate::publish_terms::{Backpressure, PublishResult};
use crate::sessions::{ClientSession, PublishingSession, SessionPublisher};
use crate::wire::{BatchItem, PublishKind, Published, ResultRun, into_runs};

/// The result of an item that was never routed.
type EarlyResult = Option<Box<PublishResult>>;

const UNREADABLE: Refusal = Refusal::Malformed("the leader cannot read it");

pub(super) struct ServedPublisher(SessionPublisher<EarlyResult>);

impl ServedPublisher {
    pub(super) fn new(gateway: &Gateway, session: Option<&mut ClientSession>) -> Self {
        Self(session.map_or_else(|| SessionPublisher::new(gateway.publisher()), |session| session.publisher(gateway)))
    }

    /// Whether the next batch has to wait. A wake follows.
    pub(super) fn must_pause(&mut self) -> bool {
        self.0.must_pause()
    }

    pub(super) fn backpressure(&mut self, now: Time) -> Backpressure {
        self.0.backpressure(now)
    }

    /// Carries out the first items of a batch, which are all unless it fans out too widely.
    pub(super) fn publish(
        &mut self,
        mut batch: &[u8],
        mut session: Option<&mut ClientSession>,
        has_own_session: bool,
        now: Time,
    ) -> Published {
        let mut ids = BTreeSet::new();
        while !batch.is_empty() {
            let item;
            (item, batch) = postcard::take_from_bytes(batch).unwrap_or((BatchItem::Refused(UNREADABLE), &[]));
            match (item, session.as_deref_mut()) {
                // The connection that has taken the session is sent these again, and would not know them as repeats.
                (item, Some(_)) if !has_own_session && item.has_id_in_session() => {
                    self.0.reply(Some(PublishResult::Refused(Refusal::Unavailable).into()));
                }
                (BatchItem::Publish(wire, PublishKind::InSession { id, dedup_id }), Some(session)) => {
                    ids.extend(id);
                    self.0.publish(
                        session,
                        (&wire.publish(), id, dedup_id),
                        || wire.headers.iter().copied(),
                        None,
                        now,
                    );
                }
                (BatchItem::Release(id), Some(session)) => {
                    ids.insert(id);
                    self.0.release(session, id, |_| None);
                }
                (item, _) => {
                    if let Err(refusal) = add(&mut self.0.publisher, item, now) {
                        self.0.reply(Some(PublishResult::Misdirected(refusal).into()));
                    }
                }
            }
            if self.must_pause() {
                break;
            }
        }
        match session.as_deref_mut() {
            Some(session) => self.0.flush(session, now),
            None => self.0.publisher.flush(now),
        }
        let ids = session.iter().flat_map(|session| ids.iter().map(|&id| (id, session.unreleased(id).1)));
        Published { results: self.take_results(), ids: ids.collect(), left: batch.len() }
    }

    /// Carries out a batch, and the settlements that `consumers` have staged, as one transaction.
    pub(super) fn commit<'c>(
        &mut self,
        mut batch: &[u8],
        consumers: impl Iterator<Item = &'c mut Consumer>,
        now: Time,
    ) -> Result<Published, Refusal> {
        let add_all = |publisher: &mut Publisher<EarlyResult>| {
            while !batch.is_empty() {
                let item;
                (item, batch) = postcard::take_from_bytes(batch).map_err(|_| UNREADABLE)?;
                add(publisher, item, now)?;
            }
            Ok::<_, Refusal>(())
        };
        self.0.publisher.commit(add_all, consumers, now)?.into_parts().0?;
        Ok(Published { results: self.take_results(), ..Published::default() })
    }

    fn take_results(&mut self) -> Vec<ResultRun> {
        into_runs(self.0.confirms().map(|confirm| confirm.token.map_or(confirm.result, |early| *early)))
    }
}

/// Adds an item outside any session. It fails as [`Publisher::try_publish`] does.
fn add(publisher: &mut Publisher<EarlyResult>, item: BatchItem<'_>, now: Time) -> Result<(), Refusal> {
    match item {
        BatchItem::Publish(wire, PublishKind::Plain) => {
            publisher.publish(&wire.publish(), || wire.headers.iter().copied(), None, now);
        }
        BatchItem::Publish(wire, PublishKind::Tried) => {
            publisher.try_publish(&wire.publish(), || wire.headers.iter().copied(), |_| None, now)?;
        }
        // What came behind a CONNECT counts only if that was accepted.
        BatchItem::Publish(_, PublishKind::InSession { .. }) => {
            publisher.reply(Some(PublishResult::Refused(Refusal::Unavailable).into()));
        }
        BatchItem::Refused(refusal) => publisher.refuse(refusal, None),
        BatchItem::Reply | BatchItem::Release(_) => publisher.reply(None),
    }
    Ok(())
}
