//! Which session a user gets for a client id. Nobody gets another user's, unless that user has been removed.

use weir_gateway::{Gateway, user_suffix};

use super::{ClientIdHolder, ClientRegistry};

impl ClientRegistry {
    /// The client id, unless an absent client of another user has the session of that name. The user then gets a
    /// session beside it, so that a device with new credentials connects, and a stranger cannot clear its backlog.
    pub(crate) fn session_name(&self, client_id: &str, gateway: &Gateway) -> String {
        let Some(user) = gateway.principal().user() else { return client_id.to_owned() };
        let own_name = client_id.to_owned() + &user_suffix(user);
        let is_in_use = |holder: &ClientIdHolder| holder.session().is_some() && self.may_take(holder, gateway);
        let is_reserved =
            |holder: &ClientIdHolder| matches!(holder, ClientIdHolder::Offline(_)) && !self.may_take(holder, gateway);
        if self.inspect(&own_name, is_in_use) || self.inspect(client_id, is_reserved) {
            own_name
        } else {
            client_id.to_owned()
        }
    }

    /// Anybody may take a session without an owner, so that sessions survive turning authentication on.
    pub(crate) fn may_take(&self, holder: &ClientIdHolder, gateway: &Gateway) -> bool {
        let Some(owner) = holder.session().and_then(|session| session.record.owner.as_deref()) else { return true };
        self.server.services().principal_of(Some(owner)).is_none_or(|owner| owner.user() == gateway.principal().user())
    }
}
