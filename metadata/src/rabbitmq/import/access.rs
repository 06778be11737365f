//! The users of a definitions file, with their permissions. Whatever is left out leaves a user with less.

use std::collections::BTreeMap;

use super::Importer;
use crate::key::{Key, Kind};
use crate::objects::{Object, User};
use crate::rabbitmq::Fields;
use crate::rabbitmq::users::{new_user, read_password, read_permissions, read_topic_permissions, user_json};

/// None for a user who is left out.
type Users<'a> = BTreeMap<&'a str, Option<User>>;

impl<'a> Importer<'a> {
    pub(super) fn add_users(&mut self) -> Result<(), String> {
        let mut users = Users::new();
        for fields in self.section("users")? {
            let user = self.read_user(fields).map_err(|reason| self.omit("user", fields, reason));
            users.insert(fields.text("name")?.unwrap_or_default(), user.ok());
        }
        self.each("permissions", "permissions", |importer, fields, host| {
            let own = &mut importer.user_of(fields, &mut users)?.profile.own;
            own.set_regex_permissions(host, Some(read_permissions(fields, host)?));
            Ok(())
        })?;
        self.each("topic_permissions", "topic permissions", |importer, fields, host| {
            let own = &mut importer.user_of(fields, &mut users)?.profile.own;
            read_topic_permissions(fields, host).map(|new| own.set_topic_permissions(new)).map_err(|fault| {
                own.set_regex_permissions(host, None);
                format!("{fault}; the user gets no permissions in this virtual host, since these would narrow them")
            })
        })?;
        users.into_values().flatten().for_each(|user| self.put(user.put()));
        Ok(())
    }

    /// A user who exists with the same password and tags keeps what only Weir has, such as roles. Any other is
    /// replaced, so that the file's password does not gain the rights of a namesake.
    fn read_user(&mut self, fields: Fields<'_>) -> Result<User, String> {
        let name = fields.required("name")?;
        let (mut user, existing) = (new_user(name)?, self.snapshot.get::<User>(&Key::named(Kind::User, name)));
        user.password_hash = read_password(fields, existing.as_ref().and_then(|it| it.password_hash.as_ref()))?;
        user.profile.own.tags = fields.tags()?.unwrap_or_default();
        if !fields.table("limits")?.is_empty() {
            self.omit("limits of the user", fields, "Weir's limits are for the whole broker");
        }
        let is_same = |it: &User| user_json(it, self.snapshot) == user_json(&user, self.snapshot);
        let stays_disabled = existing.as_ref().is_some_and(|it| it.disabled);
        let mut user = existing.filter(is_same).unwrap_or(User { disabled: stays_disabled, ..user });
        user.profile.own.regex_permissions.iter_mut().for_each(Vec::clear);
        user.profile.own.topic_permissions.clear();
        Ok(user)
    }

    /// The user of the file, or else one who exists.
    fn user_of<'u>(&self, fields: Fields<'a>, users: &'u mut Users<'a>) -> Result<&'u mut User, String> {
        let name = fields.required("user")?;
        let user = users.entry(name).or_insert_with(|| self.snapshot.get(&Key::named(Kind::User, name)));
        user.as_mut().ok_or_else(|| "the user is missing".into())
    }
}
