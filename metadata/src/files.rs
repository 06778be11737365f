//! What is remembered of the nodes' configuration files, and which parts of a file are news.
//!
//! A file is a source of commands, and not a second authority. So only what was edited in it since its node last read
//! it is applied. A file that nobody has touched then changes nothing, however stale it is.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use blake2::{Blake2s256, Digest};
use serde::{Deserialize, Serialize};

use crate::document::Document;
use crate::key::{Command, Key, Kind};

const HISTORY_ROW: &str = "files";
const CONTENTS_ROW: &str = "file/";
/// A file that is older than this many others is no longer recognised as old.
const MAX_VERSIONS: usize = 1000;

type Fingerprint = u64;

/// A node's configuration file, as it has just read it.
pub struct FileOffer<'a> {
    /// 0 for a single node.
    pub node: u64,
    pub members: &'a BTreeSet<u64>,
    pub document: &'a Document,
    pub is_reload: bool,
}

/// Who last set an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Owner {
    File,
    /// The file has it, and it has been changed or removed at run time since.
    ChangedSinceFile,
    Api,
}

/// The fingerprint of each object in a file. Stored.
#[derive(Clone, Default, Serialize, Deserialize)]
struct FileContents(BTreeMap<Key, Fingerprint>);

/// Stored.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct FileHistory {
    /// The contents that all edits so far add up to.
    applied: Fingerprint,
    /// How often that has changed.
    revision: u64,
    /// The files that have been applied, oldest first.
    versions: Vec<Fingerprint>,
    nodes: BTreeMap<u64, NodeFile>,
    /// The users who were removed at run time, and then from the file. An older file does not bring them back.
    removed_users: BTreeSet<Key>,
}

/// The file that a node last read. Stored.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
struct NodeFile {
    fingerprint: Fingerprint,
    since_revision: u64,
    /// The node has since started with another, which could not be applied.
    has_refused_file: bool,
}

#[derive(Clone, Default)]
pub(crate) struct Files {
    history: Option<Arc<FileHistory>>,
    contents: BTreeMap<Fingerprint, Arc<FileContents>>,
}

/// Rows of the metadata's table to set or to remove.
pub(crate) type Rows = Vec<(String, Option<Vec<u8>>)>;

impl Files {
    /// Whether any file has ever been applied.
    pub(crate) fn has_any(&self) -> bool {
        self.history.is_some()
    }

    /// Takes in a row of the table. Returns false if it is not about files.
    pub(crate) fn read_row(&mut self, key: &str, body: Option<&[u8]>) -> bool {
        if key == HISTORY_ROW {
            self.history = body.and_then(|body| postcard::from_bytes(body).ok());
        } else if let Some(fingerprint) = key.strip_prefix(CONTENTS_ROW).and_then(|it| it.parse().ok()) {
            match body.and_then(|body| postcard::from_bytes(body).ok()) {
                Some(contents) => self.contents.insert(fingerprint, contents),
                None => self.contents.remove(&fingerprint),
            };
        } else {
            return false;
        }
        true
    }

