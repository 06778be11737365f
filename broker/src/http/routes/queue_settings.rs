//! A queue's settings: where each comes from, and changing its own.

use axum::Json;
use serde_json::Value;
use weir_api::{Mode, QueueDetail, SettingInEffect, Settings};
use weir_core::{ExpectedDrop, PlainConsumerSettings, QueueAdmin, QueueOverrides, SettingSource, SettingsReport};
use weir_metadata::objects::{Queue, settings};
use weir_model::{DEFAULT_GROUP, Overflow, QueueType};

use super::{ApiError, ApiRequest, QueuePath, Reply, VirtualHostQuery};
use crate::clock;
use crate::http::changes::ConfirmQuery;
use crate::http::convert;
use crate::http::login::actor;
use crate::node::AUDIT;

/// Change a queue's own settings.
///
/// The body is a JSON merge patch, so null removes a key. A key that the configuration file sets for the queue is
/// refused.
#[utoipa::path(patch, path = "/queues/{queue}/settings", tag = "queues", params(QueuePath, VirtualHostQuery, ConfirmQuery),
    request_body = Settings, responses((status = OK, description = "They are in effect.", body = QueueDetail)))]
pub(super) async fn change_settings(
    api: ApiRequest,
    path: QueuePath,
    ConfirmQuery { confirm }: ConfirmQuery,
    Json(Settings(patch)): Json<Settings>,
) -> Reply<QueueDetail> {
    let change = move |api: &ApiRequest| {
        let (queue, host, now) = (path.find(api)?, api.engine.virtual_host(), clock::now());
        let before = queue.settings(now);
        let is_patched = |key: &&str| match key.split_once('.') {
            Some((section, name)) => patch.get(section).is_some_and(|it| it.is_null() || it.get(name).is_some()),
            None => patch.contains_key(*key),
        };
        if let Some(key) = settings::flat(&before.set_by(&SettingSource::File)).into_keys().find(is_patched) {
            return Err(ApiError::conflict(format_args!("the configuration file sets {key} for this queue")));
        }
        let own = settings::patched(&before.set_by(&SettingSource::Api), &patch, queue.report(now).mode, host);
        let own = own.map_err(ApiError::bad_request)?;
        let messages = queue.expected_drop(&api.engine.settings(), Some(own.clone()), now)?;
        if messages > 0 && confirm != Some(true) {
            return Err(ApiError::would_drop(&[ExpectedDrop {
                queue: Some((host.into(), queue.name().clone())),
                messages,
            }]));
        }
        let (lsn, by, patch) = (queue.set_settings(&own, now), actor(&api.principal), Value::from(patch).to_string());
        tracing::info!(target: AUDIT, by, queue = ?queue.name(), patch, dropped = messages, "changed a queue's settings");
        Ok((detail(api, &queue), lsn))
    };
    api.change(move |api| api.serving.editor.exclusively(|_| change(api))).await.map(Json)
}

pub(super) fn detail(api: &ApiRequest, queue: &QueueAdmin) -> QueueDetail {
    let (mut report, groups) = (queue.settings(clock::now()), queue.report(clock::now()).groups);
    let queue = convert::queue(queue, api.engine.virtual_host(), clock::now());
    // A stream drops its oldest and goes by its retention alone, whatever it inherits.
    if queue.r#type == Mode::Stream {
        (report.in_effect.overflow, report.in_effect.message_ttl) = (Overflow::DropOldest, None);
    }
    let has_only_plain = report.arguments.is_some() && groups.iter().all(|it| !it.named && it.id == DEFAULT_GROUP);
    if has_only_plain {
        report.in_effect.delivery_limit = report.for_plain_consumers.delivery_limit;
    }
    let has_mode = |mode: Mode| queue.r#type == mode || groups.iter().any(|group| Mode::from(group.mode) == mode);
    let consumers =
        ConsumerKinds { has_only_plain, has_classic: has_mode(Mode::Classic), has_stream: has_mode(Mode::Stream) };
    let keys = settings::flat(&QueueOverrides::all_of(&report.in_effect)).into_keys();
    let without_effect = keys.filter_map(|key| Some((key.into(), why_without_effect(key, &report, consumers)?.into())));
    QueueDetail {
        without_effect: without_effect.collect(),
        queue,
        settings: Settings(settings::in_effect(&report.in_effect)),
        own_settings: Settings(settings::written(&report.set_by(&SettingSource::Api))),
        configured: settings::flat(&report.set_by(&SettingSource::File)).into_keys().map(String::from).collect(),
        sources: sources(&report),
        arguments: report.arguments.as_ref().map(|arguments| Settings(Queue::arguments_json(arguments))),
        auto_delete: report.arguments.as_ref().is_some_and(|arguments| arguments.auto_delete),
        policies: report.policies().map(str::to_owned).collect(),
    }
}

