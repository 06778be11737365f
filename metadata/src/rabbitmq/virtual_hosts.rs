//! Virtual hosts.

use serde_json::{Value, json};
use weir_model::QuotedText;

use super::Fields;
use crate::key::{Command, DEFAULT_HOST};
use crate::objects::{Checked, HostSettings, Object, VirtualHost};
use crate::snapshot::Snapshot;

/// The commands that add a virtual host, or change the settings that are given. An export has those under `metadata`.
pub fn read_virtual_host(fields: Fields<'_>, name: &str, snapshot: &Snapshot) -> Result<Vec<Command>, String> {
    let host = VirtualHost::from_json(name.into())?;
    let mut given = fields.table("metadata")?;
    given.extend(fields.0.clone().into_iter().filter(|(_, value)| !value.is_null()));
    let (fields, mut settings) = (Fields(&given), snapshot.host_settings(name));
    if fields.flag("tracing")? {
        return Err("Weir has no tracing".into());
    }
    settings.description = fields.text("description")?.map_or(settings.description, str::to_owned);
    settings.tags = fields.tags()?.unwrap_or(settings.tags);
    if let Some(text) = fields.text("default_queue_type")?.filter(|text| !matches!(*text, "" | "undefined")) {
        let unknown = |_| format!("default_queue_type {} is not classic, quorum or stream", QuotedText::from(text));
        settings.default_queue_type = text.parse().map_err(unknown)?;
    }
    if fields.get("protected_from_deletion").is_some() {
        settings.protected_from_deletion = fields.flag("protected_from_deletion")?;
    }
    Ok((name != DEFAULT_HOST).then(|| host.put()).into_iter().chain([settings.put_or_remove()]).collect())
}

pub fn virtual_host_json(name: &str, snapshot: &Snapshot) -> Value {
    let HostSettings { description, tags, default_queue_type, protected_from_deletion, .. } =
        snapshot.host_settings(name);
    let metadata = json!({
        "description": description,
        "tags": tags,
        "default_queue_type": default_queue_type.to_string(),
        "protected_from_deletion": protected_from_deletion,
    });
    let mut host = metadata.clone();
    (host["name"], host["metadata"]) = (name.into(), metadata);
    host
}
