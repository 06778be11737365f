//! What a change to the metadata does, in the API's types.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;
use weir_api::{Change, KeyChange, QueueDrop};
use weir_core::ExpectedDrop;
use weir_metadata::Kind;

use crate::node::action_of;

pub(super) fn queue_drop(ExpectedDrop { queue, messages }: ExpectedDrop) -> QueueDrop {
    let (vhost, queue) = queue.map(|(vhost, name)| (vhost, name.as_str().to_owned())).unzip();
    QueueDrop { vhost, queue, messages }
}

pub(super) fn change(change: &weir_metadata::Change) -> Change {
    let [before, after] = [&change.before, &change.after].map(|text| {
        let mut keys = BTreeMap::new();
        // The description of a binding has all that it consists of.
        let text = text.as_deref().filter(|_| change.key.kind != Kind::Binding);
        add_dotted("", text.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default(), &mut keys);
        keys.retain(|key, _| !matches!(key.as_str(), "" | "name" | "vhost"));
        keys
    });
    let shown = |keys: &BTreeMap<String, Value>, key: &str| match keys.get(key) {
        Some(_) if matches!(key, "password_hash" | "password") => "(hidden)".into(),
        value => value.cloned().unwrap_or_default(),
    };
    let differing =
        BTreeSet::from_iter(before.keys().chain(after.keys()).filter(|&key| before.get(key) != after.get(key)));
    let keys = differing.into_iter().map(|key| KeyChange {
        before: shown(&before, key),
        after: shown(&after, key),
        key: key.clone(),
    });
    let unless_empty = |text: &str| (!text.is_empty()).then(|| text.to_owned());
    Change {
        action: action_of(change),
        kind: change.key.kind.as_str().to_owned(),
        vhost: unless_empty(&change.key.virtual_host),
        name: unless_empty(&change.key.name),
        description: change.key.to_string(),
        keys: keys.collect(),
    }
}

fn add_dotted(path: &str, value: Value, keys: &mut BTreeMap<String, Value>) {
    match value {
        Value::Object(section) if !section.is_empty() => {
            let dot = if path.is_empty() { "" } else { "." };
            section.into_iter().for_each(|(key, value)| add_dotted(&format!("{path}{dot}{key}"), value, keys));
        }
        value => _ = keys.insert(path.to_owned(), value),
    }
}
