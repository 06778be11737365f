//! `weir publish`.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, IsTerminal, Read};
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use anyhow::{Context, Result};
use bytesize::ByteSize;
use clap::Args;
use data_encoding::BASE64;
use serde_json::json;
use weir_api::{Encoding, Publish, Published};
use weir_model::QUEUE_PREFIX;

use super::QueueArg;
use super::envelope::EnvelopeArgs;
use super::message::MAX_BODY_BYTES;
use crate::output::{self, counted};
use crate::terminal::count_bar;
use crate::{ApiClient, ExitStatus, OutputFormat};

#[derive(Args)]
pub struct PublishArgs {
    /// A queue's name, or an address such as $queue/orders/eu
    queue: String,
    /// Without it or --file, the body is read from stdin
    body: Option<OsString>,
    /// Read the body from this file
    #[arg(short, long, conflicts_with = "body")]
    file: Option<PathBuf>,
    /// Publish each line that is not empty as a message of its own
    #[arg(long, conflicts_with = "dedup_id")]
    lines: bool,
    #[command(flatten)]
    envelope: EnvelopeArgs,
    /// What ties a reply to its request
    #[arg(long, value_name = "ID")]
    correlation_id: Option<String>,
    /// Messages with the same one are handled one at a time, in order
    #[arg(long, value_name = "KEY")]
    ordering_key: Option<String>,
    /// Groups take these keys in turn, and the queue's per_key limits apply to each
    #[arg(long, value_name = "KEY")]
    fairness_key: Option<String>,
    /// Hold it back for this long, such as 30s
    #[arg(long, value_name = "DURATION", value_parser = delay)]
    delay: Option<String>,
    /// Hold it back until this RFC 3339 time
    #[arg(long, value_name = "TIME")]
    deliver_at: Option<String>,
    /// A repeat with the same id is confirmed and not stored
    #[arg(long, value_name = "ID")]
    dedup_id: Option<String>,
    /// What `weir cancel --cancel-id` finds it by; messages may share one
    #[arg(long, value_name = "ID")]
    cancel_id: Option<String>,
}

/// Requires a unit. The broker reads a bare number as milliseconds, but in a shell people expect seconds.
fn delay(given: &str) -> Result<String, humantime::DurationError> {
    humantime::parse_duration(given).map(|_| given.to_owned())
}

impl PublishArgs {
    pub(super) fn run(self, api: &ApiClient, out: OutputFormat) -> Result<()> {
        let (queue, key) = self.destination()?;
        let envelope = Publish {
            key,
            content_type: self.envelope.content_type.clone(),
            correlation_id: self.correlation_id.clone(),
            headers: Some(self.headers()?),
            ..Publish::default()
        };
        let route = queue.route().join("messages").with("return_id", true);
        let send = |body| {
            let answer: Option<Published> = api.post(route.clone(), &with_body(envelope.clone(), body)?)?;
            Ok(answer.unwrap_or_default())
        };
        let is_typed = self.body.is_none() && self.file.is_none() && io::stdin().is_terminal();
        if is_typed {
            output::note("Reading from the terminal. End with Ctrl-D.");
        }
        let input = self.input()?;
        if self.lines {
            let (count, ids) = each_line(input, is_typed, send)?;
            let (first, last) = ids.unzip();
            let range = first.iter().zip(&last).map(|(first, last)| format!(", from {first} to {last}"));
            let sentence = format!("Published {} to {queue}{}.", counted(count, "message"), String::from_iter(range));
            return out
                .tell(&json!({ "published": count, "first_message_id": first, "last_message_id": last }), sentence);
        }
        let Published { message_id, duplicate } = send(whole(input)?)?;
        let sentence = match (&message_id, duplicate) {
            (Some(id), false) => format!("Published 1 message to {queue}, as {id}."),
            (None, false) => format!("Published 1 message to {queue}."),
            (Some(id), true) => format!("It is a duplicate of {id}, and was not stored again."),
            (None, true) => "It is a duplicate, and was not stored again.".to_owned(),
        };
        out.tell(&json!({ "published": 1, "message_id": message_id, "duplicate": duplicate }), sentence)
    }

    fn destination(&self) -> Result<(QueueArg, Option<String>)> {
        let Some((queue, key)) = self.queue.strip_prefix(QUEUE_PREFIX).and_then(|path| path.split_once('/')) else {
            return Ok((self.queue.as_str().into(), self.envelope.key.clone()));
        };
        ExitStatus::Usage.fail_if(self.envelope.key.is_some(), "the address has a key already, so drop --key")?;
        Ok((queue.into(), Some(key.to_owned())))
    }

    fn headers(&self) -> Result<BTreeMap<String, String>> {
        let options = [
            ("ordering-key", &self.ordering_key),
            ("delay", &self.delay),
            ("deliver-at", &self.deliver_at),
            ("dedup-id", &self.dedup_id),
            ("fairness-key", &self.fairness_key),
            ("cancel-id", &self.cancel_id),
        ];
        self.envelope.headers(options.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value.clone()?))))
    }

    fn input(&self) -> Result<Box<dyn BufRead>> {
        Ok(match (&self.body, &self.file) {
            (Some(body), _) => Box::new(Cursor::new(body.clone().into_vec())),
            (None, Some(path)) if path.as_os_str() != "-" => {
                Box::new(BufReader::new(File::open(path).with_context(|| format!("cannot read {}", path.display()))?))
            }
            (None, _) => Box::new(io::stdin().lock()),
        })
    }
}

fn whole(input: impl Read) -> Result<Vec<u8>> {
    let mut body = Vec::new();
    input.take(MAX_BODY_BYTES + 1).read_to_end(&mut body).context("cannot read the body")?;
    Ok(body)
}

/// Returns how many messages it has published, and the ids of the first and the last.
fn each_line(
    mut input: impl BufRead,
    is_typed: bool,
    send: impl Fn(Vec<u8>) -> Result<Published>,
) -> Result<(u64, Option<(String, String)>)> {
    let mut ids = None;
    let bar = if is_typed { indicatif::ProgressBar::hidden() } else { count_bar("Publishing", None) };
    for number in 1_u64.. {
        let stopped = || format!("line {number}, after {}", counted(bar.position(), "message"));
        let mut line = Vec::new();
        if input.by_ref().take(MAX_BODY_BYTES + 3).read_until(b'\n', &mut line).with_context(stopped)? == 0 {
            break;
        }
        if line.pop_if(|last| *last == b'\n').is_some() {
            line.pop_if(|last| *last == b'\r');
        }
        if !line.is_empty() {
            if let Some(id) = send(line).with_context(stopped)?.message_id {
                ids = Some((ids.map_or_else(|| id.clone(), |(first, _)| first), id));
            }
            bar.inc(1);
        }
    }
    Ok((bar.position(), ids))
}

fn with_body(envelope: Publish, body: Vec<u8>) -> Result<Publish> {
    let refusal = format_args!("no broker takes a body of more than {}", ByteSize(MAX_BODY_BYTES));
    ExitStatus::Refused.fail_if(body.len() as u64 > MAX_BODY_BYTES, refusal)?;
    // Text is sent as Base64 too, since JSON's escapes can make a body six times as long.
    Ok(Publish { body: BASE64.encode(&body), encoding: Some(Encoding::Base64), ..envelope })
}
