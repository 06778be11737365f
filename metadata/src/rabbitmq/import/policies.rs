//! The policies of a definitions file. Only the highest that matches applies, so each also shields its queues from the
//! limits of lower ones.

use std::collections::HashMap;

use weir_model::QuotedText;

use super::Importer;
use crate::objects::{JsonObject, Object, Policy, is_definition_key};
use crate::rabbitmq::Fields;
use crate::rabbitmq::policies::{policy_json, read_policy};

impl<'a> Importer<'a> {
    pub(super) fn add_policies(&mut self) -> Result<(), String> {
        let mut highest_left_out = HashMap::new();
        for fields in self.section("policies")? {
            let (host, priority) = (self.host_of(fields)?, fields.number("priority").ok().flatten().unwrap_or(0));
            if read_known_keys(fields, host).is_err() {
                highest_left_out.entry(host).and_modify(|most| *most = priority.max(*most)).or_insert(priority);
            }
        }
        self.each("policies", "policy", |importer, fields, host| {
            let policy = read_known_keys(fields, host)?;
            if highest_left_out.get(host).is_some_and(|&most| i64::from(policy.priority) <= most) {
                return Err("it could reach the queues of a higher policy that is left out".into());
            }
            importer.add_policy(policy, fields)
        })
    }

    fn add_policy(&mut self, policy: Policy, fields: Fields<'a>) -> Result<(), String> {
        for key in fields.table("definition")?.keys().filter(|key| !is_definition_key(key)) {
            self.omit(&format!("key {} of the policy", QuotedText::from(key.as_str())), fields, "Weir has no such key");
        }
        if policy.policy.queues.delivery_limit == Some(Some(0)) {
            self.import.hosts_without_redelivery.insert(policy.virtual_host.clone());
        }
        // A policy of Weir's own may say more than its export does.
        if self.snapshot.get::<Policy>(&policy.key()).is_none_or(|own| policy_json(&own) != policy_json(&policy)) {
            self.put(policy.put());
        }
        Ok(())
    }
}

/// A policy is kept even with no key left.
fn read_known_keys(fields: Fields<'_>, host: &str) -> Result<Policy, String> {
    let known: JsonObject = fields.table("definition")?.into_iter().filter(|(key, _)| is_definition_key(key)).collect();
    let mut carried = fields.0.clone();
    carried.insert("definition".into(), known.into());
    read_policy(Fields(&carried), host, fields.required("name")?)
}