/// A value comes from the highest source that gives it.
fn sources(report: &SettingsReport) -> Vec<SettingInEffect> {
    let given = Vec::from_iter(report.sources.iter().rev().map(|(source, set)| (source, settings::flat(set))));
    let in_effect = |(key, value): (&str, Value)| {
        let source = given.iter().find(|(_, set)| set.get(key) == Some(&value)).map(|(source, _)| *source);
        let (shown, policy) = match source {
            None if matches!(value, Value::Null) => return None,
            None => (weir_api::SettingSource::Default, None),
            Some(SettingSource::Policy { name, .. }) => (weir_api::SettingSource::Policy, Some(name.clone())),
            Some(SettingSource::Argument) => (weir_api::SettingSource::Argument, None),
            Some(SettingSource::Api) => (weir_api::SettingSource::Api, None),
            Some(SettingSource::File) => (weir_api::SettingSource::File, None),
        };
        let plain_consumers = applies_to_plain(key, report.for_plain_consumers);
        Some(SettingInEffect { key: key.to_owned(), value, source: shown, policy, plain_consumers })
    };
    settings::flat(&QueueOverrides::all_of(&report.in_effect)).into_iter().filter_map(in_effect).collect()
}

/// Who consumes a queue, or is expected to.
#[derive(Clone, Copy)]
struct ConsumerKinds {
    has_only_plain: bool,
    has_classic: bool,
    has_stream: bool,
}

fn why_without_effect(key: &str, report: &SettingsReport, consumers: ConsumerKinds) -> Option<&'static str> {
    const OF_LEASES: [&str; 7] =
        ["visibility_", "max_delivery_", "delivery_", "retry.", "steal_", "consumer_", "per_key."];
    let settings = &report.in_effect;
    Some(match key {
        "message_ttl" | "overflow" if report.queue_type == QueueType::Stream => "a stream goes by its retention alone",
        _ if !consumers.has_classic && OF_LEASES.iter().any(|start| key.starts_with(start)) => {
            "the queue has no classic group"
        }
        "auto_commit_interval" if !consumers.has_stream => "the queue has no stream group",
        "max_delivery_count" if settings.delivery_limit.is_some() => "delivery_limit takes its place",
        "consumer_timeout" | "default_prefetch" if consumers.has_only_plain => "it is not for plain AMQP consumers",
        _ if consumers.has_only_plain && !applies_to_plain(key, report.for_plain_consumers) => {
            "plain AMQP consumers get it only if it is set for the queue"
        }
        "dead_letter_routing_key" | "dead_letter_strategy" | "dead_letter_refused"
            if settings.dead_letter_exchange.is_none() =>
        {
            "the queue has no dead_letter_exchange"
        }
        _ => return None,
    })
}

fn applies_to_plain(key: &str, plain: PlainConsumerSettings) -> bool {
    match key {
        "visibility_timeout" => plain.visibility_timeout.is_some(),
        "max_delivery_count" => plain.max_delivery_count.is_some(),
        "steal_enabled" => plain.steal_enabled.is_some(),
        "steal_interval" => plain.steal_enabled == Some(true),
        "consumer_timeout" | "default_prefetch" => false,
        _ => !key.starts_with("retry.") || plain.retry.is_some(),
    }
}
