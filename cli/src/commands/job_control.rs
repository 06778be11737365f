//! `weir cancel` and `weir make-due`.

use anyhow::Result;
use clap::Args;
use weir_api::{Cancel, Cancellation};

use super::QueueArg;
use super::message::message_id;
use crate::output::counted;
use crate::{ApiClient, ExitStatus, OutputFormat};

#[derive(Args)]
pub struct CancelArgs {
    /// A message-id such as orders:42, or with --cancel-id a queue's name
    #[arg(value_name = "MESSAGE|QUEUE")]
    target: String,
    /// Cancel the queue's jobs that were published with this id
    #[arg(long, value_name = "ID")]
    cancel_id: Option<String>,
}

impl CancelArgs {
    pub(super) fn run(self, api: &ApiClient, out: OutputFormat) -> Result<()> {
        let outcome: Cancellation = match self.cancel_id {
            Some(cancel_id) => api.post(QueueArg::from(&*self.target).route().join("cancel"), &Cancel { cancel_id })?,
            None => {
                let usage = |fault| ExitStatus::Usage.because(format!("{fault}, or a queue and --cancel-id"));
                let (queue, offset) = message_id(&self.target).map_err(usage)?;
                api.trigger(queue.route().join("messages").join(offset).join("cancel"))?
            }
        };
        let rest = match outcome.too_late {
            0 => String::new(),
            more => format!(" It was too late for {more} more."),
        };
        out.tell(&outcome, format!("Cancelled {}.{rest}", counted(outcome.cancelled, "message")))
    }
}

#[derive(Args)]
pub struct MakeDueArgs {
    /// The job's message-id, such as orders:42
    #[arg(value_name = "MESSAGE", value_parser = message_id)]
    id: (QueueArg, u64),
}

impl MakeDueArgs {
    pub(super) fn run(self, api: &ApiClient, out: OutputFormat) -> Result<()> {
        let (queue, offset) = self.id;
        api.trigger::<()>(queue.route().join("messages").join(offset).join("make-due"))?;
        out.done(format!("Message {offset} of {queue} is due."))
    }
}
