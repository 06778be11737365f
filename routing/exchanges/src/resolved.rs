//! A binding whose destination has been looked up.

use std::cmp::Ordering;

use weir_core::QueueRef;
use weir_model::Refusal;

use crate::Binding;
use crate::headers::Headers;
use crate::spec::check_length;

const MAX_ARGUMENT_BYTES: usize = 4096;

/// A binding. Two that are equal are the same one.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ResolvedBinding {
    pub from: Box<str>,
    pub to: BindingTarget,
    pub routing_key: Box<str>,
    /// Sorted and encoded, so that they compare.
    pub arguments: Box<[u8]>,
}

#[derive(Clone, PartialEq, Eq)]
pub(crate) enum BindingTarget {
    Queue(QueueRef),
    Exchange(Box<str>),
}

impl ResolvedBinding {
    pub(crate) fn new(to: BindingTarget, mut binding: Binding<'_>) -> Result<Self, Refusal> {
        check_length("routing key", binding.routing_key)?;
        binding.arguments.sort_by(|a, b| a.0.cmp(&b.0));
        let arguments = postcard::to_stdvec(&binding.arguments).expect("fields are plain data");
        if arguments.len() > MAX_ARGUMENT_BYTES {
            return Err(Refusal::TooMany { what: "bytes in a binding's arguments", limit: MAX_ARGUMENT_BYTES });
        }
        Ok(Self {
            from: binding.exchange.into(),
            to,
            routing_key: binding.routing_key.into(),
            arguments: arguments.into(),
        })
    }

    pub(crate) fn arguments(&self) -> Headers {
        postcard::from_bytes(&self.arguments).expect("encoded when the binding was made")
    }
}

impl BindingTarget {
    fn rank(&self) -> (Option<u64>, &str) {
        match self {
            Self::Queue(queue) => (Some(queue.id()), ""),
            Self::Exchange(name) => (None, name),
        }
    }
}

impl Ord for BindingTarget {
    fn cmp(&self, other: &Self) -> Ordering {
        self.rank().cmp(&other.rank())
    }
}

impl PartialOrd for BindingTarget {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}
