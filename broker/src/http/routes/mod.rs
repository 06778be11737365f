//! The routes. A handler's doc comment and attribute are its entry in the OpenAPI document.

mod backup;
mod bridges;
mod clients;
mod cluster;
mod dead_letters;
mod documents;
mod exchanges;
mod group_control;
mod groups;
mod history;
mod impact;
mod imports;
mod job_control;
mod login;
mod messages;
mod policies;
mod publish;
mod queue_settings;
mod queues;
mod roles;
mod schedules;
mod sessions;
mod status;
mod topics;
mod users;
mod virtual_hosts;

use std::sync::Arc;

use axum::Json;
use axum::http::StatusCode;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;
use weir_api::Page;

use super::context::{ApiRequest, VirtualHostQuery};
use super::error::{ApiError, Result};
use super::extract::{GroupPath, PathName, QueuePath, SearchQuery};
use super::paging::PageQuery;
use crate::node::Node;

type Reply<T> = Result<Json<T>>;
type Created<T> = Result<(StatusCode, Json<T>)>;
type PageReply<T> = Reply<Page<T>>;

pub(super) fn all() -> OpenApiRouter<Arc<Node>> {
    OpenApiRouter::new()
        .routes(routes!(status::show_status))
        .routes(routes!(login::show_login, login::sign_in, login::sign_out))
        .routes(routes!(history::show_history))
        .routes(routes!(history::show_queue_history))
        .routes(routes!(history::show_group_history))
        .routes(routes!(impact::of_queue))
        .routes(routes!(impact::of_group))
        .routes(routes!(impact::of_exchange))
        .routes(routes!(impact::of_binding))
        .routes(routes!(queues::list_queues, queues::create_queue))
        .routes(routes!(queues::show_queue, queues::delete_queue))
        .routes(routes!(queue_settings::change_settings))
        .routes(routes!(queues::purge_queue))
        .routes(routes!(messages::list_messages, publish::publish))
        .routes(routes!(messages::show_message))
        .routes(routes!(job_control::cancel_by_id))
        .routes(routes!(job_control::cancel_message))
        .routes(routes!(job_control::make_due))
        .routes(routes!(groups::list_all_groups))
        .routes(routes!(groups::list_groups, group_control::create_group))
        .routes(routes!(groups::show_group, group_control::delete_group))
        .routes(routes!(groups::list_members))
        .routes(routes!(groups::list_pending))
        .routes(routes!(group_control::pause_group))
        .routes(routes!(group_control::resume_group))
        .routes(routes!(group_control::seek_group))
        .routes(routes!(messages::list_dead_letters))
        .routes(routes!(dead_letters::list_holders))
        .routes(routes!(dead_letters::redrive))
        .routes(routes!(dead_letters::discard))
        .routes(routes!(clients::list_connections))
        .routes(routes!(clients::close_connection))
        .routes(routes!(bridges::list_bridges))
        .routes(routes!(sessions::list_sessions, sessions::delete_sessions))
        .routes(routes!(sessions::delete_session))
        .routes(routes!(topics::watch_topics))
        .routes(routes!(topics::list_retained, topics::delete_retained))
        .routes(routes!(topics::publish_to_topic))
        .routes(routes!(exchanges::list_exchanges, exchanges::create_exchange))
        .routes(routes!(exchanges::delete_exchange))
        .routes(routes!(exchanges::list_bindings, exchanges::create_binding))
        .routes(routes!(exchanges::delete_binding))
        .routes(routes!(users::list_users, users::create_user))
        .routes(routes!(users::show_user, users::change_user, users::delete_user))
        .routes(routes!(roles::list_roles))
        .routes(routes!(roles::show_role, roles::set_role, roles::delete_role))
        .routes(routes!(virtual_hosts::list_virtual_hosts, virtual_hosts::create_virtual_host))
        .routes(routes!(virtual_hosts::delete_virtual_host))
        .routes(routes!(policies::list_policies))
        .routes(routes!(policies::show_policy, policies::set_policy, policies::delete_policy))
        .routes(routes!(schedules::list_schedules))
        .routes(routes!(schedules::show_schedule, schedules::set_schedule, schedules::delete_schedule))
        .routes(routes!(documents::export))
        .routes(routes!(documents::apply))
        .routes(routes!(imports::import_definitions))
        .routes(routes!(imports::import_messages))
        .routes(routes!(backup::back_up))
        .routes(routes!(cluster::show_cluster))
        .routes(routes!(cluster::show_metadata))
        .routes(routes!(cluster::add_member))
        .routes(routes!(cluster::remove_member))
        .routes(routes!(cluster::show_drain, cluster::drain_member, cluster::undrain_member))
        .routes(routes!(cluster::transfer_leader))
        .routes(routes!(cluster::verify_replicas))
}
