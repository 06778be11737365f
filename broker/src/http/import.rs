//! Applies RabbitMQ's definitions, for `weir import` and for the management API.

use std::collections::HashSet;

use weir_api::{ImportRequest, ImportResult, ImportedQueue, Omission};
use weir_core::{Engine, Lsn};
use weir_metadata::objects::{Object, Queue};
use weir_metadata::rabbitmq::Import;
use weir_metadata::{Key, Kind};
use weir_model::{Mode, QueueArguments, QueueSource, Refusal};

use super::context::ApiRequest;
use super::differences::{change, queue_drop};
use super::error::{ApiError, Result};
use super::login::actor;
use crate::clock;
use crate::node::ChangeRequest;

/// This blocks.
pub(super) fn read(api: &ApiRequest, request: &ImportRequest) -> Result<Import> {
    let import = Import::read(&request.definitions, request.vhost.as_deref(), &api.node.metadata.latest());
    import.map_err(ApiError::bad_request)
}

/// All that is durable changes in one commit. This blocks.
pub(super) fn apply(api: &ApiRequest, mut import: Import, request: &ImportRequest) -> Result<(ImportResult, Lsn)> {
    import.commands.retain(|command| request.without_users != Some(true) || command.key.kind != Kind::User);
    let how = ChangeRequest {
        by: actor(&api.principal),
        dry_run: request.dry_run == Some(true),
        may_drop_messages: request.confirm == Some(true),
        may_remove_last_administrator: request.force == Some(true),
        is_from_file: false,
    };
    let commands = std::mem::take(&mut import.commands);
    let outcome = api.serving.editor.change(&how, |before| Ok::<_, ApiError>(before.plan(commands)?))?;
    let refused = if how.dry_run { Vec::new() } else { declare_transient(api, &import) };
    import.queues.retain(|queue| refused.iter().all(|(key, _)| *key != queue.key()));

    let omissions = import.omissions.into_iter().map(|it| Omission { object: it.object, reason: it.reason });
    let refused =
        refused.iter().map(|(key, refusal)| Omission { object: key.to_string(), reason: refusal.to_string() });
    let result = ImportResult {
        changes: outcome.changes.iter().map(change).collect(),
        drops: outcome.drops.into_iter().map(queue_drop).collect(),
        left_out: omissions.chain(refused).collect(),
        queues: import.queues.into_iter().map(|queue| imported(queue, &import.hosts_without_redelivery)).collect(),
    };
    Ok((result, outcome.lsn))
}

/// Returns the objects that were refused.
fn declare_transient(api: &ApiRequest, import: &Import) -> Vec<(Key, Refusal)> {
    let (exchanges, now, mut refused) = (api.serving.backend.exchanges(), clock::now(), Vec::new());
    let mut declare = |key: Key, act: &dyn Fn(&Engine) -> Result<(), Refusal>| {
        let result = api.engine.in_virtual_host(&key.virtual_host).map(|host| act(&host));
        refused.extend(result.and_then(Result::err).map(|refusal| (key, refusal)));
    };
    for queue @ Queue { name, arguments, .. } in &import.transient_queues {
        declare(queue.key(), &|host| {
            host.declare(&QueueSource::parse(name.as_str())?, arguments.as_ref(), now).map(drop)
        });
    }
    for exchange in &import.transient_exchanges {
        declare(exchange.key(), &|host| exchanges.declare(host, &exchange.name, exchange.spec.clone(), now).map(drop));
    }
    for binding in &import.transient_bindings {
        declare(binding.key(), &|host| exchanges.bind(host, binding.request(), now).map(drop));
    }
    refused
}

fn imported(queue: Queue, hosts_without_redelivery: &HashSet<String>) -> ImportedQueue {
    let QueueArguments { auto_delete, quorum, delivery_limit, .. } = queue.arguments.unwrap_or_default();
    let may_not_redeliver = delivery_limit == Some(0) || hosts_without_redelivery.contains(&queue.virtual_host);
    ImportedQueue {
        name: queue.name.as_str().to_owned(),
        vhost: queue.virtual_host,
        is_stream: queue.mode == Some(Mode::Stream),
        auto_delete,
        is_quorum: quorum,
        may_not_redeliver: quorum && may_not_redeliver,
    }
}
