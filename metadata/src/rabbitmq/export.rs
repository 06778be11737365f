//! A snapshot as a definitions file. It has what RabbitMQ can express, and so less than [`Snapshot::export`].

use serde_json::{Value, json};
use weir_model::QueueType;

use super::policies::policy_json;
use super::topology::{binding_json, exchange_json, queue_json};
use super::users::{permissions_json, topic_permissions_json, user_json};
use super::virtual_hosts::virtual_host_json;
use crate::key::Kind;
use crate::objects::{Binding, Exchange, Object, Queue, User};
use crate::snapshot::Snapshot;

/// With `only_host`, the objects of that one, which then do not name it.
pub fn export(snapshot: &Snapshot, only_host: Option<&str>) -> Value {
    let list = |kind, write: fn(&str) -> Option<Value>| {
        let entries =
            snapshot.reachable(kind).filter(|(key, _)| only_host.is_none_or(|host| *key.virtual_host == *host));
        let mut objects = Vec::from_iter(entries.filter_map(|(_, text)| write(text)));
        if only_host.is_some() {
            objects.iter_mut().filter_map(Value::as_object_mut).for_each(|object| _ = object.remove("vhost"));
        }
        objects
    };
    let mut file = json!({
        "parameters": [],
        "policies": list(Kind::Policy, |text| Object::read(text).map(|policy| policy_json(&policy))),
        "queues": list(Kind::Queue, |text| Queue::read(text).map(queue)),
        "exchanges": list(Kind::Exchange, |text| {
            Exchange::read(text).map(|it| exchange_json(&it.virtual_host, &it.name, &it.spec))
        }),
        "bindings": list(Kind::Binding, |text| {
            Binding::read(text).map(|it| binding_json(&it.virtual_host, &it.request()))
        }),
    });
    if let Some(host) = only_host {
        file["metadata"] = virtual_host_json(host, snapshot)["metadata"].take();
        return file;
    }
    let users = Vec::from_iter(snapshot.all::<User>(Kind::User));
    file["users"] = users.iter().map(|user| user_json(user, snapshot)).collect();
    file["permissions"] = users.iter().flat_map(permissions_json).map(|(_, json)| json).collect();
    file["topic_permissions"] = users.iter().flat_map(topic_permissions_json).map(|(_, json)| json).collect();
    file["vhosts"] = snapshot.virtual_hosts().map(|name| virtual_host_json(name, snapshot)).collect();
    file["global_parameters"] = json!([]);
    file
}

fn queue(Queue { name, virtual_host, mode, arguments, .. }: Queue) -> Value {
    let queue_type = QueueType::of(mode.unwrap_or_default(), arguments.as_ref());
    let mut arguments = arguments.unwrap_or_default();
    arguments.set_type(queue_type);
    queue_json(&virtual_host, name.as_str(), &arguments)
}
