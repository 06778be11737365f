//! A connection's publishes, gathered so that each queue is locked once per batch.

use std::mem;
use std::sync::Arc;
use std::task::Waker;

use rustc_hash::FxHashMap;

use crate::address::{Action, Target};
use crate::engine::Shared;
use crate::queue::{Command, Queue};
use crate::{Content, Lsn, Message, QueueName, Refusal, Time, Value};

/// `T` is whatever the adapter needs in order to confirm a publish, such as a packet id.
pub struct Publisher<T> {
    shared: Arc<Shared>,
    waker: Waker,
    client: Box<str>,
    results: Vec<(T, Result<(), Refusal>)>,
    batches: Vec<Batch>,
    batch_of: FxHashMap<QueueName, usize>,
    /// Where the last stored message is in the log, until the publisher has been found not to be blocked.
    last_stored: Option<Lsn>,
}

/// What goes to one queue.
struct Batch {
    queue: Arc<Queue>,
    messages: Vec<Message>,
    /// The index of each message's result.
    results: Vec<usize>,
    /// Each with the index of its result.
    commands: Vec<(usize, Command)>,
}

impl<T> Publisher<T> {
    pub(crate) fn new(shared: Arc<Shared>, waker: Waker, client: &str) -> Self {
        let (results, batches, batch_of) = Default::default();
        Self { shared, waker, client: client.into(), results, batches, batch_of, last_stored: None }
    }

    /// Adds a message or a command to the batch. `address` is a `$queue/` address or a plain queue name.
    ///
    /// `headers` are the publisher's own properties. They are seldom read, so let the iterator be lazy.
    pub fn push<'a>(
        &mut self,
        address: &str,
        content: Content<'_>,
        headers: impl IntoIterator<Item = (&'a str, Value<'a>)>,
        token: T,
        now: Time,
    ) {
        let result = Target::parse(address).and_then(|target| match target.action {
            Action::Command(verb) => self.add_command(target, Command::parse(verb, target.queue, headers)?, now),
            Action::Store(_) | Action::StorePlain => self.add_message(target, content, now),
        });
        self.report(result, token);
    }

    /// Adds an ordinary publish to each queue whose `topics` match it. Its result is `Ok` if there is none.
    pub fn push_topic(&mut self, topic: &str, content: Content<'_>, token: T, now: Time) {
        if self.shared.topic_queues.is_empty() {
            return self.push_result(Ok(()), token);
        }
        let shared = self.shared.clone();
        let mut queues =
            shared.topic_queues.iter().filter(|(_, filters)| filters.iter().any(|it| it.matches_topic(topic)));
        let result = queues.try_for_each(|(queue, _)| self.add_message(Target::topic(queue, topic)?, content, now));
        self.report(result, token);
    }

    /// Adds a result that the adapter decided by itself, so that it comes out in order with the others.
    pub fn push_result(&mut self, result: Result<(), Refusal>, token: T) {
        self.results.push((token, result));
    }

    pub fn is_empty(&self) -> bool {
        self.results.is_empty()
    }

    /// Carries out the batch. Returns each result in order, and what must commit before the client hears them.
    pub fn flush(&mut self, now: Time) -> (Lsn, impl Iterator<Item = (T, Result<(), Refusal>)> + '_) {
        let mut last = Lsn::default();
        self.batch_of = FxHashMap::default();
        for Batch { queue, mut messages, results, commands } in mem::take(&mut self.batches) {
            let (stores, mut refused) = (!messages.is_empty(), Vec::new());
            let applied = queue.turn(&self.shared, now, |groups, turn| {
                groups.run_commands(commands, turn, |index, refusal| refused.push((index, refusal)));
                if stores {
                    groups.admit(&mut messages, turn, |index, refusal| refused.push((results[index], refusal)));
                    groups.store(messages, None, turn);
                }
                turn.contents.applied
            });
            for (index, refusal) in refused {
                refusal.report_publish(&self.client);
                self.results[index].1 = Err(refusal);
            }
            last = last.max(applied);
            self.last_stored = self.last_stored.max(stores.then_some(applied));
        }
        (last, mem::take(&mut self.results).into_iter())
    }

    /// Whether storage is behind and this publisher has just added to it, so that its input should wait for a wake.
    pub fn is_blocked(&mut self) -> bool {
        let Some(lsn) = self.last_stored else { return false };
        let Shared { log, pressure, space, .. } = &*self.shared;
        if lsn > log.committed() && log.is_backlogged() {
            log.wake_at(lsn, &self.waker);
        } else if space.is_low() || !pressure.blocks(&self.waker) {
            self.last_stored = None;
        }
        self.last_stored.is_some()
    }

    fn report(&mut self, result: Result<(), Refusal>, token: T) {
        match &result {
            Ok(()) | Err(Refusal::Unroutable(_)) => {}
            Err(refusal) => refusal.report_publish(&self.client),
        }
        self.push_result(result, token);
    }

    fn add_message(&mut self, target: Target<'_>, content: Content<'_>, now: Time) -> Result<(), Refusal> {
        let size = content.body.len().max(content.properties.len()) as u64;
        let limit = self.shared.settings.max_message_bytes;
        if size > limit {
            return Err(Refusal::TooLarge { size, limit });
        }
        if self.shared.space.is_low() {
            return Err(Refusal::DiskFull);
        }
        let result = self.results.len();
        let batch = self.batch_for(target, now)?;
        batch.results.push(result);
        batch.messages.push(match target.action {
            Action::Store(key) => Message::new(key, content),
            _ => Message::plain(content),
        });
        Ok(())
    }

    fn add_command(&mut self, target: Target<'_>, command: Command, now: Time) -> Result<(), Refusal> {
        let result = self.results.len();
        self.batch_for(target, now)?.commands.push((result, command));
        Ok(())
    }

    fn batch_for(&mut self, target: Target<'_>, now: Time) -> Result<&mut Batch, Refusal> {
        if let Some(&index) = self.batch_of.get(target.queue) {
            return Ok(&mut self.batches[index]);
        }
        let catalog = &self.shared.catalog;
        let queue = match target.action {
            Action::Store(_) => self.shared.open_queue(target.queue, false, now)?,
            Action::StorePlain => catalog.find(target.queue).map_err(|_| Refusal::Unroutable(target.queue.into()))?,
            Action::Command(_) => catalog.find(target.queue)?,
        };
        self.batch_of.insert(queue.name.clone(), self.batches.len());
        Ok(self.batches.push_mut(Batch { queue, messages: Vec::new(), results: Vec::new(), commands: Vec::new() }))
    }
}
