//! Where a client sends a message, and whether it may.

use weir_access::Rights;
use weir_core::Lsn;
use weir_model::{Content, ExchangeRoute, PropertyFormat, Refusal, ReplyAddress, Time, Value, is_queue_address};

use crate::connection::{Gateway, GatewaySide};
use crate::pending::PendingAnswer;
use crate::publish_terms::{Address, Publish};
use crate::wire::{Request, WirePublish, encode_item};

impl Address<'_> {
    /// The same destination under the variant that handles it. A message with `more_keys` always needs routing.
    #[inline]
    pub(crate) fn resolve(self, more_keys: &[&str]) -> Self {
        match self {
            Self::Topic(name) if is_queue_address(name) => Self::Queue(name),
            Self::Topic(name) if ReplyAddress::parse(name).is_some() => {
                Self::Exchange(ExchangeRoute { exchange: "", routing_key: name })
            }
            Self::Exchange(ExchangeRoute { exchange: "", routing_key })
                if more_keys.is_empty() && ReplyAddress::parse(routing_key).is_none() =>
            {
                Self::Queue(routing_key)
            }
            other => other,
        }
    }

    /// It must be resolved. A command's `headers` name its group.
    #[inline]
    pub(super) fn check_rights<'h, H: IntoIterator<Item = (&'h str, Value<'h>)>>(
        self,
        rights: &mut Rights,
        more_keys: &[&str],
        headers: impl FnOnce() -> H,
    ) -> Result<(), Refusal> {
        match self {
            _ if rights.principal().is_unrestricted() => Ok(()),
            Self::Queue(address) => rights.publish_to_queue(address, headers()),
            Self::Exchange(route) => rights.publish_to_exchange(route, more_keys),
            Self::Topic(topic) => rights.publish_to_topic(topic),
        }
    }
}

impl Gateway {
    /// Fails if the client is known not to be allowed to publish to `address`. Ask before a large message is read.
    pub fn may_publish(&mut self, address: Address<'_>) -> Result<(), Refusal> {
        match &mut self.side {
            GatewaySide::Local(local) => address.resolve(&[]).check_rights(&mut local.rights, &[], || []),
            GatewaySide::Remote(_) => Ok(()),
        }
    }

    /// Checks an address ahead of its use, as for a link or a will, and creates its queue as a publish would.
    pub fn open_target<'h>(
        &mut self,
        address: Address<'_>,
        headers: impl IntoIterator<Item = (&'h str, Value<'h>)>,
        now: Time,
    ) -> PendingAnswer<()> {
        let local = match &mut self.side {
            GatewaySide::Local(local) => local,
            GatewaySide::Remote(remote) => {
                let (empty, mut encoded) =
                    (Publish::new(address, Content::new(PropertyFormat::Mqtt, &[], &[])), Vec::new());
                encode_item(&WirePublish::new(&empty, headers.into_iter().collect()), &mut encoded);
                return PendingAnswer::awaiting(remote.connection.ask(Request::OpenTarget(encoded.into())), |_| {
                    Some(())
                });
            }
        };
        let address = address.resolve(&[]);
        let opened = address.check_rights(&mut local.rights, &[], || headers).and_then(|()| match address {
            Address::Queue(address) => local.engine.open_target(address, now),
            Address::Exchange(route) => {
                local.services.exchanges().check_target(&local.engine, route.exchange).map(|()| Lsn::default())
            }
            Address::Topic(topic) => weir_topics::check_topic(topic).map(|()| Lsn::default()),
        });
        PendingAnswer::new(opened.map(|lsn| ((), lsn)))
    }
}
