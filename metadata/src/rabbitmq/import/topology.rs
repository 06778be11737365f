//! The queues, exchanges and bindings of a definitions file.

use std::collections::HashMap;

use weir_exchanges::{ExchangeSpec, built_in_exchange, check_new_exchange};
use weir_model::{QueueArguments, QueueName, QuotedText, is_queue_address};

use super::Importer;
use crate::key::{Key, Kind};
use crate::objects::{Exchange, Object, Queue};
use crate::rabbitmq::Fields;
use crate::rabbitmq::topology::{read_binding, read_exchange, read_queue};

impl<'a> Importer<'a> {
    pub(super) fn add_topology(&mut self) -> Result<(), String> {
        let mut exchanges = HashMap::new();
        self.each("queues", "queue", Self::add_queue)?;
        self.each("exchanges", "exchange", |importer, fields, host| {
            exchanges.extend(importer.add_exchange(fields, host)?.map(|it| (it.key(), it.spec)));
            Ok(())
        })?;
        self.each("bindings", "binding", |importer, fields, host| importer.add_binding(fields, host, &exchanges))
    }

    fn add_queue(&mut self, fields: Fields<'a>, host: &'a str) -> Result<(), String> {
        let name = Some(fields.required("name")?).filter(|name| !is_queue_address(name));
        let name = QueueName::new(name.ok_or("a name that starts with $queue/ is an address")?)
            .map_err(|it| it.to_string())?;
        let mut arguments = read_queue(fields)?;
        for name in fields.table("arguments")?.keys().filter(|name| !QueueArguments::knows(name)) {
            let kind = format!("argument {} of the queue", QuotedText::from(name.as_str()));
            self.omit(&kind, fields, "Weir has no such argument");
        }
        let existing = self.snapshot.get::<Queue>(&Key::new(Kind::Queue, host, name.as_str()));
        arguments.set_type(arguments.queue_type());
        let (mode, is_transient) = (arguments.mode, arguments.transient);
        if let Some(existing) = &existing {
            let mut current = existing.arguments.clone().unwrap_or_else(|| arguments.clone());
            (current.mode, current.transient) = (existing.mode, false);
            arguments.check_same_as(&current, &name).map_err(|refusal| format!("it exists, with an {refusal}"))?;
        }
        let settings = existing.map(|queue| queue.settings).unwrap_or_default();
        let queue = Queue { name, virtual_host: host.to_owned(), mode, arguments: Some(arguments), settings };
        if is_transient {
            self.transient.insert(queue.key());
            self.import.transient_queues.push(queue.clone());
        } else {
            self.put(queue.put());
        }
        self.import.queues.push(queue);
        Ok(())
    }

    /// Returns nothing for one that every broker has.
    fn add_exchange(&mut self, fields: Fields<'a>, host: &'a str) -> Result<Option<Exchange>, String> {
        let name = fields.required("name")?;
        if name.is_empty() || built_in_exchange(name).is_some() {
            return Ok(None);
        }
        let exchange = Exchange { name: name.to_owned(), virtual_host: host.to_owned(), spec: read_exchange(fields)? };
        check_new_exchange(name, &exchange.spec).map_err(|refusal| refusal.to_string())?;
        if let Some(existing) = self.snapshot.get::<Exchange>(&exchange.key()) {
            exchange
                .spec
                .check_same_as(&existing.spec, name)
                .map_err(|refusal| format!("it exists, with an {refusal}"))?;
        }
        if exchange.spec.durable {
            self.put(exchange.put());
        } else {
            self.transient.insert(exchange.key());
            self.import.transient_exchanges.push(exchange.clone());
        }
        Ok(Some(exchange))
    }

    fn add_binding(
        &mut self,
        fields: Fields<'a>,
        host: &'a str,
        exchanges: &HashMap<Key, ExchangeSpec>,
    ) -> Result<(), String> {
        let binding = read_binding(fields, host)?;
        let [source, destination] = binding.ends();
        let spec = |key: &Key| {
            let stored = || self.snapshot.get::<Exchange>(key).map(|exchange| exchange.spec);
            built_in_exchange(&key.name).or_else(|| exchanges.get(key).cloned()).or_else(stored)
        };
        let kind = spec(&source).ok_or_else(|| format!("the {source} is missing"))?.kind;
        let is_transient = self.transient.contains(&source) || self.transient.contains(&destination);
        let exists = match destination.kind {
            Kind::Exchange => spec(&destination).is_some(),
            _ => {
                [&self.keys, &self.transient].iter().any(|keys| keys.contains(&destination))
                    || self.snapshot.text(&destination).is_some()
            }
        };
        exists.then_some(()).ok_or_else(|| format!("the {destination} is missing"))?;
        binding.request().check(&kind).map_err(|refusal| refusal.to_string())?;
        if is_transient {
            self.import.transient_bindings.push(binding)
        } else {
            self.put(binding.put())
        }
        Ok(())
    }
}
