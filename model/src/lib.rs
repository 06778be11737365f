//! The values that Weir's core, gateway and protocols exchange: messages, addresses, options, deliveries and refusals.
//!
//! Nothing here holds a queue or does I/O, so a protocol can use all of it without depending on the engine.

mod address;
mod arguments;
mod bridge;
mod command;
mod deaths;
mod delivery;
mod event;
mod filter;
mod ids;
mod limits;
mod memory;
mod message;
mod notes;
mod option_names;
mod pattern;
mod policy;
mod protocol;
mod publish_options;
mod publish_receipt;
mod refusal;
mod regex;
mod static_text;
mod stream_filter;
mod subscription;
mod time;
mod value;
mod view;

pub use address::{
    CommandVerb, PublishAction, PublishTarget, QUEUE_PREFIX, QueueName, QueueSource, is_command_address,
    is_queue_address,
};
pub use arguments::{DeadLetterExchange, DeleteConditions, QueueArguments, QueueType};
pub use bridge::{BridgeAddress, BridgeProtocol, BridgeRoute, BridgeSettings, BridgeTls};
pub use command::{CancelCommand, CancelTarget, CommandAction, GroupCommand, QueueCommand};
pub use deaths::{DeathDetail, DeathRecord, XDeathReason, is_cycle, record_death};
pub use delivery::{AckToken, Delivery, DeliveryOrigin, DeliveryReceipt, ORIGINAL_PREFIX, Outcome};
pub use event::EventKind;
pub use filter::{Filter, filter_covers, filters_overlap};
pub use ids::{CancelId, DedupId, FairnessKey, GroupNumber, MessageTags, Offset, OrderingId};
pub use limits::Limits;
pub use memory::{MemoryLevel, MemoryUse};
pub use message::{Content, Message, MessageBuffer, PropertyFormat};
pub use notes::{DeadLetterOrigin, DeadLetterReason, ExchangeRoute, MessageMetadata, TOPIC_EXCHANGE};
pub use option_names::option_name;
pub use pattern::{NamePattern, Placeholders, TopicPattern, matches_any};
pub use policy::{Mode, Overflow, Retention};
pub use protocol::Protocol;
pub use publish_options::{OptionSpelling, PublishOptions, delay_end};
pub use publish_receipt::{CancelOutcome, PublishReceipt};
pub use refusal::{QuotedText, Refusal};
pub use regex::Regex;
pub use static_text::{StaticText, intern};
pub use stream_filter::StreamFilter;
pub use subscription::{
    AckSupport, ConsumerOptions, DEFAULT_GROUP, DeliveryCredit, GroupId, GroupNaming, JoinRequest, LeaveReason,
    SettleMode, SizeCheck, StartPosition,
};
pub use time::{Time, UnixTime};
pub use value::Value;
pub use view::{HeaderValue, MessageView, ReplyAddress, ViewReader, ViewReaders};
