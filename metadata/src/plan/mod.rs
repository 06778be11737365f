//! Checks commands against a snapshot, and works out what they change. A plan that cannot be made changes nothing.

mod queues;
mod references;

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use weir_core::EDITED_ROW;
use weir_exchanges::built_in_exchange;
use weir_model::{Content, Message, PropertyFormat};

use crate::document::Document;
use crate::files::{FileOffer, Owner, Rows};
use crate::key::{Command, Key, Kind};
use crate::objects::{Binding, Object};
use crate::snapshot::{ScheduleChanges, Snapshot};

/// What some commands change.
pub struct Plan {
    /// In the order of their keys, so an object comes after those that it refers to.
    pub changes: Vec<Change>,
    /// The snapshot afterwards, without what deleting a queue or an exchange takes with it.
    pub next: Snapshot,
    file_rows: Rows,
}

/// The texts before and after, which differ.
#[derive(Clone)]
pub struct Change {
    pub key: Key,
    pub before: Option<Arc<str>>,
    pub after: Option<Arc<str>>,
    place: Option<(&'static str, usize)>,
}

/// The message starts with the place in the document, if there is one.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct PlanError(String);

impl Change {
    pub fn error(&self, reason: impl ToString) -> PlanError {
        PlanError::at(self.place, reason)
    }
}

impl PlanError {
    fn at(place: Option<(&str, usize)>, reason: impl ToString) -> Self {
        let place = place.map(|(section, index)| format!("{section}[{index}]: "));
        Self(place.unwrap_or_default() + &reason.to_string())
    }
}

impl Snapshot {
    /// Of two commands for one object, the later wins.
    pub fn plan(&self, commands: impl IntoIterator<Item = Command>) -> Result<Plan, PlanError> {
        let mut commands = BTreeMap::from_iter(commands.into_iter().map(|command| (command.key.clone(), command)));
        let mut plan = Plan { changes: Vec::new(), next: self.clone(), file_rows: Rows::new() };
        while let Some((key, Command { mut text, place, .. })) = commands.pop_first() {
            let at_place = |reason| PlanError::at(place, reason);
            match (key.kind, &text) {
                (Kind::ListedQueue, Some(entry)) => {
                    let queue = queues::ensure_listed(entry, &plan.next).map_err(at_place)?;
                    commands.insert(queue.key.clone(), Command { place, ..queue });
                }
                (Kind::Queue, Some(wanted)) => text = queues::complete(wanted, &plan.next).map_err(at_place)?.text,
                _ => {}
            }
            if plan.next.set(&key, text.clone()) {
                plan.changes.push(Change { before: self.objects.get(&key).cloned(), key, after: text, place });
            }
        }
        references::check(&plan).map(|()| plan)
    }

    /// Plans what is news in a node's configuration file.
    pub fn plan_file(&self, offer: &FileOffer<'_>) -> Result<Plan, PlanError> {
        let (commands, file_rows) = self.files.offer(offer, |key| self.text(key));
        let edited = self.plan(commands.iter().cloned())?;
        let bindings = offer.document.commands().iter().filter(|it| self.returns_with_its_queue(it, &edited.next));
        let bindings = Vec::from_iter(bindings.cloned());
        let plan = if bindings.is_empty() { edited } else { self.plan(commands.into_iter().chain(bindings))? };
        Ok(Plan { file_rows, ..plan })
    }

    /// Whether it is one of the file's bindings, to a listed queue that has been deleted and is about to be created
    /// again.
    fn returns_with_its_queue(&self, command: &Command, next: &Self) -> bool {
        let is_missing = command.key.kind == Kind::Binding && self.owner_of(&command.key) == Owner::ChangedSinceFile;
        command.text.as_deref().filter(|_| is_missing).and_then(Binding::read).is_some_and(|binding| {
            let [source, queue] = binding.ends();
            let is_listed = queue.kind == Kind::Queue && next.text(&queue.with_kind(Kind::ListedQueue)).is_some();
            let has_source = next.text(&source).is_some() || built_in_exchange(&source.name).is_some();
            is_listed && self.text(&queue).is_none() && has_source
        })
    }

