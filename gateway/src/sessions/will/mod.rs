//! Will messages, which are published when a client's connection is lost.

mod due;
mod table;

use std::task::Waker;

use serde::{Deserialize, Serialize};
use weir_model::{Content, HeaderValue, Message, PropertyFormat, Protocol, Refusal, Time, Value};
use weir_topics::{FanOutPolicy, PublishMode, TopicSubscriber};

pub(crate) use self::due::DueWills;
pub(crate) use self::table::{WillKey, WillTable};
use super::{SessionStore, label};
use crate::connection::Gateway;
use crate::publish::PublishRouter;
use crate::publish_terms::{Address, Publish};
use crate::session_terms::Will;

/// About what a will takes besides its text, in memory or in the log.
const ENTRY_BYTES: usize = 256;

impl Will {
    /// How it is published at the first attempt.
    pub(super) fn mode(&self) -> PublishMode {
        PublishMode { qos: self.qos, retain: self.retain, fan_out: FanOutPolicy::WhoeverHasRoom }
    }

    fn is_retained(&self) -> bool {
        self.retain && may_be_retained(&self.topic)
    }
}

fn may_be_retained(topic: &str) -> bool {
    matches!(Address::Topic(topic).resolve(&[]), Address::Topic(_))
}

/// A will with all that is needed to publish it once its session has gone. A disk format.
#[derive(Serialize, Deserialize)]
pub(crate) struct ClientWill {
    pub client_id: String,
    pub user: Option<String>,
    pub will: Will,
}

impl SessionStore {
    /// Publishes a will under its user's current rights. If the disk has no room for it, returns the mode for what is
    /// left to do. Any other refusal is final, and is logged and counted.
    pub(super) fn publish_will(
        &self,
        ClientWill { client_id, user, will }: &ClientWill,
        own: Option<&TopicSubscriber>,
        mode: PublishMode,
        now: Time,
    ) -> Option<PublishMode> {
        let (backend, waker) = (&self.backend, Waker::noop());
        // A gateway that has entered no virtual host denies every publish.
        let denying = || Gateway::new(backend, Protocol::Mqtt, label(client_id).into(), waker.clone());
        let gateway = self.gateway_of(client_id, user.as_deref()).unwrap_or_else(denying);
        let topics = own.map_or_else(|| backend.topics().publisher(waker.clone()), |it| it.publisher(waker.clone()));
        let mut router = PublishRouter::new(&gateway, topics.waiting_for_disk());

        let view = backend.readers().view(&Message::new("", Content::new(PropertyFormat::Mqtt, &will.properties, &[])));
        let mut content = Content::new(PropertyFormat::Mqtt, &will.properties, &will.payload);
        content.time_to_live = view.time_to_live;
        let publish = Publish { mode, ..Publish::new(Address::Topic(&will.topic), content) };
        let routing = router.route(&publish, || view.headers.iter().filter_map(text_header), now);
        let routing = routing.unwrap_or_else(|refusal| router.refuse(refusal));
        router.count_unroutable(routing);
        let lacks_room = router.flush(now).1.any(|((), result)| result == Err(Refusal::DiskFull));
        if !routing.reached_topic {
            return lacks_room.then_some(mode);
        }
        // Once it is retained, a newer message may replace it, so a later attempt must not retain it again.
        let retain = mode.retain && !router.exchanges.topics.last_is_retained();
        if retain {
            // New subscribers must not be shown a client that has gone as connected.
            backend.topics().remove_retained(&will.topic, now);
        }
        lacks_room.then_some(PublishMode { retain, fan_out: FanOutPolicy::OnlyStored, ..mode })
    }
}

fn text_header((name, value): &(String, HeaderValue)) -> Option<(&str, Value<'_>)> {
    if let HeaderValue::Text(text) = value { Some((name, Value::Text(text))) } else { None }
}
