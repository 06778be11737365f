//! Moves the messages of each queue, in batches. A batch is acknowledged at RabbitMQ only once Weir has it on disk.

use std::io::Write;
use std::slice;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use indicatif::ProgressBar;
use serde::Serialize;
use weir_api::{ImportedMessages, ImportedQueue, MessageDetail, QueueDetail};

use super::amqp::{Closed, SourceConnection, SourceDelivery};
use super::source::SourceUrl;
use crate::client::SILENCE_TIMEOUT;
use crate::output::counted;
use crate::terminal::count_bar;
use crate::{ApiClient, ApiPath, ExitStatus, LoginOptions, output};

/// An import that is killed stores at most this many messages twice.
const BATCH_MESSAGES: usize = 500;
/// As JSON. With one message of the largest size more, a request is still within the broker's limit.
const BATCH_BYTES: usize = 512 << 10;
/// A batch takes no longer than this to gather. A stream that sends nothing for as long has no more.
const PAUSE: Duration = Duration::from_secs(1);
/// A queue that has messages and sends none for this long gives them to another consumer.
const MAX_SILENCE: Duration = Duration::from_secs(10);
/// Without a terminal there is no bar, so a line is written this often.
const PROGRESS_INTERVAL: Duration = Duration::from_secs(5);

#[derive(Serialize)]
pub(super) struct Backlog {
    #[serde(flatten)]
    pub queue: ImportedQueue,
    /// What RabbitMQ had ready at the start.
    pub messages: u64,
    /// What these consumers hold is not ready, and stays.
    pub consumers: u64,
    pub moved: u64,
    /// Why some stay at RabbitMQ.
    pub failure: Option<String>,
}

/// What ends the work on one queue, and not the whole import.
fn as_failure(error: anyhow::Error) -> Result<String> {
    if ExitStatus::of(&error) == Some(ExitStatus::Unreachable) { Err(error) } else { Ok(format!("{error:#}")) }
}

/// The queues that have something to move or to report. This changes nothing.
pub(super) fn count(queues: &[ImportedQueue], url: &SourceUrl, trust: &LoginOptions) -> Result<Vec<Backlog>> {
    let mut backlogs = Vec::new();
    let mut queues = queues.to_vec();
    queues.sort_by(|a, b| (&a.vhost, &a.name).cmp(&(&b.vhost, &b.name)));
    for in_host in queues.chunk_by(|a, b| a.vhost == b.vhost) {
        let mut open = None;
        for queue in in_host {
            let connection = open.take().map_or_else(|| SourceConnection::open(url, &queue.vhost, trust), Ok);
            let mut backlog = Backlog { queue: queue.clone(), messages: 0, consumers: 0, moved: 0, failure: None };
            match connection.and_then(|mut it| Ok((it.inspect(&queue.name)?, it))) {
                Ok((state, connection)) => {
                    (backlog.messages, backlog.consumers, open) = (state.ready, state.consumers, Some(connection))
                }
                Err(error) => backlog.failure = Some(error.downcast::<Closed>()?.to_string()),
            }
            // RabbitMQ counts a stream's messages only every few seconds.
            if backlog.messages + backlog.consumers > 0 || backlog.failure.is_some() || queue.is_stream {
                backlogs.push(backlog);
            }
        }
        open.map_or(Ok(()), SourceConnection::close)?;
    }
    Ok(backlogs)
}

pub(super) fn move_all(backlogs: &mut [Backlog], url: &SourceUrl, trust: &LoginOptions, api: &ApiClient) -> Result<()> {
    let total = backlogs.iter().map(|backlog| backlog.messages).sum();
    let mut progress = Progress { bar: count_bar("Moving", Some(total)), total, noted_at: Instant::now() };
    for backlog in backlogs.iter_mut().filter(|it| it.failure.is_none() && (it.messages > 0 || it.queue.is_stream)) {
        let (source, api) =
            (SourceConnection::open(url, &backlog.queue.vhost, trust)?, api.in_host(Some(&backlog.queue.vhost)));
        let route = ApiPath::to("queues").join(&backlog.queue.name);
        let mut transfer = Transfer { source, api, route, backlog, progress: &mut progress };
        let failure = transfer.run().err().map(as_failure).transpose()?;
        let closed = transfer.source.close();
        backlog.failure = failure.map_or_else(|| closed.err().map(as_failure).transpose(), |it| Ok(Some(it)))?;
    }
    Ok(())
}

/// Notes the queues in which RabbitMQ still has messages, as a `later` count has found them.
pub(super) fn note_remainders(backlogs: &mut Vec<Backlog>, later: Vec<Backlog>) {
    for left in later.into_iter().filter(|it| it.messages > 0 && !it.queue.is_stream) {
        let failure = format!(
            "RabbitMQ still has {}, which came later or go to another consumer",
            counted(left.messages, "message")
        );
        match backlogs.iter_mut().find(|it| (&it.queue.vhost, &it.queue.name) == (&left.queue.vhost, &left.queue.name))
        {
            Some(earlier) => _ = earlier.failure.get_or_insert(failure),
            None => backlogs.push(Backlog { failure: Some(failure), ..left }),
        }
    }
}

struct Progress {
    bar: ProgressBar,
    total: u64,
    noted_at: Instant,
}

impl Progress {
    fn add(&mut self, messages: u64) {
        self.bar.inc(messages);
        if self.bar.is_hidden() && self.noted_at.elapsed() >= PROGRESS_INTERVAL {
            output::note(format_args!("Moved {} of {} messages.", self.bar.position(), self.total));
            self.noted_at = Instant::now();
        }
    }
}

