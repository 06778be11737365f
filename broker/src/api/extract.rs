//! What many routes take from a request.

use axum::extract::{FromRequestParts, Query};
use axum::http::StatusCode;
use axum::http::request::Parts;
use serde::Deserialize;
use utoipa::IntoParams;
use weir_access::Pass;
use weir_cluster::Cluster;
use weir_core::{QueueAdmin, QueueName, Quoted, is_queue_address};

use super::error::{Error, Result};
use super::login::check_host;
use super::{Api, Slot};

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct VirtualHost {
    /// The virtual host.
    #[param(default = "/")]
    vhost: Option<String>,
}

impl FromRequestParts<Slot> for Api {
    type Rejection = Error;

    async fn from_request_parts(request: &mut Parts, slot: &Slot) -> Result<Self> {
        let recovering = || Error::new(StatusCode::SERVICE_UNAVAILABLE, "recovering", "the broker is recovering");
        let served = slot.stage.served().ok_or_else(recovering)?;
        let (adapters, site, node_id) =
            (served.adapters.clone(), slot.site.clone(), slot.cluster.as_ref().map(Cluster::id));
        let pass = request.extensions.get::<Pass>().expect("every route is behind a login").clone();
        let Query(VirtualHost { vhost }) = Query::try_from_uri(&request.uri).map_err(Error::bad_request)?;
        let name = vhost.as_deref().unwrap_or("/");
        check_host(&pass, name)?;
        let unknown = || Error::not_found("no-such-vhost", format_args!("no virtual host {}", Quoted::from(name)));
        Ok(Self { engine: served.engine.in_virtual_host(name).ok_or_else(unknown)?, adapters, site, pass, node_id })
    }
}

/// A name in a path. Browsers resolve `.` and `..` however they are encoded, so a name may have a NUL before it.
#[derive(Deserialize)]
#[serde(from = "String")]
pub(super) struct Name(pub String);

impl From<String> for Name {
    fn from(segment: String) -> Self {
        Self(segment.strip_prefix('\0').map(str::to_owned).unwrap_or(segment))
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub(super) struct QueuePath {
    /// The queue's name, without `$queue/`.
    #[param(value_type = String, example = "orders")]
    queue: Name,
}

impl QueuePath {
    pub(super) fn name(&self) -> Result<QueueName> {
        queue_name(&self.queue.0)
    }

    pub(super) fn find(&self, api: &Api) -> Result<QueueAdmin> {
        Ok(api.engine.admin().queue(self.name()?.as_str())?)
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub(super) struct GroupPath {
    /// The group's `id`.
    #[param(value_type = String, example = "workers")]
    group: Name,
}

impl GroupPath {
    pub(super) fn id(&self) -> &str {
        &self.group.0
    }
}

pub(super) fn queue_name(text: &str) -> Result<QueueName> {
    if is_queue_address(text) {
        return Err(Error::bad_request(format_args!("give the name of {} without $queue/", Quoted::from(text))));
    }
    Ok(QueueName::new(text)?)
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Search {
    /// Only those whose name contains this, in any case.
    search: Option<String>,
}

impl Search {
    pub(super) fn matcher(&self) -> impl Fn(&str) -> bool + use<> {
        let wanted = self.search.as_deref().unwrap_or_default().to_lowercase();
        move |name| wanted.is_empty() || name.to_lowercase().contains(&wanted)
    }
}
