//! Limits.

use anyhow::Result;

use super::directives::{Directive, Scope};
use super::listeners::CommonSettings;
use super::output::{Notes, Section};

const MAX_MESSAGE_BYTES: u64 = 256 << 20;
const MIN_MEMORY_BYTES: u64 = 64 << 20;

pub(super) fn translate(
    global: &mut Scope,
    common: &CommonSettings,
    config: &mut Section,
    notes: &mut Notes,
) -> Result<()> {
    let connections = global.limit("global_max_connections")?.into_iter().chain(common.max_connections);
    config.set_some("limits.max_connections", connections.min());
    let sizes = global.take_all(&["message_size_limit", "max_packet_size"]);
    let sizes = sizes.iter().map(|it| Ok(it.limit()?.unwrap_or(MAX_MESSAGE_BYTES))).collect::<Result<Vec<_>>>()?;
    config.set_some("limits.max_message_size", sizes.into_iter().min().map(|size| size.min(MAX_MESSAGE_BYTES)));
    if let Some(directive) = global.take("memory_limit")
        && let Some(bytes) = directive.limit()?
    {
        config.set("limits.max_memory", bytes.max(MIN_MEMORY_BYTES));
        if bytes < MIN_MEMORY_BYTES {
            notes.about(&directive, "raised to 64 MiB, which is the least that Weir takes");
        }
    }

    let window = global.take("max_inflight_messages").map(|it| it.limit()).transpose()?;
    config.set_some("mqtt.max_inflight", window.map(|limit| limit.unwrap_or(u64::MAX).min(u16::MAX.into())));
    config.set_some(
        "mqtt.max_keep_alive",
        global.limit("max_keepalive")?.map(|secs| format!("{}s", secs.min(u16::MAX.into()))),
    );
    config.set_some("mqtt.max_sessions", global.limit("global_max_clients")?);
    let expiry = global.take("persistent_client_expiration").as_ref().map(session_expiry).transpose()?;
    config.set_some("mqtt.max_session_expiry", expiry.flatten());
    for (key, own) in [("max_queued_messages", "max_messages"), ("max_queued_bytes", "max_bytes")] {
        if let Some(directive) = global.take(key)
            && let Some(limit) = directive.limit()?
        {
            config.set(&format!("mqtt.session_backlog.{own}"), limit);
            notes.about(&directive, "at this limit a session or a bridge loses its oldest messages, and not the newest; without it they keep all that the disk has room for");
        }
    }
    Ok(())
}

/// None for a period of 0, which is for ever.
fn session_expiry(directive: &Directive) -> Result<Option<String>> {
    let units = [('s', 1), ('h', 3600), ('d', 86_400), ('w', 7 * 86_400), ('m', 30 * 86_400), ('y', 365 * 86_400)];
    let in_seconds = |(unit, secs): (char, u64)| {
        directive.word().strip_suffix(unit)?.parse::<u32>().ok().map(|count| u64::from(count) * secs)
    };
    let secs = units
        .into_iter()
        .find_map(in_seconds)
        .ok_or_else(|| directive.expected("a number and one of h, d, w, m and y"))?;
    Ok((secs > 0).then(|| if secs % 3600 == 0 { format!("{}h", secs / 3600) } else { format!("{secs}s") }))
}
