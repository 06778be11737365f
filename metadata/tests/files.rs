//! Which parts of a node's file are applied.

use std::collections::BTreeSet;

use serde_json::json;
use weir_core::{DefinitionChange, METADATA_TABLE};
use weir_metadata::objects::{Checked, Object, User, VirtualHost};
use weir_metadata::{Command, Document, FileOffer, Key, Kind, Plan, SnapshotBuilder};
use weir_model::QueueName;

/// A file is written as letters, each of which is a virtual host. A capital is a user.
struct Cluster {
    builder: SnapshotBuilder,
    members: BTreeSet<u64>,
}

impl Cluster {
    fn started_with(size: u64, file: &str) -> Self {
        let mut cluster = Self { builder: SnapshotBuilder::default(), members: (1..=size).collect() };
        (1..=size).for_each(|node| _ = cluster.start(node, file));
        cluster
    }

    fn start(&mut self, node: u64, file: &str) -> String {
        self.offer(node, file, false)
    }

    fn reload(&mut self, node: u64, file: &str) -> String {
        self.offer(node, file, true)
    }

    fn offer(&mut self, node: u64, file: &str, is_reload: bool) -> String {
        let mut document = Document::default();
        let (users, hosts): (Vec<_>, Vec<_>) = file.chars().partition(char::is_ascii_uppercase);
        document.add_virtual_hosts(hosts.into_iter().map(|letter| VirtualHost(letter.into())).collect());
        users.into_iter().for_each(|letter| document.add(&User::from_json(json!({ "name": letter })).unwrap()));
        let offer = FileOffer { node, members: &self.members, document: &document, is_reload };
        self.carry_out(&self.builder.snapshot().plan_file(&offer).unwrap())
    }

    fn by_api(&mut self, command: Command) -> String {
        self.carry_out(&self.builder.snapshot().plan([command]).unwrap())
    }

    /// Returns the letters in effect.
    fn carry_out(&mut self, plan: &Plan) -> String {
        let (set, removed) = plan.rows(true);
        let rows = set.into_iter().map(|row| (row.key().to_owned(), Some(row)));
        for (key, row) in rows.chain(removed.into_iter().map(|key| (key, None))) {
            self.builder.apply(DefinitionChange::Row {
                table: QueueName::new(METADATA_TABLE).unwrap(),
                key: key.into(),
                row,
            });
        }
        let snapshot = self.builder.snapshot();
        let users = snapshot.all::<User>(Kind::User).map(|user| user.name);
        snapshot.virtual_hosts().skip(1).map(String::from).chain(users).collect()
    }

    fn differing(&self) -> Vec<u64> {
        self.members
            .iter()
            .copied()
            .filter(|&node| self.builder.snapshot().file_differs_on(node) == Some(true))
            .collect()
    }
}

fn remove(letter: &str) -> Command {
    Command::remove(Key::named(Kind::VirtualHost, letter))
}

#[test]
fn a_stale_file_undoes_nothing_at_a_start_or_a_reload() {
    let mut cluster = Cluster::started_with(3, "ab");
    assert_eq!(cluster.reload(1, "ac"), "ac");
    assert_eq!([cluster.start(2, "ab"), cluster.reload(3, "ab")], ["ac", "ac"]);
    assert_eq!(cluster.differing(), [2, 3]);
    assert_eq!(cluster.start(1, "ab"), "ac");
    assert_eq!(cluster.differing(), [1, 2, 3]);
    (1..=3).for_each(|node| assert_eq!(cluster.reload(node, "ac"), "ac"));
    assert_eq!(cluster.differing(), [0; 0]);
}

#[test]
fn an_edit_to_a_stale_file_applies_only_the_edit() {
    let mut cluster = Cluster::started_with(3, "ab");
    cluster.reload(1, "a");
    assert_eq!(cluster.reload(2, "abc"), "ac");
    assert_eq!(cluster.differing(), [1, 2, 3]);
}

#[test]
fn what_one_version_adds_and_the_next_removes_goes_in_any_order_of_nodes() {
    let mut cluster = Cluster::started_with(3, "a");
    cluster.reload(1, "ab");
    cluster.reload(2, "ac");
    assert_eq!([cluster.reload(1, "ac"), cluster.reload(3, "ab")], ["ac", "ac"]);
}

#[test]
fn a_change_at_run_time_lasts_until_the_file_changes_that_object() {
    let mut cluster = Cluster::started_with(1, "ab");
    cluster.by_api(VirtualHost("x".into()).put());
    assert_eq!(cluster.by_api(remove("b")), "ax");
    assert_eq!([cluster.start(1, "ab"), cluster.reload(1, "abc")], ["ax", "acx"]);
    assert_eq!(Vec::from_iter(cluster.builder.snapshot().changed_since_file().map(|key| &*key.name)), ["b"]);
    assert_eq!([cluster.reload(1, "acd"), cluster.reload(1, "abcd")], ["acdx", "abcdx"]);
}

#[test]
fn going_back_takes_a_reload_or_every_node() {
    let mut cluster = Cluster::started_with(3, "a");
    (1..=3).for_each(|node| _ = cluster.start(node, "ab"));
    assert_eq!([1, 2, 3].map(|node| cluster.start(node, "a")), ["ab", "ab", "a"]);
    assert_eq!(cluster.reload(2, "ab"), "ab");

    let mut single = Cluster::started_with(1, "a");
    assert_eq!(["ab", "a"].map(|file| single.start(1, file)), ["ab", "a"]);
}

#[test]
fn a_new_node_changes_nothing_with_its_first_file() {
    let mut cluster = Cluster::started_with(3, "ab");
    cluster.members.insert(4);
    assert_eq!(cluster.start(4, "z"), "ab");
    assert_eq!(cluster.differing(), [4]);
    assert_eq!(cluster.reload(4, "zy"), "aby");
}

#[test]
fn going_back_removes_what_only_the_newer_file_listed_even_if_it_was_changed_since() {
    let mut cluster = Cluster::started_with(1, "a");
    cluster.reload(1, "aU");
    cluster.by_api(User::from_json(json!({ "name": "U", "admin": "full" })).unwrap().put());
    assert_eq!(cluster.reload(1, "a"), "a");
}

#[test]
fn going_back_does_not_bring_back_a_user_who_was_deleted() {
    let mut cluster = Cluster::started_with(1, "aU");
    assert_eq!(cluster.by_api(Command::remove(Key::named(Kind::User, "U"))), "a");
    assert_eq!([cluster.reload(1, "a"), cluster.reload(1, "aU")], ["a", "a"]);
}
