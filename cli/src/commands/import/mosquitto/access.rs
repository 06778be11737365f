//! Who may log in, and what each may do. All get the role `mosquitto`, which has the patterns of the ACL file.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use weir_access::{AclLine, is_user_name};

use super::access_files::{Acl, read_acl, read_passwords};
use super::directives::Scope;
use super::listeners::{CommonSettings, Security};
use super::output::{Notes, Section};

const ROLE: &str = "mosquitto";

pub(super) fn translate(
    global: &mut Scope,
    common: &CommonSettings,
    config: &mut Section,
    notes: &mut Notes,
) -> Result<()> {
    let Security { password_file, acl_file, has_plugin, uses_name_as_client_id, .. } = &common.security;
    let mut hashes = password_file.as_ref().map(|path| read_passwords(path, notes)).transpose()?.unwrap_or_default();
    let acl = if *has_plugin {
        Some(Acl::default())
    } else {
        acl_file.as_ref().map(|path| read_acl(path, notes)).transpose()?
    };
    let client_ids = client_id_pattern(global)?;
    let uses_identity = common.tls.as_ref().is_some_and(|tls| tls.uses_identity);
    let allows_anonymous = common.security.allows_anonymous && !uses_name_as_client_id;
    if *uses_name_as_client_id {
        notes.add(
            "use_username_as_clientid: clients keep their own ids, which must differ, and %c in the ACL is now %u",
        );
    }
    if allows_anonymous && password_file.is_none() && acl.as_ref().is_some_and(|acl| !acl.by_user.is_empty()) {
        notes.add(
            "without a password_file no name is checked, so every client has the permissions of anonymous ones, in place of those of its name",
        );
    }

    if allows_anonymous {
        config.set("allow_anonymous", true);
        config.set("anonymous.roles", vec![ROLE]);
        config.set_list("anonymous.mosquitto_acl", texts(acl.as_ref().map(|acl| &acl.anonymous)));
    }
    if common.tls.as_ref().is_some_and(|tls| tls.client_ca.is_some()) {
        config.set("client_certificates.login", if uses_identity { "always" } else { "never" });
        config.set_some("client_certificates.roles", uses_identity.then(|| vec![ROLE]));
    }
    config.set("roles", vec![role(acl.as_ref(), client_ids, *uses_name_as_client_id)]);

    let own_lines = acl.map(|acl| acl.by_user).unwrap_or_default();
    let certified = own_lines.keys().filter(|name| uses_identity && is_user_name(name));
    let names = BTreeSet::from_iter(hashes.keys().chain(certified).cloned());
    let mut users = Vec::from_iter(names.into_iter().map(|name| user(name, &mut hashes, &own_lines)));
    if users.is_empty() && !uses_identity && !allows_anonymous {
        // A broker without users would let every client on its machine in, or take any name for an anonymous client.
        notes.add("no user could be carried over, so the only one is disabled");
        let mut nobody = Section::default();
        nobody.set("name", "nobody");
        nobody.set("disabled", true);
        users.push(nobody);
    }
    config.set_list("users", users);
    Ok(())
}

fn role(acl: Option<&Acl>, client_ids: Vec<String>, uses_name_as_client_id: bool) -> Section {
    let mut role = Section::default();
    role.set("name", ROLE);
    role.set_list("client_ids", client_ids);
    let fill = |pattern: String| if uses_name_as_client_id { pattern.replace("%c", "%u") } else { pattern };
    match acl {
        Some(acl) => role.set("mosquitto_acl", Vec::from_iter(texts(Some(&acl.patterns)).into_iter().map(fill))),
        None => role.set("permissions", vec![every_topic()]),
    }
    role
}

fn user(name: String, hashes: &mut BTreeMap<String, String>, own_lines: &BTreeMap<String, Vec<AclLine>>) -> Section {
    let mut user = Section::default();
    user.set("name", &*name);
    user.set_some("password_hash", hashes.remove(&name));
    user.set("roles", vec![ROLE]);
    user.set_list("mosquitto_acl", texts(own_lines.get(&name)));
    user
}

fn texts(lines: Option<&Vec<AclLine>>) -> Vec<String> {
    lines.into_iter().flatten().map(AclLine::to_string).collect()
}

/// What a client may do where there is no ACL file. Queues are not among it.
fn every_topic() -> Section {
    let mut rule = Section::default();
    rule.set("allow", vec!["publish", "consume"]);
    rule.set("topics", vec!["#", "$SYS/#"]);
    rule
}

/// Empty if any client id will do.
fn client_id_pattern(global: &mut Scope) -> Result<Vec<String>> {
    let Some(prefix) = global.take("clientid_prefixes") else { return Ok(Vec::new()) };
    if prefix.value.contains(['*', '#', '{', '}']) {
        return Err(prefix.expected("a prefix without *, #, { or }, which Weir's client_ids cannot spell"));
    }
    Ok(vec![format!("{}*", prefix.value)])
}
