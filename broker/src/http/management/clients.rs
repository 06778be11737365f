//! Connections, and the channels and consumers of those that speak AMQP.

use std::sync::Arc;
use std::time::Duration;

use axum::response::Response;
use serde_json::{Value, json};
use tokio::time::{Instant, timeout_at};
use weir_access::AdminLevel;
use weir_api::Protocol;
use weir_gateway::{ChannelReport, ConnectionReport, ConsumerReport};
use weir_metadata::objects::JsonObject;

use super::nodes;
use super::request::{Call, no_content, not_found};
use crate::http::error::Result;
use crate::http::login::check_level;
use crate::net::ConnectionInfo;

/// A connection that has not reported by then is shown without its channels.
const REPORT_TIME: Duration = Duration::from_secs(2);

pub(super) struct Client {
    info: Arc<ConnectionInfo>,
    name: String,
    pub report: ConnectionReport,
}

fn name_of(info: &ConnectionInfo) -> String {
    format!("{} -> weir #{}", info.peer, info.id)
}

/// The open connections that the call is about. A user without an admin level sees only the user's own.
fn visible(call: &Call, is_wanted: impl Fn(&ConnectionInfo) -> bool) -> Vec<Arc<ConnectionInfo>> {
    let (principal, mut entries) = (&call.api.principal, call.api.serving.connections.entries());
    let sees_all = principal.admin() > AdminLevel::None;
    entries.retain(|entry| {
        let (host, user) = (entry.identity().virtual_host, entry.identity().user);
        !host.is_empty() && call.covers(host) && (sees_all || user == principal.user()) && is_wanted(entry)
    });
    entries
}

pub(super) async fn gather(call: &Call, is_wanted: impl Fn(&ConnectionInfo) -> bool) -> Vec<Client> {
    let ask = |info: Arc<ConnectionInfo>| ((info.protocol != Protocol::Mqtt).then(|| info.ask_for_report()), info);
    let (asked, deadline) =
        (Vec::from_iter(visible(call, is_wanted).into_iter().map(ask)), Instant::now() + REPORT_TIME);
    let mut clients = Vec::with_capacity(asked.len());
    for (answer, info) in asked {
        let report = match answer {
            Some(answer) => timeout_at(deadline, answer).await.ok().and_then(Result::ok).unwrap_or_default(),
            None => ConnectionReport::default(),
        };
        clients.push(Client { name: name_of(&info), info, report });
    }
    clients
}

impl Client {
    fn channel_name(&self, channel: &ChannelReport) -> String {
        format!("{} ({})", self.name, channel.number)
    }

    /// The keys that a connection and its channels have in common.
    fn describe(&self, name: &str, call: &Call) -> Value {
        let identity = self.info.identity();
        json!({
            "name": name,
            "node": nodes::own_name(&call.api.node),
            "vhost": identity.virtual_host,
            "user": identity.user.unwrap_or_default(),
            "state": "running",
            "peer_host": self.info.peer.ip(),
            "peer_port": self.info.peer.port(),
        })
    }

    fn render(&self, call: &Call) -> Value {
        let mut json = self.describe(&self.name, call);
        let given = self.report.client_properties.iter().map(|(name, text)| (name.clone(), text.as_str().into()));
        json["client_properties"] = JsonObject::from_iter(given).into();
        json["protocol"] = match self.info.protocol {
            Protocol::Amqp091 => "AMQP 0-9-1".into(),
            Protocol::Amqp10 => "AMQP 1-0".into(),
            Protocol::Mqtt => {
                json["client_properties"]["client_id"] = self.info.identity().client.into();
                "MQTT".into()
            }
        };
        json["connected_at"] = call.api.engine.system_time(self.info.connected_at).as_ms().into();
        (json["type"], json["channels"]) = ("network".into(), self.report.channels.len().into());
        json
    }

    fn render_channel(&self, channel: &ChannelReport, call: &Call) -> Value {
        let mut json = self.describe(&self.channel_name(channel), call);
        (json["number"], json["connection_details"]) = (channel.number.into(), self.describe(&self.name, call));
        (json["confirm"], json["transactional"]) = (channel.has_confirms.into(), channel.is_transactional.into());
        (json["consumer_count"], json["prefetch_count"]) =
            (channel.consumers.len().into(), channel.prefetch.unwrap_or(0).into());
        // A channel's confirms are written as soon as its publishes are handled, and wait for the disk in its socket's
        // buffer.
        (json["messages_unacknowledged"], json["messages_unconfirmed"]) = (channel.unsettled.into(), 0.into());
        json
    }

