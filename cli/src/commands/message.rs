//! `weir message`, and how a message is shown wherever it appears.

use std::io::{self, IsTerminal};
use std::num::NonZeroUsize;

use anyhow::{Result, ensure};
use bytesize::ByteSize;
use clap::Args;
use data_encoding::BASE64;
use weir_api::{DeadLetter, Encoding, Header, Message, MessageDetail, MessageEvent, MessageInGroup, MessageState};

use super::QueueArg;
use crate::output::{self, HumanAge, TableRow, TextReport, row};
use crate::{ApiClient, ApiPath, ExitStatus, OutputFormat};

/// More than a broker can be configured to take.
pub(super) const MAX_BODY_BYTES: u64 = 256 << 20;
/// How much of a text fits in a column.
const PREVIEW_CHARS: usize = 48;

#[derive(Args)]
pub struct MessageArgs {
    /// The message-id of a delivery, such as orders:42
    #[arg(value_name = "MESSAGE", value_parser = message_id)]
    id: (QueueArg, u64),
    #[command(flatten)]
    view: MessageViewArgs,
}

pub(super) fn message_id(given: &str) -> Result<(QueueArg, u64), &'static str> {
    let parse = |(queue, offset): (&str, &str)| Some((queue.into(), offset.parse().ok()?));
    given.rsplit_once(':').and_then(parse).ok_or("expected QUEUE:OFFSET, such as orders:42")
}

impl MessageArgs {
    pub(super) fn run(self, api: &ApiClient, out: OutputFormat) -> Result<()> {
        self.view.show(&self.view.fetch(api, out, &self.id.0, self.id.1)?, out)
    }
}

#[derive(Args)]
pub struct MessageViewArgs {
    /// Print only the body, whole, and byte for byte unless stdout is a terminal
    #[arg(long, conflicts_with = "json")]
    body: bool,
}

impl MessageViewArgs {
    /// A dead letter that has gone is not found, whatever is known of its story.
    pub(super) fn show_dead_letter(
        &self,
        api: &ApiClient,
        out: OutputFormat,
        queue: &QueueArg,
        offset: u64,
    ) -> Result<()> {
        let detail = self.fetch(api, out, queue, offset)?;
        if detail.message.is_none() { Err(gone(&detail)) } else { self.show(&detail, out) }
    }

    fn fetch(&self, api: &ApiClient, out: OutputFormat, queue: &QueueArg, offset: u64) -> Result<MessageDetail> {
        let whole = (self.body || out == OutputFormat::Json).then_some(MAX_BODY_BYTES);
        api.get(queue.route().join("messages").join(offset).with_some("max_body", whole))
    }

    fn show(&self, detail: &MessageDetail, out: OutputFormat) -> Result<()> {
        let report = match &detail.message {
            Some(message) if self.body => return print_body(message),
            None if self.body || (detail.groups.is_empty() && detail.events.is_empty() && !detail.cancelled) => {
                return Err(gone(detail));
            }
            Some(message) => describe(message),
            None if detail.cancelled => {
                TextReport::fields(row!["Message" => detail.message_id, "State" => "cancelled"])
            }
            None => TextReport::fields(row!["Message" => detail.message_id, "Stored" => "no longer"]),
        };
        let has_died = detail.groups.iter().any(|entry| entry.dead_letter_offset.is_some());
        let hint = has_died.then_some("Why it failed: weir dlq show QUEUE DEAD_LETTER");
        let forgotten = (!detail.complete).then_some("The broker no longer knows all that has happened to it.");
        let report = report.section("In each group", detail.groups.iter().map(group_state_row));
        out.show(detail, report.section("Story", detail.events.iter().map(event_row)).remark(forgotten).remark(hint))
    }
}

fn gone(detail: &MessageDetail) -> anyhow::Error {
    ExitStatus::NotFound.because(format!("the queue no longer holds {}", detail.message_id))
}

fn print_body(message: &Message) -> Result<()> {
    ensure!(!message.truncated, "the broker gave only part of the body");
    let body = match message.encoding {
        Encoding::Text => message.body.clone().into_bytes(),
        Encoding::Base64 => BASE64.decode(message.body.as_bytes())?,
    };
    if io::stdout().is_terminal() {
        let report = String::from_utf8_lossy(&body).split_terminator('\n').fold(TextReport::new(), TextReport::line);
        return OutputFormat::Text.show(&(), report);
    }
    output::write(&body)
}