    /// Returns the commands that a file gives, and the rows that record it. `current` gives an object's text.
    pub(crate) fn offer<'a>(
        &self,
        offer: &FileOffer<'_>,
        current: impl Fn(&Key) -> Option<&'a str>,
    ) -> (Vec<Command>, Rows) {
        let file = FileContents(offer.document.objects().map(|(key, text)| (key.clone(), fingerprint(text))).collect());
        let (mut history, version) = (self.history.as_deref().cloned().unwrap_or_default(), file.fingerprint());
        let is_unchanged = history.nodes.get(&offer.node).is_some_and(|node| node.fingerprint == version);
        let (mut commands, mut new_contents) = (Vec::new(), Vec::new());
        if !is_unchanged && let Some(news) = self.news(&history, (version, &file), offer, &current) {
            let mut applied = self.applied().cloned().unwrap_or_default();
            commands.extend(offer.document.commands().iter().filter(|it| news.edited.contains(&it.key)).cloned());
            commands.extend(news.edited.iter().filter(|key| !file.0.contains_key(key)).cloned().map(Command::remove));
            for key in news.edited.into_iter().chain(news.overridden) {
                if key.kind == Kind::User && !file.0.contains_key(&key) && current(&key).is_none() {
                    history.removed_users.insert(key.clone());
                } else {
                    history.removed_users.remove(&key);
                }
                match file.0.get(&key) {
                    Some(&fingerprint) => applied.0.insert(key, fingerprint),
                    None => applied.0.remove(&key),
                };
            }
            history.note_applied(version, applied.fingerprint());
            new_contents.push((history.applied, applied));
        }
        let since_revision = history.nodes.get(&offer.node).filter(|_| is_unchanged).map(|node| node.since_revision);
        let since_revision = since_revision.unwrap_or(history.revision);
        history.nodes.insert(offer.node, NodeFile { fingerprint: version, since_revision, has_refused_file: false });
        history.nodes.retain(|node, _| *node == offer.node || offer.members.contains(node));
        new_contents.push((version, file));
        (commands, self.rows_for(&history, new_contents))
    }

    /// None if the file is not to be applied.
    fn news<'a>(
        &self,
        history: &FileHistory,
        (version, file): (Fingerprint, &FileContents),
        offer: &FileOffer<'_>,
        current: impl Fn(&Key) -> Option<&'a str>,
    ) -> Option<News> {
        let nothing = FileContents::default();
        let applied = self.applied().unwrap_or(&nothing);
        let differing = file.keys_that_differ(applied);
        let previous = history.nodes.get(&offer.node).map(|node| node.fingerprint);
        let mut others = offer.members.iter().filter(|&&it| it != offer.node).map(|it| history.nodes.get(it));
        if previous.is_none() && others.clone().all(|node| node.is_none()) {
            return Some(News { edited: differing.collect(), overridden: BTreeSet::new() });
        } else if history.versions.split_last().is_some_and(|(_, earlier)| earlier.contains(&version)) {
            // Going back must be meant: by a reload, or by giving the older file to every node.
            let has_gone_back = |it: &NodeFile| (it.fingerprint, it.since_revision) == (version, history.revision);
            let is_meant = (offer.is_reload && previous == Some(history.applied))
                || others.all(|node| node.is_some_and(has_gone_back));
            let is_the_files = |key: &Key| {
                applied.0.get(key).copied() == current(key).map(fingerprint) && !history.removed_users.contains(key)
            };
            // What the file no longer lists goes in any case, or a new password would keep a removed user in.
            let (edited, overridden) = differing.partition(|key| is_the_files(key) || !file.0.contains_key(key));
            return is_meant.then_some(News { edited, overridden });
        }
        // Nothing shows whether a new node's file is older or newer than the others'.
        let previous = self.contents.get(&previous?)?;
        let edited = differing.filter(|key| previous.0.get(key) != file.0.get(key)).collect();
        Some(News { edited, overridden: BTreeSet::new() })
    }

    /// The rows that note that a node has started with a file that cannot be applied.
    pub(crate) fn refuse(&self, node: u64) -> Rows {
        let Some(mut history) = self.history.as_deref().cloned() else { return Rows::new() };
        let (fingerprint, since_revision) = (history.applied, history.revision);
        let known = NodeFile { fingerprint, since_revision, has_refused_file: true };
        history.nodes.entry(node).or_insert(known).has_refused_file = true;
        self.rows_for(&history, Vec::new())
    }

    fn rows_for(&self, history: &FileHistory, new_contents: Vec<(Fingerprint, FileContents)>) -> Rows {
        let row = |fingerprint| format!("{CONTENTS_ROW}{fingerprint}");
        let is_needed = |it| history.applied == it || history.nodes.values().any(|node| node.fingerprint == it);
        let added = BTreeMap::from_iter(new_contents.into_iter().filter(|(it, _)| !self.contents.contains_key(it)));
        let mut rows = Rows::from_iter(added.iter().map(|(&it, contents)| (row(it), Some(encode(contents)))));
        rows.extend(self.contents.keys().filter(|&&it| !is_needed(it)).map(|&it| (row(it), None)));
        rows.extend(
            (self.history.as_deref() != Some(history)).then(|| (HISTORY_ROW.to_owned(), Some(encode(history)))),
        );
        rows
    }

    /// Whether a node's file differs from what the cluster has taken from files. None if it has not offered one.
    pub(crate) fn differs_on(&self, node: u64) -> Option<bool> {
        let history = self.history.as_ref()?;
        history.nodes.get(&node).map(|file| file.has_refused_file || file.fingerprint != history.applied)
    }

    pub(crate) fn owner_of(&self, key: &Key, text: Option<&str>) -> Owner {
        match self.applied().and_then(|applied| applied.0.get(key)) {
            None => Owner::Api,
            Some(&in_file) if Some(in_file) == text.map(fingerprint) => Owner::File,
            Some(_) => Owner::ChangedSinceFile,
        }
    }

    pub(crate) fn keys(&self) -> impl Iterator<Item = &Key> {
        self.applied().into_iter().flat_map(|applied| applied.0.keys())
    }

    fn applied(&self) -> Option<&FileContents> {
        self.contents.get(&self.history.as_ref()?.applied).map(Arc::as_ref)
    }
}

struct News {
    edited: BTreeSet<Key>,
    /// An older file has other values for these too, but must not undo what was changed at run time.
    overridden: BTreeSet<Key>,
}

impl FileHistory {
    fn note_applied(&mut self, version: Fingerprint, applied: Fingerprint) {
        self.versions.retain(|&earlier| earlier != version);
        self.versions.push(version);
        self.versions.drain(..self.versions.len().saturating_sub(MAX_VERSIONS));
        self.revision += u64::from(self.applied != applied);
        self.applied = applied;
    }
}

impl FileContents {
    fn fingerprint(&self) -> Fingerprint {
        fingerprint(encode(self))
    }

    fn keys_that_differ<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = Key> + 'a {
        let changed = self.0.iter().filter(|&(key, own)| other.0.get(key) != Some(own)).map(|(key, _)| key);
        changed.chain(other.0.keys().filter(|key| !self.0.contains_key(key))).cloned()
    }
}

fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(value).expect("it is plain data")
}

fn fingerprint(bytes: impl AsRef<[u8]>) -> Fingerprint {
    let digest: [u8; 32] = Blake2s256::digest(bytes).into();
    Fingerprint::from_le_bytes(*digest.first_chunk().expect("a digest is longer"))
}