    fn render_consumers(&self, channel: &ChannelReport, only_queue: Option<&str>, call: &Call) -> Vec<Value> {
        let mut details = self.describe(&self.channel_name(channel), call);
        (details["number"], details["connection_name"]) = (channel.number.into(), self.name.as_str().into());
        let render = |(tag, it): &(String, ConsumerReport)| {
            json!({
                "consumer_tag": tag,
                "queue": { "name": it.queue.as_str(), "vhost": details["vhost"] },
                "channel_details": details,
                "ack_required": it.acknowledges,
                "exclusive": it.exclusive,
                "active": it.is_active,
                "activity_status": if it.is_active { "up" } else { "waiting" },
                "prefetch_count": it.prefetch.unwrap_or(0),
                "consumer_timeout": it.ack_timeout.map_or(0, |timeout| timeout.as_millis() as u64),
                "arguments": if it.priority == 0 { json!({}) } else { json!({ "x-priority": it.priority }) },
            })
        };
        channel
            .consumers
            .iter()
            .filter(|(_, it)| only_queue.is_none_or(|name| it.queue.as_str() == name))
            .map(render)
            .collect()
    }
}

pub(super) async fn list_connections(call: Call, only_user: Option<&str>) -> Result<Response> {
    let clients = gather(&call, |info| only_user.is_none() || info.identity().user == only_user).await;
    call.blocking(move |call| call.list.respond(clients, |client| &client.name, |client| client.render(call))).await
}

pub(super) async fn show_connection(call: Call, name: &str) -> Result<Response> {
    let client = gather(&call, |info| name_of(info) == name).await.pop().ok_or_else(not_found)?;
    call.show(client.render(&call))
}

pub(super) async fn close_connection(call: Call, name: &str) -> Result<Response> {
    let found = visible(&call, |info| name_of(info) == name).pop().ok_or_else(not_found)?;
    close(&call, vec![found]).await
}

pub(super) async fn close_connections_of(call: Call, user: &str) -> Result<Response> {
    close(&call, visible(&call, |info| info.identity().user == Some(user))).await
}

/// Any user may close the user's own.
async fn close(call: &Call, connections: Vec<Arc<ConnectionInfo>>) -> Result<Response> {
    let principal = &call.api.principal;
    if principal.user().is_none() || connections.iter().any(|info| info.identity().user != principal.user()) {
        check_level(principal, AdminLevel::Full)?;
    }
    for info in connections {
        call.api.serving.connections.close_by_operator(info.id).await;
    }
    call.api.commit(call.api.engine.appended()).await;
    no_content()
}

pub(super) async fn list_channels(call: Call, only_connection: Option<&str>) -> Result<Response> {
    let clients = gather(&call, |info| only_connection.is_none_or(|name| name_of(info) == name)).await;
    if only_connection.is_some() && clients.is_empty() {
        return Err(not_found());
    }
    call.blocking(move |call| {
        let channels = clients.iter().flat_map(|client| client.report.channels.iter().map(move |it| (client, it)));
        call.list.respond(
            channels.collect(),
            |(client, _)| &client.name,
            |(client, it)| client.render_channel(it, call),
        )
    })
    .await
}

pub(super) async fn show_channel(call: Call, name: &str) -> Result<Response> {
    let (connection, _) = name.rsplit_once(" (").ok_or_else(not_found)?;
    let client = gather(&call, |info| name_of(info) == connection).await.pop().ok_or_else(not_found)?;
    let channel = client.report.channels.iter().find(|it| client.channel_name(it) == name).ok_or_else(not_found)?;
    let mut json = client.render_channel(channel, &call);
    json["consumer_details"] = client.render_consumers(channel, None, &call).into();
    call.show(json)
}

pub(super) async fn consumers(call: &Call, only_queue: Option<&str>) -> Vec<Value> {
    let clients = gather(call, |info| info.protocol != Protocol::Mqtt).await;
    let channels = clients.iter().flat_map(|client| client.report.channels.iter().map(move |it| (client, it)));
    let mut with_consumers = Vec::from_iter(channels);
    with_consumers
        .retain(|(_, it)| it.consumers.iter().any(|(_, it)| only_queue.is_none_or(|name| it.queue.as_str() == name)));
    with_consumers
        .into_iter()
        .flat_map(|(client, channel)| client.render_consumers(channel, only_queue, call))
        .collect()
}

pub(super) async fn list_consumers(call: Call) -> Result<Response> {
    let all = consumers(&call, None).await;
    call.blocking(|call| call.list.respond_with(all)).await
}