fn describe(message: &Message) -> TextReport {
    let cause = message.dead_letter.as_ref();
    let fields = row![
        "Message" => message.message_id,
        "Stored" => format!("{} ({} ago)", message.stored_at, HumanAge::since(message.stored_at)),
        "Kept" => message.kept.then_some("as a dead letter, until there is a route with room"),
        "Was" => cause.map(origin),
        "Failed in group" => cause.map(|cause| &cause.group),
        "Reason" => cause.map(|cause| &cause.reason),
        "Detail" => cause.map(|cause| &cause.detail),
        "Key" => message.key,
        "Protocol" => message.protocol,
        "Size" => ByteSize(message.size),
        "Content type" => message.content_type,
        "Correlation id" => message.correlation_id,
        "Reply to" => message.reply_to,
        "Ordering key" => message.ordering_key,
        "Not before" => message.deliver_at,
    ];
    let heading = match (message.encoding, message.truncated) {
        (Encoding::Text, false) => "Body",
        (Encoding::Text, true) => "Start of the body (--body prints it all)",
        (Encoding::Base64, false) => "Body, in Base64",
        (Encoding::Base64, true) => "Start of the body, in Base64 (--body prints it all)",
    };
    let headers = message.headers.iter().map(|Header { name, value }| row!["Name" => name, "Value" => value]);
    TextReport::fields(fields).section("Headers", headers).quotation(heading, &message.body)
}

/// The message-id that a dead letter had.
pub(super) fn origin(cause: &DeadLetter) -> Option<String> {
    cause.offset.map(|offset| format!("{}:{offset}", cause.queue))
}

fn group_state_row(entry: &MessageInGroup) -> TableRow {
    let detail = match entry.state {
        MessageState::Blocked => entry.blocked_by.map(|offset| format!("behind offset {offset}")),
        MessageState::RateLimited => Some("waits for a limit of the group or of its fairness key".to_owned()),
        MessageState::Dead if entry.dead_letter_offset.is_some() => {
            entry.dead_letter_offset.map(|offset| format!("dead letter {offset}"))
        }
        MessageState::Unknown => Some("the group will not get it, and the broker no longer knows why".to_owned()),
        _ if entry.became.is_some() => entry.became.as_ref().map(|id| format!("became {id}")),
        _ => entry.until_at.map(|end| format!("until {end}")).or_else(|| entry.reason.clone()),
    };
    row![
        "Group" => entry.group,
        "State" => entry.state,
        "Holder" => entry.holder,
        "Deliveries" => Some(entry.delivery_count).filter(|&count| count > 0),
        "Detail" => detail,
    ]
}

fn event_row(event: &MessageEvent) -> TableRow {
    row![
        "Time" => event.at,
        "Event" => event.kind.to_string(),
        "Group" => event.group,
        "Worker" => event.worker,
        "Reason" => event.reason,
        "Other message" => event.other,
    ]
}

/// Up to `limit` messages, and how to list the rest if there are more.
pub(super) fn page(api: &ApiClient, limit: NonZeroUsize, route: ApiPath) -> Result<(Vec<Message>, Option<String>)> {
    let mut messages: Vec<Message> = api.first(limit.get().saturating_add(1), route)?;
    let following = if messages.len() > limit.get() { messages.pop() } else { None };
    Ok((messages, following.map(|message| format!("There are more: --from {}", message.offset))))
}

pub(super) fn row(message: &Message) -> TableRow {
    row![
        "Message" => message.message_id,
        "Stored" => message.stored_at,
        "Key" => preview(&message.key),
        "Size" => ByteSize(message.size),
        "Body" => preview(&body_text(message)),
    ]
}

pub(super) fn body_text(message: &Message) -> String {
    match message.encoding {
        Encoding::Text if message.truncated => format!("{}...", message.body),
        Encoding::Text => message.body.clone(),
        Encoding::Base64 => format!("({} of binary data)", ByteSize(message.size)),
    }
}

pub(super) fn preview(text: &str) -> String {
    match text.char_indices().nth(PREVIEW_CHARS) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text.to_owned(),
    }
}
