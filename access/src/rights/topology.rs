//! Checks for declaring, deleting and binding. Setting up a route needs the rights to consume and publish its messages.

use weir_exchanges::{Binding, BindingDestination};
use weir_model::{ExchangeRoute, QueueArguments, Refusal, is_queue_address};

use super::Rights;
use super::publishing::queue_in;
use crate::Right;
use crate::regex_permissions::{RegexCheck, is_for_direct_replies};
use crate::rule::{GroupScope, Resource};

impl Rights {
    /// Checks a passive declare, which any right on the queue allows.
    pub fn inspect_queue(&self, address: &str) -> Result<(), Refusal> {
        self.inspect(Resource::Queue(queue_in(address), GroupScope::Any))
    }

    pub fn inspect_exchange(&self, name: &str) -> Result<(), Refusal> {
        if name.is_empty() || self.is_topic_exchange(name) { Ok(()) } else { self.inspect(Resource::Exchange(name)) }
    }

    fn inspect(&self, resource: Resource<'_>) -> Result<(), Refusal> {
        let has_any = Right::ALL.into_iter().any(|right| self.has_as(right, resource, RegexCheck::Nothing));
        if has_any { Ok(()) } else { Err(self.denied(format_args!("use {resource}"))) }
    }

    /// RabbitMQ lets a reader purge a queue. It cannot purge a stream, so that counts as deleting it.
    pub fn purge_queue(&self, address: &str, is_stream: bool) -> Result<(), Refusal> {
        let queue = queue_in(address);
        let check = if is_stream { RegexCheck::Configure(queue) } else { RegexCheck::Read(queue) };
        self.require_as(Right::Configure, Resource::Queue(queue, GroupScope::Every), check)
    }

    /// Checks a delete.
    pub fn configure_queue(&self, address: &str) -> Result<(), Refusal> {
        let queue = queue_in(address);
        let check = if is_for_direct_replies(address) { RegexCheck::Nothing } else { RegexCheck::Configure(queue) };
        self.require_as(Right::Configure, Resource::Queue(queue, GroupScope::Every), check)
    }

    /// Checks a declare. `arguments` exclude the flags. A `$queue/` address without arguments changes no existing
    /// queue.
    pub fn declare_queue(&self, address: &str, arguments: &QueueArguments) -> Result<(), Refusal> {
        let queue = queue_in(address);
        if is_queue_address(address) && *arguments == QueueArguments::default() {
            return self.inspect_queue(address).and_then(|()| self.require_existing(queue));
        }
        self.configure_queue(address)?;
        let Some((exchange, routing_key)) = arguments.dead_letter_route() else { return Ok(()) };
        self.read(queue, GroupScope::Every)?;
        self.set_up_route_to(exchange, routing_key)
    }

    /// Checks a declare or a delete of an exchange. `alternate` gets the messages that match no binding.
    pub fn configure_exchange(&self, name: &str, alternate: Option<&str>) -> Result<(), Refusal> {
        if alternate.is_none() && self.is_topic_exchange(name) {
            // Many clients declare it before use, and nobody can change it.
            return Ok(());
        }
        self.require(Right::Configure, Resource::Exchange(name))?;
        let Some(alternate) = alternate else { return Ok(()) };
        self.require(Right::Consume, Resource::Exchange(name))?;
        self.set_up_route_to(alternate, None)
    }

    /// Checks a bind or an unbind.
    pub fn bind(&self, binding: &Binding<'_>) -> Result<(), Refusal> {
        let Binding { exchange, to, routing_key, .. } = *binding;
        if self.is_topic_exchange(exchange) {
            let resource = Resource::Bridged(&filter_of(routing_key));
            self.require_as(Right::Consume, resource, RegexCheck::of(Right::Consume, resource).for_any_key())?;
        } else {
            self.require(Right::Consume, Resource::Exchange(exchange))?;
        }
        self.require_key(Right::Consume, exchange, routing_key)?;
        match to {
            BindingDestination::Queue(address) => {
                let queue = queue_in(address);
                let (resource, check) = (Resource::Queue(queue, GroupScope::Every), RegexCheck::Write(queue));
                self.require_as(Right::Configure, resource, check)?;
                self.require_as(Right::Publish, resource, check)?;
                if is_queue_address(address) { self.require_existing(queue) } else { Ok(()) }
            }
            BindingDestination::Exchange(name) => {
                self.require_as(Right::Configure, Resource::Exchange(name), RegexCheck::Write(name))?;
                self.set_up_route_to(name, None)
            }
        }
    }
}

/// Returns an MQTT filter that matches at least every topic that the binding key matches.
fn filter_of(binding_key: &str) -> String {
    let mut levels = Vec::new();
    for word in binding_key.split('.') {
        levels.push(match word {
            "*" => "+".to_owned(),
            "#" => "#".to_owned(),
            _ => ExchangeRoute::topic_of(word),
        });
        if word == "#" {
            break;
        }
    }
    levels.join("/")
}
