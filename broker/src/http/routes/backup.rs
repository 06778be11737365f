//! Backups.

use axum::body::Body;
use axum::http::header;
use axum::response::IntoResponse;
use weir_access::AdminLevel;
use weir_api::archive::SIZE_HEADER;

use super::{ApiRequest, Result};
use crate::http::backup;
use crate::http::login::{check_every_host, check_level};

/// Take a backup, for `weir restore`.
///
/// It holds all that was confirmed before the request, in every virtual host. One backup runs at a time, and a client
/// that reads nothing for a minute is cut off.
#[utoipa::path(get, path = "/backup", tag = "broker",
    responses((status = OK, description = "A tar archive.", content_type = "application/x-tar",
        headers(("weir-approximate-size" = u64, description = "About how many bytes it has.")))))]
pub(super) async fn back_up(api: ApiRequest) -> Result<impl IntoResponse> {
    check_level(&api.principal, AdminLevel::Full)?;
    check_every_host(&api.principal, &api.node)?;
    let (size, backup) = api.blocking(|api| api.engine.back_up().map(|it| (it.approximate_bytes(), it))).await?;
    let headers = [
        (header::CONTENT_TYPE, "application/x-tar"),
        (header::CONTENT_DISPOSITION, "attachment; filename=weir.tar"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    Ok((headers, [(SIZE_HEADER, size)], Body::from_stream(backup::stream(backup))))
}
