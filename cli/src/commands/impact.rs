//! Asks before an action that destroys something, with the broker's own account of what it would do.

use std::fmt::Display;

use anyhow::Result;
use weir_api::Impact;

use crate::{ApiClient, ApiPath, Confirmation};

/// `route` gives the action's [`Impact`].
pub(super) fn confirm(
    confirmation: &Confirmation,
    action: impl Display,
    api: &ApiClient,
    route: ApiPath,
) -> Result<Impact> {
    let impact: Impact = api.get(route)?;
    confirmation.ask(format!("{action}. {}", impact.effects.join(" ").trim_end_matches('.')))?;
    Ok(impact)
}
