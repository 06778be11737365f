//! The entries of `regex_permissions` and `topic_permissions`.

use serde::Deserialize;
use serde_json::Value;
use weir_access::{RegexPermissions, TopicPermissions};

use super::{Checked, host_or_default, unless_default_host, without_nulls};
use crate::scalars::{self, RegexText};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RegexSection {
    #[serde(default, deserialize_with = "scalars::name")]
    vhost: Option<String>,
    configure: RegexText,
    write: RegexText,
    read: RegexText,
}

impl Checked for RegexPermissions {
    type Section = RegexSection;

    fn check(RegexSection { vhost, configure, write, read }: RegexSection) -> Result<Self, String> {
        Ok(Self { virtual_host: host_or_default(vhost), configure: configure.0, write: write.0, read: read.0 })
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TopicSection {
    #[serde(default, deserialize_with = "scalars::name")]
    vhost: Option<String>,
    #[serde(deserialize_with = "scalars::name")]
    exchange: String,
    write: RegexText,
    read: RegexText,
}

impl Checked for TopicPermissions {
    type Section = TopicSection;

    fn check(TopicSection { vhost, exchange, write, read }: TopicSection) -> Result<Self, String> {
        Ok(Self { virtual_host: host_or_default(vhost), exchange, write: write.0, read: read.0 })
    }
}

pub(super) fn regex_json(RegexPermissions { virtual_host, configure, write, read }: &RegexPermissions) -> Value {
    let texts = [("configure", configure), ("write", write), ("read", read)].map(|(key, it)| (key, it.as_str().into()));
    without_nulls(texts.into_iter().chain([("vhost", unless_default_host(virtual_host))])).into()
}

pub(super) fn topic_json(TopicPermissions { virtual_host, exchange, write, read }: &TopicPermissions) -> Value {
    let texts = [("exchange", exchange.as_str()), ("write", write.as_str()), ("read", read.as_str())];
    without_nulls(
        texts.map(|(key, it)| (key, it.into())).into_iter().chain([("vhost", unless_default_host(virtual_host))]),
    )
    .into()
}
