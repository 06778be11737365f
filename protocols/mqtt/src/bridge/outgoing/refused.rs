//! Where a message goes that the other broker will never take, so that it is neither lost nor in the way.

use weir_gateway::{Address, Publish, PublishResult, Publisher};
use weir_model::{
    Content, Mode, Outcome, Overflow, PublishAction, PublishTarget, QUEUE_PREFIX, QueueArguments, QuotedText, Refusal,
    Retention, Time,
};

use super::packet::local_topic;
use super::sources::HeldMessage;
use crate::bridge::remote::LinkContext;

/// Nobody may be reading the queue, so it must not fill the disk.
const MAX_BYTES: u64 = 256 << 20;

/// The queue `bridge.<name>.refused`, in which a message's topic is its key.
pub(super) struct RefusedQueue {
    name: String,
    publisher: Publisher<()>,
}

impl RefusedQueue {
    pub(super) fn new(context: &LinkContext) -> Self {
        Self { name: format!("bridge.{}.refused", context.settings.name), publisher: context.cx.gateway.publisher() }
    }

    /// Returns how to settle the message. A job needs no copy, since its own queue has dead letters.
    pub(super) fn take(
        &mut self,
        context: &mut LinkContext,
        message: &HeldMessage,
        reason: String,
        now: Time,
    ) -> Result<Outcome, Refusal> {
        let is_job = !message.is_from_backlog() && message.delivery.origin.mode == Mode::Classic;
        if !is_job {
            self.store(context, message, now)?;
        }
        let (bridge, topic) = (&context.settings.name, QuotedText::from(&*local_topic(message)));
        let queue =
            if is_job { message.delivery.queue().dead_letter_queue().as_str().to_owned() } else { self.name.clone() };
        tracing::warn!(?bridge, %topic, ?reason, ?queue, "a bridge cannot send a message, and has moved it to a queue");
        Ok(if is_job { Outcome::Reject(Some(reason)) } else { Outcome::Ack })
    }

    fn store(&mut self, context: &mut LinkContext, message: &HeldMessage, now: Time) -> Result<(), Refusal> {
        let gateway = &mut context.cx.gateway;
        if gateway.inspect_queue(&self.name, now).into_parts().0.is_err() {
            let limits = Retention { max_bytes: Some(MAX_BYTES), ..Retention::default() };
            let arguments =
                QueueArguments { limits, overflow: Some(Overflow::DropOldest), ..QueueArguments::default() };
            gateway.declare_queue(&self.name, &arguments, now).into_parts().0?;
        }
        let stored = message.delivery.message();
        let with_key = format!("{QUEUE_PREFIX}{}/{}", self.name, stored.key());
        let is_usable =
            matches!(PublishTarget::parse(&with_key), Ok(PublishTarget { action: PublishAction::Store(_), .. }));
        let address = Address::Queue(if is_usable { &with_key } else { &self.name });
        let content = Content::new(stored.format(), stored.properties(), stored.body());
        self.publisher.publish(&Publish::new(address, content), || [], (), now);
        self.publisher.flush(now);
        match self.publisher.confirms().next().map(|confirm| confirm.result) {
            Some(PublishResult::Refused(refusal)) if refusal.is_lack_of_room() => Err(refusal),
            // Any other refusal has been logged and counted, and trying again would hold up the bridge for ever.
            _ => Ok(()),
        }
    }
}
