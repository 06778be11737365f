//! Ordinary topics: each publish goes to the subscribers of that moment, and may be retained for later ones.
//!
//! A message's key is its topic. Like the queue core, this crate knows no protocol and reads no clock.
//!
//! A publisher waits only when all of its subscribers are behind. A subscriber that it does not wait for keeps its
//! messages while there is room. Then it loses the oldest at QoS 0, and the others [overflow](SubscriberOverflow) it.
//! A [persistent](Topics::persistent_subscriber) subscriber gets QoS 1 and 2 through a queue instead.

mod buffer;
mod delivery;
mod dropped;
mod lag;
mod publisher;
mod retained;
mod room;
mod route;
mod run;
mod share;
mod small_map;
mod subscriber;
mod subscription;
mod topics;
mod tree;
mod watch;

pub use buffer::{STALL_TIMEOUT, SubscriberOverflow};
pub use delivery::{DeliveryAttributes, OwnedTopicDelivery, TopicDelivery};
pub use dropped::DropReason;
pub use lag::SubscriberLag;
pub use publisher::{FanOutPolicy, PublishMode, TopicPublish, TopicPublisher, check_topic};
pub use retained::{DEFAULT_RETAINED_BYTES, RetainedCursor};
pub use room::{BACKLOG_BYTES, forwarding_window};
pub use route::ReceiveCheck;
pub use run::{MessageRun, weight};
pub use subscriber::{LagGauge, SubscribeError, TopicSubscriber};
pub use subscription::{Qos, SubscriptionTerms, split_share};
pub use topics::{TopicStats, Topics};
pub use watch::{SeenMessage, WatchReport};
