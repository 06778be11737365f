//! Which keys a running broker cannot take on.

use weir_core::{Filter, QueueName};

use super::Config;

impl Config {
    /// The keys that `new` changes, and that only a start reads.
    pub(crate) fn needs_restart_for(&self, new: &Self) -> Vec<&'static str> {
        macro_rules! changed {
            ($($key:literal: $($field:ident).+,)*) => { [$(($key, self.$($field).+ != new.$($field).+),)*] };
        }
        let keys = changed! {
            "data_dir": data_dir,
            "listeners.mqtt": listeners.mqtt,
            "listeners.amqp": listeners.amqp,
            "listeners.http": listeners.http,
            "listeners.mqtt_ws": listeners.mqtt_ws,
            "http.allowed_hosts": allowed_hosts,
            "log.format": log.format,
            "limits.max_message_size": settings.max_message_bytes,
            "limits.disk_reserve": settings.storage.reserve_bytes,
            "mqtt.max_sessions": mqtt.max_sessions,
            "mqtt.max_session_expiry": mqtt.max_session_expiry,
            "mqtt.max_keep_alive": mqtt.max_keep_alive_secs,
            "mqtt.max_retained_bytes": mqtt.max_retained_bytes,
            "mqtt.receive_maximum": mqtt.receive_maximum,
            "virtual_hosts": settings.virtual_hosts,
        };
        let topics = ("queues[].topics", !self.stored_topics().eq(new.stored_topics()));
        keys.into_iter().chain([topics]).filter_map(|(key, has_changed)| has_changed.then_some(key)).collect()
    }

    fn stored_topics(&self) -> impl Iterator<Item = (&QueueName, &Filter)> {
        self.settings.queues.iter().flat_map(|(name, own)| own.topics.iter().map(move |filter| (name, filter)))
    }
}

#[cfg(test)]
mod tests {
    use crate::config::tests::parse;

    fn keys_named(text: &str) -> Vec<&'static str> {
        parse("").unwrap().needs_restart_for(&parse(text).unwrap())
    }

    #[test]
    fn each_key_that_only_a_start_reads_is_named() {
        let changes = [
            ("data_dir", "elsewhere"),
            ("listeners.mqtt", "a:1"),
            ("listeners.amqp", "a:1"),
            ("listeners.http", "a:1"),
            ("listeners.mqtt_ws", "a:1"),
            ("http.allowed_hosts", "[a]"),
            ("log.format", "json"),
            ("limits.max_message_size", "1"),
            ("limits.disk_reserve", "1"),
            ("mqtt.max_sessions", "1"),
            ("mqtt.max_session_expiry", "1s"),
            ("mqtt.max_keep_alive", "1s"),
            ("mqtt.max_retained_bytes", "1"),
            ("mqtt.receive_maximum", "1"),
            ("virtual_hosts", "[a]"),
        ];
        for (key, value) in changes {
            assert_eq!(keys_named(&format!("{}: {value}", key.replace('.', ":\n  "))), [key]);
        }
        assert_eq!(keys_named("queues: [{ name: a, topics: [b] }]"), ["queues[].topics"]);
    }

    #[test]
    fn no_other_key_is() {
        let reloadable = "{ log: { level: warn }, metrics: { max_queues: 1 }, queues: [{ name: a, type: stream }],
            mqtt: { session_backlog: { max_age: 1s } }, queue_manager: { auto_create_queues: false },
            allow_anonymous: true, users: [{ name: a }] }";
        assert_eq!(keys_named(reloadable), [""; 0]);
    }
}