    /// A plan that only notes that a node has started with a file that cannot be applied.
    pub fn plan_refused_file(&self, node: u64) -> Plan {
        Plan { changes: Vec::new(), next: self.clone(), file_rows: self.files.refuse(node) }
    }

    /// The commands that remove a virtual host, with all that is in it, and users' regular expressions for it.
    pub fn remove_virtual_host(&self, name: &str) -> Vec<Command> {
        let inside = self.objects.keys().filter(|key| &*key.virtual_host == name).cloned();
        let users = self.users_with_regexes().map(|mut user| {
            user.profile.own.set_regex_permissions(name, None);
            user.profile.own.topic_permissions.retain(|it| it.virtual_host != name);
            user.put()
        });
        inside.chain([Key::named(Kind::VirtualHost, name)]).map(Command::remove).chain(users).collect()
    }

    /// The commands that remove whatever an export would have, and `document` has not. A queue's `.dlq` stays with it.
    pub fn remove_all_but(&self, document: &Document) -> Vec<Command> {
        use Kind::{ListedQueue, NodeLimits, Queue, SessionLimits};
        let kept = HashSet::<_>::from_iter(document.objects().map(|(key, _)| key));
        let has_queue = |key: &Key, name: &str| kept.contains(&Key::new(Queue, &key.virtual_host, name));
        let stays = |key: &Key| match key.kind {
            SessionLimits | NodeLimits => true,
            _ if !key.virtual_host.is_empty() && !self.has_virtual_host(&key.virtual_host) => true,
            ListedQueue | Queue => has_queue(key, &key.name) || has_queue(key, key.name.trim_end_matches(".dlq")),
            _ => kept.contains(key),
        };
        self.objects.keys().filter(|key| !stays(key)).cloned().map(Command::remove).collect()
    }
}

impl Plan {
    pub fn of_kind(&self, kind: Kind) -> impl Iterator<Item = &Change> {
        self.changes.iter().filter(move |change| change.key.kind == kind)
    }

    /// Whether the engine's settings change, or those of some queue.
    pub fn changes_settings(&self) -> bool {
        self.changes.iter().any(|change| (Kind::VirtualHost..=Kind::Queue).contains(&change.key.kind))
    }

    /// None if it cannot bear on any schedule.
    pub fn schedule_changes(&self, before: &Snapshot) -> Option<ScheduleChanges> {
        let bears_on_them = self.changes.iter().any(|it| matches!(it.key.kind, Kind::Schedule | Kind::VirtualHost));
        bears_on_them.then(|| self.next.schedule_changes_since(before))
    }

    /// Whether somebody could administer everything in `before`, and afterwards nobody can, or everybody.
    pub fn removes_last_administrator(&self, before: &Snapshot) -> bool {
        let only_adds = |change: &Change| change.before.is_none() && change.key.kind != Kind::Anonymous;
        let mut access = self.changes.iter().filter(|change| change.key.kind.is_access()).peekable();
        if access.peek().is_none() || (before.has_users() && access.all(only_adds)) {
            return false;
        }
        match self.next.is_open() {
            true => before.has_users() && !self.next.has_users(),
            false if before.is_open() || before.has_administrator_with_password() => {
                !self.next.has_administrator_with_password()
            }
            false => before.administrators().next().is_some() && self.next.administrators().next().is_none(),
        }
    }

    /// The rows to set in the metadata's [table](weir_core::METADATA_TABLE), and the keys of those to remove.
    pub fn rows(&self, is_from_file: bool) -> (Vec<Message>, Vec<String>) {
        let objects = self.changes.iter().filter(|change| !change.key.kind.is_topology());
        let objects = objects.map(|it| (String::from(it.key.clone()), it.after.as_deref().map(str::as_bytes)));
        let (mut set, mut removed) = (Vec::new(), Vec::new());
        let files = self.file_rows.iter().map(|(key, body)| (key.clone(), body.as_deref()));
        let edited = (!is_from_file && !self.changes.is_empty()).then(|| (EDITED_ROW.to_owned(), Some(&[][..])));
        for (key, body) in objects.chain(files).chain(edited) {
            match body {
                Some(body) => set.push(Message::new(&key, Content::new(PropertyFormat::Amqp091, &[], body))),
                None => removed.push(key),
            }
        }
        (set, removed)
    }
}
