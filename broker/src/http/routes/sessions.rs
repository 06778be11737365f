//! Persistent MQTT sessions.

use axum::Json;
use axum::extract::{FromRequestParts, Path, Query};
use axum::http::Uri;
use axum::response::NoContent;
use serde::Deserialize;
use utoipa::IntoParams;
use weir_api::{DeletedSessions, Page, Session, Timestamp};
use weir_model::NamePattern;
use weir_model::{QuotedText, Time};
use weir_mqtt::SessionReport;

use super::{ApiError, ApiRequest, PageQuery, PageReply, PathName, Reply, Result, SearchQuery};
use crate::clock;
use crate::http::login::check_host;

#[derive(Deserialize, FromRequestParts, IntoParams)]
#[from_request(via(Query))]
#[into_params(parameter_in = Query)]
pub(super) struct SessionQuery {
    /// Only those whose whole client id matches this, in which `*` stands for any text.
    #[param(example = "sensor-*")]
    pattern: Option<String>,
    /// Only those whose client has been away for at least this long.
    #[param(example = "30d")]
    absent_for: Option<String>,
}

/// The sessions that a [`SessionQuery`] asks for.
struct SessionSelection {
    pattern: Option<NamePattern>,
    left_by: Option<Time>,
}

impl SessionQuery {
    fn selection(&self) -> Result<SessionSelection> {
        if self.pattern.as_deref() == Some("") {
            return Err(ApiError::bad_request("pattern is empty"));
        }
        let absence = self.absent_for.as_deref().map(humantime::parse_duration).transpose();
        let absence = absence.map_err(|_| ApiError::bad_request("absent_for must be a duration such as 30d"))?;
        Ok(SessionSelection {
            pattern: self.pattern.as_deref().map(NamePattern::without_placeholders),
            left_by: absence.map(|absence| clock::now().before(absence)),
        })
    }
}

impl SessionSelection {
    fn includes(&self, client_id: &str, left_at: Option<Time>) -> bool {
        self.pattern.as_ref().is_none_or(|pattern| pattern.matches_name(client_id))
            && self.left_by.is_none_or(|left_by| left_at.is_some_and(|left_at| left_at <= left_by))
    }
}

/// List the persistent MQTT sessions, by client id.
#[utoipa::path(get, path = "/sessions", tag = "clients", params(SearchQuery, SessionQuery, PageQuery),
    responses((status = OK, description = "A page of sessions.", body = Page<Session>)))]
pub(super) async fn list_sessions(
    api: ApiRequest,
    search: SearchQuery,
    query: SessionQuery,
    paging: PageQuery,
) -> PageReply<Session> {
    check_host(&api.principal, "/")?;
    let selection = query.selection()?;
    api.blocking(move |api| {
        let (server, matches) = (&api.serving.mqtt_server, search.matcher());
        let ids = server.session_ids(|id, left_at| matches(id) && selection.includes(id, left_at));
        let page = paging.page(ids, |id| (0, id, ""))?;
        Ok(Json(page.filter_map(|id| Some(session_of(api, &id, server.session(&id, clock::now())?)))))
    })
    .await
}

pub(super) fn session_of(api: &ApiRequest, client_id: &str, report: SessionReport) -> Session {
    let timestamp = |time| Timestamp(api.engine.system_time(time));
    Session {
        client_id: client_id.to_owned(),
        connected: report.connected,
        left_at: report.left_at.map(timestamp),
        expires_at: report.expires_at.map(timestamp),
        subscriptions: report.subscriptions,
        backlog: report.backlog,
        backlog_bytes: report.backlog_bytes,
        missed: report.missed,
    }
}

/// Delete persistent MQTT sessions by pattern or by age.
///
/// Give `pattern`, `absent_for` or both. Listing the sessions with the same parameters shows which would go.
#[utoipa::path(delete, path = "/sessions", tag = "clients", params(SessionQuery),
    responses((status = OK, description = "They are deleted.", body = DeletedSessions)))]
pub(super) async fn delete_sessions(api: ApiRequest, query: SessionQuery, uri: Uri) -> Reply<DeletedSessions> {
    check_host(&api.principal, "/")?;
    // Ignoring a misspelt parameter would delete more than was meant.
    let Query(given) = Query::<Vec<(String, String)>>::try_from_uri(&uri).map_err(ApiError::bad_request)?;
    if let Some((name, _)) = given.iter().find(|(name, _)| !["pattern", "absent_for", "vhost"].contains(&&**name)) {
        return Err(ApiError::bad_request(format_args!("unknown parameter {}", QuotedText::from(&**name))));
    }
    let selection = query.selection()?;
    if selection.pattern.is_none() && selection.left_by.is_none() {
        return Err(ApiError::bad_request("give `pattern`, `absent_for` or both"));
    }
    let deleted = api.change(move |api| {
        let (server, mut deleted) = (&api.serving.mqtt_server, DeletedSessions::default());
        for id in server.session_ids(|id, left_at| selection.includes(id, left_at)) {
            // Its client may have come back since it was listed.
            if let Some(messages) = server.delete_session(&id, |at| selection.includes(&id, at), clock::now()) {
                deleted.sessions += 1;
                deleted.messages += messages;
            }
        }
        Ok((deleted, api.engine.appended()))
    });
    let DeletedSessions { sessions, messages } = deleted.await?;
    let pattern = query.pattern.as_deref().map(|pattern| tracing::field::display(QuotedText::from(pattern)));
    tracing::info!(pattern, absent_for = query.absent_for, sessions, messages, "deleted MQTT sessions");
    Ok(Json(DeletedSessions { sessions, messages }))
}

/// Delete a persistent MQTT session.
///
/// Its subscriptions and its backlog go, and its connection is closed.
#[utoipa::path(delete, path = "/sessions/{client_id}", tag = "clients", params(("client_id" = String, Path)),
    responses((status = NO_CONTENT, description = "It is deleted.")))]
pub(super) async fn delete_session(api: ApiRequest, Path(PathName(client_id)): Path<PathName>) -> Result<NoContent> {
    check_host(&api.principal, "/")?;
    let client = QuotedText::from(&*client_id);
    if api.serving.mqtt_server.delete_session(&client_id, |_| true, clock::now()).is_none() {
        return Err(ApiError::not_found("no-such-session", format_args!("no session {client}")));
    }
    tracing::info!(%client, "deleted an MQTT session");
    api.commit(api.engine.appended()).await;
    Ok(NoContent)
}
