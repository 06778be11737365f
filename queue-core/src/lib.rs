//! Weir's queues, consumer groups and storage. It knows no protocol, holds no socket and reads no clock.

mod address;
mod delivery;
mod filter;
mod message;
mod position;
mod refusal;
mod settings;
mod subscription;
mod time;
mod value;

pub use address::{QUEUE_PREFIX, QueueName, Source, is_queue_address};
pub use delivery::{Delivery, ORIGINAL_PREFIX, Outcome, Ticket};
pub use filter::Filter;
pub use message::{Content, Format, Message};
pub use position::{Lsn, Offset};
pub use refusal::{Quoted, Refusal};
pub use settings::{QueueOverrides, QueueSettings, Settings, StorageSettings};
pub use subscription::{ConsumerOptions, Feedback, Fits, Naming, Subscription};
pub use time::Time;
pub use value::Value;