/// The move of one queue's messages.
struct Transfer<'a> {
    source: SourceConnection<'a>,
    api: ApiClient,
    route: ApiPath,
    backlog: &'a mut Backlog,
    progress: &'a mut Progress,
}

impl Transfer<'_> {
    /// It ends with the messages that were there at the start, so that a publisher cannot keep it going.
    fn run(&mut self) -> Result<()> {
        let ImportedQueue { name, is_stream, auto_delete, is_quorum, .. } = self.backlog.queue.clone();
        if is_quorum && !self.move_last_deliveries()? {
            return Ok(());
        }
        let (had, offset) = if is_stream { self.resume_stream()? } else { (0, None) };
        // An auto-delete queue would go with its consumer, and take the rest of its messages with it.
        if !auto_delete {
            self.source.consume(&name, 2 * BATCH_MESSAGES as u16, offset)?;
        }
        let (mut heard_at, mut caught_up_at) = (Instant::now(), None);
        loop {
            let (batch, has_paused) = self.read_batch()?;
            if !batch.is_empty() {
                self.store(&batch)?;
                heard_at = Instant::now();
            }
            let has_counted = had + self.backlog.moved >= self.backlog.messages;
            // A stream may have more than RabbitMQ has counted, so it is read until it pauses.
            if (has_counted && (has_paused || !is_stream))
                || (has_paused && (auto_delete || heard_at.elapsed() >= MAX_SILENCE))
            {
                return Ok(());
            }
            let is_live = has_counted && caught_up_at.get_or_insert(heard_at).elapsed() >= MAX_SILENCE;
            ensure!(!is_live, "the stream is still being published to");
        }
    }

    /// A quorum queue drops a message that comes back too often, as those do that a killed import held. So the messages
    /// that may be on their last delivery, which come first, are moved one at a time. Returns whether others remain.
    fn move_last_deliveries(&mut self) -> Result<bool> {
        while self.backlog.moved < self.backlog.messages {
            self.source.get(&self.backlog.queue.name)?;
            let Some(delivery) = self.source.next_message(SILENCE_TIMEOUT)? else { break };
            let may_be_last = delivery.redelivered || self.backlog.queue.may_not_redeliver;
            match self.store(slice::from_ref(&delivery)) {
                Err(error) if may_be_last => return Err(error.context(save(&delivery)?)),
                result => result?,
            }
            if !may_be_last {
                return Ok(self.backlog.moved < self.backlog.messages);
            }
        }
        Ok(false)
    }

    /// How many messages Weir's stream has had, and the offset at RabbitMQ to go on from. Reading a stream removes
    /// nothing, but each message that was imported says where it was.
    fn resume_stream(&self) -> Result<(u64, Option<i64>)> {
        let stream = self.api.get::<QueueDetail>(self.route.clone())?.queue;
        let had = stream.next_offset;
        if stream.messages == 0 {
            // Retention may have removed them all. RabbitMQ's offsets are at least as high as Weir's.
            return Ok((had, Some(had.try_into()?)));
        }
        let last: MessageDetail = self.api.get(self.route.clone().join("messages").join(had - 1))?;
        let header = last.message.into_iter().flat_map(|it| it.headers).find(|it| it.name == "x-stream-offset");
        let offset = header.and_then(|header| header.value.parse::<i64>().ok());
        Ok((had, Some(offset.context("Weir's stream has messages that are not from RabbitMQ")?.saturating_add(1))))
    }

    /// Also returns whether RabbitMQ had no more to send.
    fn read_batch(&mut self) -> Result<(Vec<SourceDelivery>, bool)> {
        let Backlog { queue, messages, moved, .. } = &*self.backlog;
        let wanted = if queue.is_stream { BATCH_MESSAGES } else { BATCH_MESSAGES.min((messages - moved) as usize) };
        let (mut batch, mut bytes, start) = (Vec::new(), 0, Instant::now());
        while batch.len() < wanted && bytes < BATCH_BYTES && start.elapsed() < PAUSE {
            let patience =
                if queue.auto_delete { self.source.get(&queue.name).map(|()| SILENCE_TIMEOUT)? } else { PAUSE };
            let Some(delivery) = self.source.next_message(patience)? else { return Ok((batch, true)) };
            bytes += serde_json::to_string(&delivery.message)?.len();
            batch.push(delivery);
        }
        Ok((batch, false))
    }

    fn store(&mut self, batch: &[SourceDelivery]) -> Result<()> {
        let messages = ImportedMessages { messages: batch.iter().map(|it| it.message.clone()).collect() };
        match (self.api.post::<()>(self.route.clone().join("import"), &messages), batch) {
            // Weir refuses a batch whole, so this finds the message at fault, and stores those before it.
            (Err(error), [_, _, ..]) if ExitStatus::of(&error) == Some(ExitStatus::Refused) => {
                let (first, second) = batch.split_at(batch.len() / 2);
                self.store(first).and_then(|()| self.store(second))
            }
            (Ok(()), [.., last]) => {
                self.backlog.moved += batch.len() as u64;
                self.progress.add(batch.len() as u64);
                self.source.ack(last.tag)
            }
            (result, _) => result,
        }
    }
}

/// Writes a message to a new file in the working directory, as a request for `/queues/{queue}/import`, and says so.
fn save(delivery: &SourceDelivery) -> Result<String> {
    let (mut file, path) = tempfile::Builder::new().prefix("weir-import-").suffix(".json").tempfile_in(".")?.keep()?;
    file.write_all(&serde_json::to_vec(&ImportedMessages { messages: vec![delivery.message.clone()] })?)?;
    file.sync_all()?;
    Ok(format!("RabbitMQ may drop the next message at its delivery limit, so a copy is in {}", path.display()))
}
