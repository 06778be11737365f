//! Cancelling jobs that have not started.

use std::time::Duration;

use tokio::time::timeout;

use crate::envelope::{MESSAGE_ID, find, pairs};
use crate::naming::QueueTopic;
use crate::{Client, Error, RefusalKind, syntax};

/// A queue remembers a cancel for its `dedup_window`, five minutes by default. A later resend would take effect again.
const RESEND_FOR: Duration = Duration::from_secs(60);

/// What a cancel has achieved.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Cancellation {
    /// How many jobs it has removed.
    pub cancelled: u64,
    /// Whether any job had started, or nothing was left to remove.
    pub was_too_late: bool,
}

impl Client {
    /// Removes the waiting and delayed jobs with this [`cancel_id`](crate::Publish::cancel_id) from a queue.
    ///
    /// If the connection is lost before the answer, the cancel is resent, and takes effect only once. The call fails
    /// after the client's timeout or a minute, whichever is sooner.
    ///
    /// ```no_run
    /// # async fn example(client: weir_client::Client) -> Result<(), weir_client::Error> {
    /// # let day = std::time::Duration::from_secs(86_400);
    /// client.publish("Your trial ends soon").topic("mail").delay(day).cancel_id("trial-7").await?;
    /// if client.cancel("mail", "trial-7").await?.was_too_late {
    ///     println!("the reminder is on its way");
    /// }
    /// # Ok(()) }
    /// ```
    pub async fn cancel(&self, topic: &str, cancel_id: &str) -> Result<Cancellation, Error> {
        self.cancel_by(&QueueTopic::new(topic), "cancel-id", cancel_id).await
    }

    /// Like [`cancel`](Self::cancel), for the one job with this [`message_id`](crate::Confirmation::message_id). It
    /// needs the permission to purge the queue. A job that was cancelled a short while ago counts as cancelled again.
    pub async fn cancel_message(&self, message_id: &str) -> Result<Cancellation, Error> {
        let malformed = || Error::invalid("message id", message_id, "is not a queue and an offset, such as orders:42");
        let (queue, _offset) = message_id.rsplit_once(':').ok_or_else(malformed)?;
        self.cancel_by(&QueueTopic::new(queue), MESSAGE_ID, message_id).await
    }

    async fn cancel_by(&self, topic: &QueueTopic, name: &str, id: &str) -> Result<Cancellation, Error> {
        let address = topic.command("$cancel");
        syntax::check_topic("queue", topic.queue())?;
        syntax::check_topic("topic", &address)?;
        syntax::check_value(name, id)?;
        let (link, properties) =
            (self.publishing()?, pairs([(name, id), ("dedup-id", &uuid::Uuid::now_v7().to_string())]));
        let answer = timeout(RESEND_FOR, link.command(address, properties)).await;
        match answer.unwrap_or_else(|_| Err(Error::Unavailable("timed out".into()))) {
            Ok(said) => {
                let count = |name| find(&said, name).and_then(|text| text.parse().ok()).unwrap_or(0);
                Ok(Cancellation { cancelled: count("cancelled"), was_too_late: count("too-late") > 0 })
            }
            Err(Error::Refused(refusal)) if refusal.kind == RefusalKind::TooLate => {
                Ok(Cancellation { cancelled: 0, was_too_late: true })
            }
            Err(error) => Err(error),
        }
    }
}
