//! Policies.

use serde_json::{Value, json};
use weir_core::DeadLetterStrategy;
use weir_model::{DeadLetterExchange, QueueArguments, Retention};

use super::Fields;
use crate::objects::{Checked, JsonObject, Policy, Queue};

pub fn read_policy(fields: Fields<'_>, virtual_host: &str, name: &str) -> Result<Policy, String> {
    fields.get("definition").ok_or("definition is missing")?;
    let mut policy = json!({
        "name": name,
        "vhost": virtual_host,
        "regex": fields.required("pattern")?,
        "priority": fields.number("priority")?.unwrap_or(0),
        "definition": fields.table("definition")?,
    });
    policy["apply_to"] = fields.text("apply-to")?.unwrap_or("all").into();
    Policy::from_json(policy)
}

pub fn policy_json(policy: &Policy) -> Value {
    let (pattern, target) = policy.regex();
    json!({
        "vhost": policy.virtual_host,
        "name": policy.policy.name,
        "pattern": pattern,
        "apply-to": target.to_string(),
        "priority": policy.priority,
        "definition": definition_of(policy),
    })
}

/// For a policy of Weir's own, the settings that RabbitMQ has a key for.
pub fn definition_of(Policy { policy, definition, .. }: &Policy) -> JsonObject {
    if policy.has_regex() {
        return definition.clone();
    }
    let set = policy.queues.clone();
    let exchange = match set.dead_letter_strategy {
        Some(DeadLetterStrategy::AtLeastOnce) => DeadLetterExchange::AtLeastOnce,
        _ => DeadLetterExchange::AtMostOnce,
    };
    let (max_age, max_bytes) = (set.max_age.flatten(), set.max_bytes.flatten());
    let arguments = QueueArguments {
        limits: Retention { max_age, max_bytes, max_messages: set.max_messages.flatten() },
        overflow: set.overflow,
        dead_letters_refused: set.dead_letter_refused == Some(true),
        message_ttl: set.message_ttl.flatten(),
        expires: set.expires.flatten(),
        dead_letter_exchange: set.dead_letter_exchange.flatten().map(exchange).unwrap_or_default(),
        dead_letter_routing_key: set.dead_letter_routing_key.flatten(),
        delivery_limit: set.delivery_limit.flatten(),
        ack_timeout: set.ack_timeout.flatten(),
        ..QueueArguments::default()
    };
    let keys = Queue::arguments_json(&arguments).into_iter().map(|(key, value)| (key["x-".len()..].to_owned(), value));
    let alternate = policy.alternate_exchange.clone().flatten();
    keys.chain(alternate.map(|name| ("alternate-exchange".to_owned(), name.into()))).collect()
}
