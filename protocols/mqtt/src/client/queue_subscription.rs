//! A client's subscription to a queue, which makes it a member of a consumer group.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;

use weir_gateway::{Consumer, SubscriptionTerms, split_share};
use weir_model::{AckSupport, ConsumerOptions, GroupNaming, JoinRequest, QUEUE_PREFIX, Refusal};

use super::context::{ConnectionContext, PeerKind};
use super::generated_id;
use super::job::{JobEncoder, PublishBuffers, QueueDelivery, size_check};
use super::window::DeliverySource;
use super::writer::DeliveryWriter;
use crate::codec::{PacketId, Publish, Qos};
use crate::content::OutgoingContent;

/// What `mosquitto_sub` sends in CONNECT, which tells it from other clients whatever its client id is.
const MOSQUITTO_RECEIVE_MAXIMUM: usize = 20;

pub(crate) struct QueueSubscription {
    pub id: u64,
    /// As the client wrote it; none after UNSUBSCRIBE, while deliveries can still be settled.
    pub filter: Option<Arc<str>>,
    pub consumer: Consumer,
    /// Its deliveries that await PUBACK. A late PUBACK counts even after the group has taken the job back.
    pub in_flight: usize,
    job_encoder: Arc<JobEncoder>,
}

/// A job whose connection ended before its PUBACK came. The group has taken it back, but MQTT has it sent again.
pub(crate) struct UnackedJob {
    pub id: PacketId,
    pub job: Box<QueueDelivery>,
    /// That of its subscription, unless that has ended.
    pub filter: Option<Arc<str>>,
}

/// What to ask the gateway for, and how its deliveries will be written.
pub(crate) fn subscription<'a>(
    cx: &'a ConnectionContext,
    id_assigned: bool,
    (filter, terms): (&'a str, SubscriptionTerms),
    options: Result<ConsumerOptions, Refusal>,
) -> Result<(JoinRequest<'a>, Arc<JobEncoder>), Refusal> {
    let (share, pattern) = split_share(filter);
    let ack_support = if terms.qos == Qos::AtMostOnce { AckSupport::None } else { AckSupport::Arrival };
    let mut subscription = cx.gateway.subscription(pattern, ack_support)?;
    (subscription.options, subscription.settles_by_command) = (options?, cx.encoder.is_v5());
    subscription.may_only_read = cx.receive_maximum == MOSQUITTO_RECEIVE_MAXIMUM;
    subscription.naming = match share {
        Some(name) => GroupNaming::Share(name),
        None if id_assigned || generated_id::is_generated(&cx.id) => GroupNaming::NoClientId,
        None => GroupNaming::ClientId(&cx.id),
    };
    let address = [QUEUE_PREFIX, subscription.source.queue().as_str()].concat();
    let is_for_bridge = cx.peer_kind == PeerKind::WeirBridge;
    let job_encoder = Arc::new(JobEncoder { terms, shows_key: pattern != address, is_for_bridge, address });
    subscription.fits = size_check(cx, &job_encoder);
    Ok((subscription, job_encoder))
}

impl QueueSubscription {
    /// Its id is given when it is added to the connection's members.
    pub(crate) fn new(filter: Arc<str>, consumer: Consumer, job_encoder: Arc<JobEncoder>) -> Self {
        Self { id: 0, filter: Some(filter), consumer, in_flight: 0, job_encoder }
    }

    /// Whether it has ended, and nothing of it can be settled any more.
    pub(crate) fn is_finished(&self) -> bool {
        self.filter.is_none() && self.in_flight == 0 && self.consumer.is_finished()
    }

    /// Writes as many deliveries as there is room for. A persistent session `keeps` them, to send them again.
    pub(super) fn deliver(&mut self, writer: &mut DeliveryWriter<'_>, keeps: bool) {
        let (mut deliveries, mut scratch, qos) = (Vec::new(), PublishBuffers::default(), self.job_encoder.terms.qos);
        self.consumer.poll(writer.now, writer.job_credit(qos), &mut deliveries);
        let (job_encoder, permit) = (&self.job_encoder, self.consumer.permit());
        if job_encoder.is_for_bridge && !deliveries.is_empty() {
            // A bridge knows a repeat only among its last few thousand messages, so its acks must be durable first.
            writer.out.hold_until(self.consumer.barrier());
        }
        for delivery in &deliveries {
            let outgoing = OutgoingContent::new(delivery.message(), writer.cx.gateway.readers());
            let job = || QueueDelivery {
                delivery: delivery.clone(),
                job_encoder: job_encoder.clone(),
                permit: permit.clone(),
            };
            let id = writer.window.open(qos, || {
                self.in_flight += 1;
                let kept = keeps.then(job).map(Box::new);
                DeliverySource::Job { member: Some(self.id), ack_token: delivery.ack_token(), kept }
            });
            let publish = job_encoder.publish(delivery, &outgoing, writer.cx.encoder, writer.now, &mut scratch);
            writer.send(Publish { id, ..publish }, &outgoing);
        }
    }
}

impl UnackedJob {
    /// A returning client gets a job from its session and again from its group, and each return would add a copy.
    pub(crate) fn drop_copies(jobs: &mut VecDeque<Self>) {
        let mut seen = HashSet::new();
        jobs.retain(|Self { job, filter, .. }| {
            seen.insert((filter.clone(), job.job_encoder.address.clone(), job.delivery.offset()))
        });
    }

    /// Sends it again, unless it no longer fits or is allowed. Its PUBACK goes to `member`, as a late one.
    pub(super) fn resend(self, member: Option<&mut QueueSubscription>, writer: &mut DeliveryWriter<'_>) {
        let (QueueDelivery { delivery, job_encoder, permit }, mut scratch) = (&*self.job, PublishBuffers::default());
        let outgoing = OutgoingContent::new(delivery.message(), writer.cx.gateway.readers());
        let publish = job_encoder.publish(delivery, &outgoing, writer.cx.encoder, writer.now, &mut scratch);
        if writer.cx.encoder.fits(&publish) && writer.cx.gateway.may_consume(permit).is_ok() {
            writer.send(Publish { id: self.id, dup: true, ..publish }, &outgoing);
            let member = member.map(|member| {
                member.in_flight += 1;
                member.id
            });
            let source = DeliverySource::Job { member, ack_token: delivery.ack_token(), kept: Some(self.job) };
            writer.window.open_as(self.id, Qos::AtLeastOnce, source);
        }
    }
}
