//! The routes. A handler's doc comment and attribute are its entry in the OpenAPI document.

mod clients;
mod exchanges;
mod publish;
mod queues;

use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::Slot;

pub(super) fn all() -> OpenApiRouter<Slot> {
    OpenApiRouter::new()
        .routes(routes!(queues::delete_queue))
        .routes(routes!(queues::purge_queue))
        .routes(routes!(publish::publish))
        .routes(routes!(clients::list_connections))
        .routes(routes!(clients::close_connection))
        .routes(routes!(clients::list_sessions))
        .routes(routes!(clients::delete_session))
        .routes(routes!(exchanges::list_exchanges))
        .routes(routes!(exchanges::delete_exchange))
        .routes(routes!(exchanges::list_bindings))
        .routes(routes!(exchanges::delete_binding))
}
