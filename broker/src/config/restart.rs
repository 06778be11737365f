//! The keys that a reload cannot apply.

use super::{Config, HttpSection, LimitsSection, MqttSection};

/// Declares a section whose keys only a start reads. Each row has a key, its type, its reader if the type has none of
/// its own, and the field of [`Config`] that it sets. A key without a field is neither applied nor compared.
macro_rules! restart_section {
    ($name:literal: $section:ident { $($key:ident: $type:ty $(= $reader:literal)? $(=> $($field:ident).+)?,)* }) => {
        #[derive(Default, PartialEq, serde::Deserialize)]
        #[serde(default, deny_unknown_fields, expecting = "keys with values")]
        pub(super) struct $section {
            $($(#[serde(deserialize_with = $reader)])? $key: Option<$type>,)*
        }

        impl $section {
            pub(super) fn apply(self, config: &mut Config) {
                $($(self.$key.into_iter().for_each(|value| config.$($field).+ = value.into());)?)*
            }

            /// Each key, and whether its value differs.
            pub(super) fn compare(old: &Config, new: &Config) -> Vec<(&'static str, bool)> {
                vec![$($((concat!($name, ".", stringify!($key)), old.$($field).+ != new.$($field).+),)?)*]
            }
        }
    };
}
pub(super) use restart_section;

impl Config {
    /// The keys that `new` changes, and that only a start reads.
    pub(crate) fn needs_restart_for(&self, new: &Self) -> Vec<&'static str> {
        let mut keys = vec![("data_dir", self.data_dir != new.data_dir)];
        keys.extend(self.listeners.compare(&new.listeners));
        keys.push(("proxy_protocol", self.proxy_protocol != new.proxy_protocol));
        keys.extend(HttpSection::compare(self, new));
        keys.push(("log.format", self.log.format != new.log.format));
        keys.extend(LimitsSection::compare(self, new));
        keys.extend(MqttSection::compare(self, new));
        keys.push(("cluster", self.cluster != new.cluster));
        keys.into_iter().filter_map(|(key, has_changed)| has_changed.then_some(key)).collect()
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
            ("proxy_protocol", "{ from: [10.0.0.0/8] }"),
            ("http.allowed_hosts", "[a]"),
            ("log.format", "json"),
            ("limits.max_message_size", "1"),
            ("limits.max_header_size", "1KiB"),
            ("limits.max_topic_size", "1"),
            ("limits.max_nesting", "1"),
            ("limits.max_channels", "1"),
            ("limits.max_links", "1"),
            ("limits.max_consumers", "1"),
            ("limits.max_subscriptions", "1"),
            ("limits.max_queues", "1"),
            ("limits.max_groups", "1"),
            ("limits.max_exchanges", "1"),
            ("limits.max_bindings", "1"),
            ("limits.handshake_timeout", "1s"),
            ("limits.max_connections", "1"),
            ("limits.max_memory", "1GiB"),
            ("limits.disk_reserve", "1"),
            ("mqtt.max_sessions", "1"),
            ("mqtt.max_session_expiry", "1s"),
            ("mqtt.max_keep_alive", "1s"),
            ("mqtt.max_retained_bytes", "1"),
            ("mqtt.receive_maximum", "1"),
            ("mqtt.max_inflight", "1"),
            ("mqtt.allowed_origins", "['http://[::1]', 'http://a:1', 'file://', '*']"),
            ("cluster", "{ node_id: 1, secret: 0123456789abcdef0123456789abcdef, peers: { 1: a:1 } }"),
        ];
        for (key, value) in changes {
            assert_eq!(keys_named(&format!("{}: {value}", key.replace('.', ":\n  "))), [key]);
        }
        for key in ["mqtts", "amqps", "https", "mqtt_wss"] {
            let text = format!("{{ listeners: {{ {key}: a:1 }}, tls: {{ certificate: a, key: b }} }}");
            assert_eq!(keys_named(&text), [format!("listeners.{key}")]);
        }
    }

    #[test]
    fn no_other_key_is() {
        let reloadable = "{ log: { level: warn }, metrics: { max_queues: 1 }, virtual_hosts: [a],
            queues: [{ name: a, type: stream, topics: [b] }],
            mqtt: { session_backlog: { max_age: 1s } }, queue_manager: { auto_create_queues: false },
            allow_anonymous: true, users: [{ name: a }] }";
        assert_eq!(keys_named(reloadable), [""; 0]);
    }
}
