//! Makes the copies that one publish leaves in several queues share their payload.

use weir_model::Message;

/// The copies of the last publish so far.
#[derive(Default)]
pub(super) enum PublishCopies {
    #[default]
    None,
    /// The index of its batch, in which it is the last message. Most publishes have no other, and are never shared.
    One(usize),
    /// The latest copy as it was given, and as it is stored.
    Several { given: Message, shared: Message },
}

impl PublishCopies {
    /// Returns the form in which to store a further copy. `first` must be given if there has been just one.
    pub(super) fn share(&mut self, message: Message, first: Option<&mut Message>) -> Message {
        if let Some(first) = first {
            let given = first.clone();
            *first = given.clone().into_shared();
            *self = Self::Several { given, shared: first.clone() };
        }
        match self {
            Self::Several { given, shared } if message.has_payload_of(given) => {
                (*shared, *given) = (shared.sharing_as(&message), message);
                shared.clone()
            }
            _ => message,
        }
    }
}
