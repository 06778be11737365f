//! Who may log in and what each may do, with roles resolved.

use std::collections::HashMap;
use std::sync::Arc;

use weir_access::{AccessPolicy, AnonymousAccess, CertificateLogin, CertificatePolicy, TokenPolicy, UserPermissions};

use super::Snapshot;
use crate::key::{Key, Kind};
use crate::objects::{Anonymous, ClientCertificates, MONITOR_ROLE, Object, Profile, Role, Tokens, User};

/// Resolves many profiles, and reads each role once.
struct RoleResolver<'a> {
    snapshot: &'a Snapshot,
    /// The permissions of those who have these roles and nothing of their own.
    by_roles: HashMap<Vec<String>, Arc<UserPermissions>>,
}

impl RoleResolver<'_> {
    fn permissions(&mut self, Profile { mut own, roles }: Profile) -> Arc<UserPermissions> {
        let shared = self.by_roles.entry(roles).or_insert_with_key(|roles| {
            let mut all = UserPermissions::default();
            roles.iter().filter_map(|name| self.snapshot.role(name)).for_each(|role| all.include(&role.permissions));
            all.into()
        });
        if own == UserPermissions::default() {
            return shared.clone();
        }
        own.include(shared);
        own.into()
    }

    /// What users who are not listed may do. None if they have no role, and so are no users.
    fn unlisted(&mut self, roles: Vec<String>) -> Option<Arc<UserPermissions>> {
        (!roles.is_empty()).then(|| self.permissions(Profile { roles, ..Profile::default() }))
    }

    fn user(&mut self, User { name, password_hash, disabled, profile }: User) -> weir_access::User {
        weir_access::User { name, password: password_hash, profile: (!disabled).then(|| self.permissions(profile)) }
    }

    /// One that cannot be read is disabled, since a broker with no users would let everybody in.
    fn stored_user(&mut self, (key, text): (&Key, &str)) -> weir_access::User {
        self.user(User::read(text).unwrap_or_else(|| User {
            name: key.name.to_string(),
            disabled: true,
            ..User::default()
        }))
    }
}

impl Snapshot {
    pub fn role(&self, name: &str) -> Option<Role> {
        if name == MONITOR_ROLE { Some(Role::monitor()) } else { self.get(&Key::named(Kind::Role, name)) }
    }

    /// A profile's own permissions, with those of its roles.
    pub fn permissions(&self, profile: Profile) -> Arc<UserPermissions> {
        self.resolver().permissions(profile)
    }

    pub fn access_policy(&self) -> AccessPolicy {
        let (mut policy, mut resolver) = (AccessPolicy::default(), self.resolver());
        policy.users = self.entries(Kind::User).map(|entry| resolver.stored_user(entry)).collect();
        policy.anonymous = self.anonymous_access();
        let ClientCertificates { login, roles } = self.client_certificates();
        policy.certificates = CertificatePolicy { login, unlisted: resolver.unlisted(roles) };
        policy.tokens = self.tokens().map(|Tokens { issuer, audience, algorithms, name_claim, roles, .. }| {
            TokenPolicy { issuer, audience, algorithms, name_claim, unlisted: resolver.unlisted(roles) }.into()
        });
        policy
    }

    pub fn tokens(&self) -> Option<Tokens> {
        self.get(&Key::only(Kind::Tokens))
    }

    /// A section that cannot be read lets no certificate log in.
    fn client_certificates(&self) -> ClientCertificates {
        let closed = ClientCertificates { login: CertificateLogin::Never, roles: Vec::new() };
        let text = self.text(&Key::only(Kind::ClientCertificates));
        text.map(|text| ClientCertificates::read(text).unwrap_or(closed)).unwrap_or_default()
    }

    pub fn users_with_regexes(&self) -> impl Iterator<Item = User> {
        self.entries(Kind::User).filter(|(_, text)| User::has_regexes(text)).filter_map(|(_, text)| User::read(text))
    }

    /// The keys of all objects that bear on who may log in.
    pub fn access_keys(&self) -> impl Iterator<Item = &Key> {
        self.objects.keys().take_while(|key| key.kind.is_access())
    }

    /// Those of these users that exist.
    pub fn resolved_users<'a>(&self, keys: impl IntoIterator<Item = &'a Key>) -> Vec<weir_access::User> {
        let mut resolver = self.resolver();
        keys.into_iter().filter_map(|key| Some(resolver.stored_user((key, self.text(key)?)))).collect()
    }

    /// Whether the operator has decided who may connect, by adding users or allowing anonymous clients.
    pub fn says_who_may_connect(&self) -> bool {
        self.has_users() || self.anonymous_access() != AnonymousAccess::Refused
    }

    /// One without a password can log in only where there are client certificates, which the metadata does not show.
    pub fn has_administrator_with_password(&self) -> bool {
        // HTTP's basic authentication ends a name at the first colon.
        self.administrators().any(|user| user.password.is_some() && !user.name.contains(':'))
    }

    /// The users who are not disabled, and may administer everything.
    pub(crate) fn administrators(&self) -> impl Iterator<Item = weir_access::User> {
        let mut resolver = self.resolver();
        let users = self.entries(Kind::User).map(move |entry| resolver.stored_user(entry));
        users.filter(|user| user.profile.as_ref().is_some_and(|it| it.administers_everything()))
    }

    /// Whether anonymous clients may administer everything.
    pub(crate) fn is_open(&self) -> bool {
        match self.anonymous_access() {
            AnonymousAccess::Limited(profile) => profile.administers_everything(),
            _ => !self.has_users(),
        }
    }

    /// Whether anybody could log in as a user, listed or not.
    pub(crate) fn has_users(&self) -> bool {
        self.entries(Kind::User).next().is_some()
            || self.text(&Key::only(Kind::Tokens)).is_some()
            || !self.client_certificates().roles.is_empty()
    }

    fn anonymous_access(&self) -> AnonymousAccess {
        if self.text(&Key::only(Kind::AllowAnonymous)).is_none() {
            return AnonymousAccess::Refused;
        }
        self.text(&Key::only(Kind::Anonymous)).map_or(AnonymousAccess::Allowed, |text| {
            AnonymousAccess::Limited(self.permissions(Anonymous::read(text).map(|it| it.0).unwrap_or_default()))
        })
    }

    fn resolver(&self) -> RoleResolver<'_> {
        RoleResolver { snapshot: self, by_roles: HashMap::new() }
    }
}
