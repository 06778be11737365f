//! The OpenAPI document, which is generated from the routes.

use std::sync::Arc;

use axum::Router;
use axum::http::header;
use axum::routing::get;
use bytes::Bytes;
use utoipa::OpenApi;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityRequirement, SecurityScheme};
use utoipa::openapi::{Content, Ref, ResponseBuilder, Server};
use utoipa_axum::router::OpenApiRouter;
use weir_api::{ErrorResponse, PREFIX};

use crate::node::Node;

#[derive(OpenApi)]
#[openapi(
    info(
        title = "Weir",
        description = "Queues, consumer groups, dead letters, clients and metadata of a Weir broker."
    ),
    components(schemas(ErrorResponse))
)]
struct OpenApiBase;

/// The routes, and one more that serves their document.
pub(super) fn described(routes: OpenApiRouter<Arc<Node>>) -> Router<Arc<Node>> {
    let (router, mut document) = OpenApiRouter::with_openapi(OpenApiBase::openapi()).merge(routes).split_for_parts();
    document.info.license = None;
    // The empty requirement is for a broker without users.
    let mut requirements = vec![SecurityRequirement::default()];
    for (name, scheme) in [("basic", HttpAuthScheme::Basic), ("bearer", HttpAuthScheme::Bearer)] {
        document.components.get_or_insert_default().add_security_scheme(name, SecurityScheme::Http(Http::new(scheme)));
        requirements.push(SecurityRequirement::new(name, [""; 0]));
    }
    document.security = Some(requirements);
    document.servers = Some(vec![Server::new(PREFIX)]);
    let content = Content::new(Some(Ref::from_schema_name("Failure")));
    let failure = ResponseBuilder::new().description("It was not done.").content("application/json", content).build();
    let paths = document.paths.paths.values_mut();
    let operations =
        paths.flat_map(|path| [&mut path.get, &mut path.post, &mut path.put, &mut path.patch, &mut path.delete]);
    for operation in operations.flatten() {
        operation.responses.responses.extend(["4XX", "5XX"].map(|statuses| (statuses.into(), failure.clone().into())));
    }
    let json = Bytes::from(document.to_json().expect("the document is plain data"));
    router.route("/openapi.json", get(([(header::CONTENT_TYPE, "application/json")], json)))
}
