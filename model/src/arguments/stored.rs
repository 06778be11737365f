//! A queue's arguments as the log and checkpoints have them.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{DeadLetterExchange, QueueArguments};
use crate::{Mode, Overflow, Retention};

/// Format 1 ends with the flag `single_active_consumer`, whose two values read as the first two variants. Add variants
/// only at the end.
#[derive(Serialize, Deserialize)]
enum LastArguments {
    None,
    SingleActiveConsumer,
    All { single_active_consumer: bool, ack_timeout: Option<Duration>, storage_hints: Vec<(String, String)> },
}

macro_rules! stored {
    ($($field:ident: $type:ty,)*) => {
        #[derive(Serialize, Deserialize)]
        pub(super) struct StoredArguments {
            $($field: $type,)*
            last: LastArguments,
        }

        impl From<QueueArguments> for StoredArguments {
            fn from(arguments: QueueArguments) -> Self {
                let QueueArguments { $($field,)* single_active_consumer, ack_timeout, storage_hints } = arguments;
                let last = match (ack_timeout.is_none() && storage_hints.is_empty(), single_active_consumer) {
                    (true, false) => LastArguments::None,
                    (true, true) => LastArguments::SingleActiveConsumer,
                    (false, _) => LastArguments::All { single_active_consumer, ack_timeout, storage_hints },
                };
                Self { $($field,)* last }
            }
        }

        impl From<StoredArguments> for QueueArguments {
            fn from(StoredArguments { $($field,)* last }: StoredArguments) -> Self {
                let first = Self { $($field,)* ..Self::default() };
                match last {
                    LastArguments::None => first,
                    LastArguments::SingleActiveConsumer => Self { single_active_consumer: true, ..first },
                    LastArguments::All { single_active_consumer, ack_timeout, storage_hints } => {
                        Self { single_active_consumer, ack_timeout, storage_hints, ..first }
                    }
                }
            }
        }
    };
}

stored! {
    transient: bool,
    exclusive: bool,
    auto_delete: bool,
    mode: Option<Mode>,
    quorum: bool,
    limits: Retention,
    overflow: Option<Overflow>,
    dead_letters_refused: bool,
    message_ttl: Option<Duration>,
    expires: Option<Duration>,
    dead_letter_exchange: DeadLetterExchange,
    dead_letter_routing_key: Option<String>,
    delivery_limit: Option<u32>,
    max_priority: Option<u8>,
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Value;

    #[test]
    fn a_dead_letter_exchange_that_was_stored_as_an_option_reads_as_at_most_once() {
        let read = |stored: Option<&str>| postcard::from_bytes(&postcard::to_stdvec(&stored).unwrap());
        assert_eq!(read(None), Ok(DeadLetterExchange::None));
        assert_eq!(read(Some("dlx")), Ok(DeadLetterExchange::AtMostOnce("dlx".into())));
    }

    #[test]
    fn arguments_of_format_1_read_as_they_were_and_newer_ones_whole() {
        let format_1 = [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 9, 1];
        let expected = QueueArguments { max_priority: Some(9), single_active_consumer: true, ..<_>::default() };
        assert_eq!(postcard::from_bytes(&format_1), Ok(expected));
        let table = [("x-consumer-timeout", Value::Integer(5000)), ("x-queue-mode", Value::Text("lazy"))];
        let newer = QueueArguments::parse(table).unwrap();
        assert_eq!((newer.ack_timeout, newer.storage_hints.len()), (Some(Duration::from_secs(5)), 1));
        assert_eq!(postcard::from_bytes(&postcard::to_stdvec(&newer).unwrap()), Ok(newer));
    }
}
