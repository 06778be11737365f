//! The password file and the ACL file.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::path::Path;

use anyhow::{Result, anyhow};
use weir_access::{AclLine, PasswordHash, is_user_name};
use weir_model::is_queue_address;

use super::directives::{Line, read_lines};
use super::output::Notes;

/// Each user's hash. A line that cannot be used is noted without its text, which may be a password.
pub(super) fn read_passwords(path: &str, notes: &mut Notes) -> Result<BTreeMap<String, String>> {
    let mut hashes = BTreeMap::<String, Option<String>>::new();
    for Line { place, text } in read_lines(Path::new(path))? {
        let (name, hash) = text.rsplit_once(':').map(|(name, hash)| (name.trim(), hash.trim())).unwrap_or_default();
        let is_mosquittos = ["$6$", "$7$", "$argon2id$"].iter().any(|start| hash.starts_with(start));
        let fault = match (PasswordHash::parse(hash), hashes.entry(name.to_owned())) {
            _ if !is_mosquittos || name.contains(':') => {
                "expected NAME:HASH, as `mosquitto_passwd -U` makes it of a password"
            }
            _ if !is_user_name(name) => "a name has 1 to 255 bytes, and no control character",
            (Err(reason), _) => reason,
            (Ok(_), Entry::Vacant(new)) => {
                new.insert(Some(hash.to_owned()));
                continue;
            }
            (Ok(_), Entry::Occupied(earlier)) if earlier.get().as_deref() == Some(hash) => continue,
            (Ok(_), Entry::Occupied(mut earlier)) => {
                earlier.insert(None);
                "the user has two hashes, and which one Mosquitto takes is not certain"
            }
        };
        notes.add(format_args!("{place}: a user is left out: {fault}"));
    }
    Ok(hashes.into_iter().filter_map(|(name, hash)| Some((name, hash?))).collect())
}

#[derive(Default)]
pub(super) struct Acl {
    /// They are for everybody.
    pub patterns: Vec<AclLine>,
    pub anonymous: Vec<AclLine>,
    pub by_user: BTreeMap<String, Vec<AclLine>>,
}

/// A line that cannot be read fails the import, as it does Mosquitto's start, since it may be one that denies.
pub(super) fn read_acl(path: &str, notes: &mut Notes) -> Result<Acl> {
    let (mut acl, mut user) = (Acl::default(), None);
    for Line { place, text } in read_lines(Path::new(path))? {
        if let Some(name) = text.strip_prefix("user ") {
            user = Some(name.trim().to_owned());
            continue;
        }
        let line = AclLine::parse(&text).map_err(|reason| anyhow!("{place}: {reason}"))?;
        if is_queue_address(&line.filter) {
            notes.add(format_args!(
                "{place}: left out, since $queue/ addresses are queues in Weir, with permissions of their own"
            ));
            continue;
        }
        match &user {
            _ if line.is_pattern => acl.patterns.push(line),
            None => acl.anonymous.push(line),
            Some(name) => acl.by_user.entry(name.clone()).or_default().push(line),
        }
    }
    Ok(acl)
}
