//! Ordinary MQTT topics, which are in the virtual host `/`.

use axum::Json;
use axum::extract::{FromRequestParts, Query, Request};
use axum::response::NoContent;
use data_encoding::BASE64URL_NOPAD;
use serde::Deserialize;
use utoipa::IntoParams;
use weir_api::{LiveTopics, NewTopicMessage, RetainedPage, Timestamp, TopicMessage, TopicPublished};
use weir_gateway::{Address, Publish, PublishResult};
use weir_model::{Content, Filter, PropertyFormat, QuotedText, is_queue_address};
use weir_mqtt::codec::is_legal_topic_name;
use weir_topics::SeenMessage;

use super::messages::BodyQuery;
use super::{ApiError, ApiRequest, PageQuery, Reply, Result};
use crate::clock;
use crate::http::convert;
use crate::http::extract::{max_publish_bytes, receive};
use crate::http::paging::bad_cursor;

#[derive(Deserialize, FromRequestParts, IntoParams)]
#[from_request(via(Query))]
#[into_params(parameter_in = Query)]
pub(super) struct FilterQuery {
    /// An MQTT topic filter.
    #[param(default = "#")]
    filter: Option<String>,
}

impl FilterQuery {
    fn parse(&self, api: &ApiRequest) -> Result<Filter> {
        let text = self.filter.as_deref().unwrap_or("#");
        api.in_host("/")?.engine.limits().check_topic(text)?;
        let is_special = is_queue_address(text) || text.starts_with("$share/");
        let filter = if is_special { Err("it matches no ordinary topic") } else { Filter::parse(text) };
        filter.map_err(|reason| ApiError::bad_request(format_args!("bad filter {}: {reason}", QuotedText::from(text))))
    }
}

/// Show what is being published.
///
/// The first request starts a watch, which ends ten seconds after the last. It is no subscriber, so it changes nothing
/// for publishers. It keeps the first 2 KiB of each body.
#[utoipa::path(get, path = "/topics/live", tag = "topics", params(FilterQuery, BodyQuery),
    responses((status = OK, description = "The latest messages.", body = LiveTopics)))]
pub(super) async fn watch_topics(api: ApiRequest, filter: FilterQuery, bodies: BodyQuery) -> Reply<LiveTopics> {
    api.blocking(move |api| {
        let report = api.serving.backend.topics().watch(filter.parse(api)?, clock::now())?;
        let items = report.messages.iter().rev().map(|(number, seen)| shown(api, seen, Some(*number), &bodies));
        let since = Timestamp(api.engine.system_time(report.since));
        Ok(Json(LiveTopics { since, matched: report.matched, items: items.collect() }))
    })
    .await
}

/// List the retained messages, by topic.
#[utoipa::path(get, path = "/topics/retained", tag = "topics", params(FilterQuery, BodyQuery, PageQuery),
    responses((status = OK, description = "A page of messages.", body = RetainedPage)))]
pub(super) async fn list_retained(
    api: ApiRequest,
    filter: FilterQuery,
    bodies: BodyQuery,
    paging: PageQuery,
) -> Reply<RetainedPage> {
    api.blocking(move |api| {
        let cursor = BASE64URL_NOPAD.decode(paging.cursor().unwrap_or_default().as_bytes());
        let cursor = cursor.ok().and_then(|bytes| String::from_utf8(bytes).ok()).ok_or_else(bad_cursor)?;
        let (filter, topics) = (filter.parse(api)?, api.serving.backend.topics());
        let (found, next) = topics.retained(filter.pattern().unwrap_or("#"), &cursor, paging.limit()?, clock::now());
        let items = found.iter().map(|seen| shown(api, seen, None, &bodies)).collect();
        Ok(Json(RetainedPage { items, next: next.map(|next| BASE64URL_NOPAD.encode(next.as_bytes())) }))
    })
    .await
}

#[derive(Deserialize, FromRequestParts, IntoParams)]
#[from_request(via(Query))]
#[into_params(parameter_in = Query)]
pub(super) struct TopicQuery {
    topic: String,
}

/// Remove a topic's retained message.
///
/// Its subscribers are not told.
#[utoipa::path(delete, path = "/topics/retained", tag = "topics", params(TopicQuery),
    responses((status = NO_CONTENT, description = "It is removed.")))]
pub(super) async fn delete_retained(api: ApiRequest, TopicQuery { topic }: TopicQuery) -> Result<NoContent> {
    let topics = api.in_host("/")?.serving.backend.topics().clone();
    weir_topics::check_topic(&topic)?;
    if !topics.is_retained(&topic) {
        let topic = QuotedText::from(topic.as_str());
        return Err(ApiError::not_found("no-such-message", format_args!("the topic {topic} has no retained message")));
    }
    topics.remove_retained(&topic, clock::now());
    api.commit(api.engine.appended()).await;
    Ok(NoContent)
}

/// Publish to an ordinary topic, at QoS 1.
#[utoipa::path(post, path = "/topics/messages", tag = "topics", request_body = NewTopicMessage,
    responses((status = OK, description = "Whoever stores it has it on disk.", body = TopicPublished)))]
pub(super) async fn publish_to_topic(api: ApiRequest, request: Request) -> Reply<TopicPublished> {
    let api = api.in_host("/")?;
    let Json(NewTopicMessage { topic, body, encoding, retain }) =
        receive(request, max_publish_bytes(&api), &api).await?;
    if is_queue_address(&topic) {
        return Err(ApiError::bad_request("a $queue/ address is no ordinary topic; publish to the queue"));
    }
    if !is_legal_topic_name(&topic) {
        return Err(ApiError::bad_request("a topic must not be empty, or contain +, # or a control character"));
    }
    let (body, mut publisher) = (convert::decode_body(body, encoding)?, api.gateway().await?.publisher());
    let mut publish = Publish::new(Address::Topic(&topic), Content::new(PropertyFormat::Mqtt, &[], &body));
    publish.mode.retain = retain == Some(true);
    publisher.publish(&publish, || [], (), clock::now());
    Ok(Json(TopicPublished { routed: api.confirm(publisher).await? != PublishResult::Unroutable }))
}

fn shown(api: &ApiRequest, seen: &SeenMessage, number: Option<u64>, bodies: &BodyQuery) -> TopicMessage {
    let view = api.serving.backend.readers().view(&seen.message);
    let is_cut = seen.message.body().len() < seen.size;
    let (body, encoding) = convert::encode_body(&view.body, is_cut, bodies.max_bytes());
    TopicMessage {
        topic: seen.message.key().to_owned(),
        published_at: Timestamp(api.engine.system_time(seen.at)),
        qos: seen.qos as u8,
        retain: seen.retain,
        size: if is_cut { seen.size } else { view.body.len() } as u64,
        truncated: is_cut || view.body.len() > bodies.max_bytes(),
        body,
        encoding,
        content_type: view.content_type,
        headers: convert::headers(view.headers),
        number,
    }
}
