//! Runs several broker processes as one cluster.

mod network;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::ops::{Index, IndexMut};
use std::sync::{PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use serde_json::Value;

pub use self::network::Network;
use crate::{Broker, wait_until, weir};

pub const SECRET: &str = "0123456789abcdef0123456789abcdef";

static MACHINE: RwLock<()> = RwLock::new(());

/// Keeps other clusters from running. On two cores, they would starve one with the default timeout into elections.
pub fn alone() -> RwLockWriteGuard<'static, ()> {
    MACHINE.write().unwrap_or_else(PoisonError::into_inner)
}

pub struct Cluster {
    nodes: BTreeMap<u64, Broker>,
    running: BTreeSet<u64>,
    pub addresses: BTreeMap<u64, String>,
    pub network: Network,
    /// None leaves the broker's default.
    election_timeout: Option<&'static str>,
    /// YAML that follows the keys of the `cluster` section.
    extra_config: String,
    /// It has one of these.
    shared_machine: Option<RwLockReadGuard<'static, ()>>,
    _whole_machine: Option<RwLockWriteGuard<'static, ()>>,
}

impl Cluster {
    pub fn start() -> Self {
        Self::planned(3, "").started()
    }

    /// Configures a cluster without starting a node. Its election timeout is longer than the default, because a busy
    /// machine can stall for that long.
    pub fn planned(size: u64, extra_config: &str) -> Self {
        let (shared_machine, network) =
            (Some(MACHINE.read().unwrap_or_else(PoisonError::into_inner)), Network::default());
        let addresses = (1..=size).map(|id| (id, network.add(id))).collect();
        let (nodes, running, election_timeout) = (BTreeMap::new(), BTreeSet::new(), Some("3s"));
        Self {
            nodes,
            running,
            addresses,
            network,
            election_timeout,
            extra_config: extra_config.into(),
            shared_machine,
            _whole_machine: None,
        }
    }

    pub fn with_default_timeout(mut self) -> Self {
        self.shared_machine = None;
        Self { election_timeout: None, _whole_machine: Some(alone()), ..self }
    }

    pub fn started(mut self) -> Self {
        Vec::from_iter(self.addresses.keys().copied()).into_iter().for_each(|id| self.run(id));
        self.settle();
        self
    }

    pub fn config(&self, id: u64) -> String {
        let (peers, extra_config) = (&self.addresses, &self.extra_config);
        let timeout = self.election_timeout.map(|it| format!("  election_timeout: {it}\n")).unwrap_or_default();
        format!(
            "cluster:\n  node_id: {id}\n  secret: {SECRET}\n  peers: {peers:?}\n  listen: 127.0.0.1:0\n{timeout}{extra_config}"
        )
    }

    /// Starts a node, on the data that it has if it has run before.
    pub fn run(&mut self, id: u64) {
        let config = self.config(id);
        match self.nodes.remove(&id) {
            Some(mut node) => {
                self.network.set_port(id, None);
                node.restart_with(&config);
                self.adopt(id, node);
            }
            None => self.adopt(id, Broker::with_config(&config)),
        }
    }

    /// Uses a broker that the test has started itself as node `id`.
    pub fn adopt(&mut self, id: u64, node: Broker) {
        self.network.set_port(id, Some(node.port("cluster")));
        self.nodes.insert(id, node);
        self.running.insert(id);
    }

    pub fn kill(&mut self, id: u64) {
        self.stop_waiting_for(id);
        self.network.set_port(id, None);
        self[id].kill();
    }

    pub fn stop(&mut self, id: u64) {
        self.stop_waiting_for(id);
        assert!(self[id].stop().success());
        self.network.set_port(id, None);
    }

    /// Cuts every link from and to a node.
    pub fn isolate(&self, id: u64) {
        for other in self.others(id) {
            self.network.cut(id, other);
            self.network.cut(other, id);
        }
    }

    pub fn lose_disk(&mut self, id: u64) {
        self.kill(id);
        fs::remove_dir_all(self[id].data_dir()).unwrap();
    }

    /// Adds a node at a new address by sending the command to node `through`. The new node is not started.
    #[track_caller]
    pub fn add(&mut self, id: u64, through: u64) {
        let address = self.network.add(id);
        self.weir(through, &format!("cluster add {id} {address}")).unwrap();
        self.addresses.insert(id, address);
    }

    /// Runs `weir refound` on a node that is down.
    #[track_caller]
    pub fn refound(&self, id: u64) {
        let output = weir().args(["refound", "--yes", "--data-dir"]).arg(self[id].data_dir()).output().unwrap();
        assert!(output.status.success(), "{output:?}");
    }

    /// [`settle`](Self::settle) no longer waits for this node.
    pub fn stop_waiting_for(&mut self, id: u64) {
        self.running.remove(&id);
    }

    pub fn resume_waiting_for(&mut self, id: u64) {
        self.running.insert(id);
    }

    pub fn is_ready(&self, id: u64) -> bool {
        self[id].get("/readyz").0 == 200
    }

    /// Waits until the running nodes are ready and agree on a leader among them. Returns the leader.
    #[track_caller]
    pub fn settle(&self) -> u64 {
        let mut leaders = BTreeSet::new();
        wait_until("the cluster to settle", || {
            leaders =
                self.running.iter().map(|&id| self.is_ready(id).then(|| self.status(id)["leader"].as_u64())).collect();
            leaders.len() == 1
                && leaders.first().unwrap().flatten().is_some_and(|leader| self.running.contains(&leader))
        });
        leaders.first().unwrap().flatten().unwrap()
    }

    /// The running nodes other than `id`.
    pub fn others(&self, id: u64) -> Vec<u64> {
        self.running.iter().copied().filter(|&other| other != id).collect()
    }

    pub fn status(&self, id: u64) -> Value {
        serde_json::from_str(&self[id].get("/api/v1/cluster").1).unwrap()
    }

    /// Runs `weir` against a node. Returns its output, or its exit status and error message.
    pub fn weir(&self, id: u64, arguments: &str) -> Result<String, (i32, String)> {
        let url = format!("http://127.0.0.1:{}", self[id].http_port());
        let output = weir().env("WEIR_URL", url).args(arguments.split_whitespace()).output().unwrap();
        match output.status.code().unwrap() {
            0 => Ok(String::from_utf8(output.stdout).unwrap()),
            status => Err((status, String::from_utf8(output.stderr).unwrap())),
        }
    }

    #[track_caller]
    pub fn json(&self, id: u64, arguments: &str) -> Value {
        serde_json::from_str(&self.weir(id, &format!("{arguments} --json")).unwrap()).unwrap()
    }

    /// Runs `weir bench` against a node. Fails if a message is missing.
    #[track_caller]
    pub fn bench(&self, id: u64, options: &str) -> Value {
        self.json(id, &format!("bench amqp://127.0.0.1:{} {options}", self[id].amqp_port()))
    }

    /// Fails unless a request to the node finds no leader. The request waits for longer than a default election takes.
    #[track_caller]
    pub fn assert_serves_nobody(&self, id: u64) {
        assert_eq!(self.weir(id, "publish jobs rash").map_err(|(status, _)| status), Err(5), "node {id}");
    }

    /// Fails unless all replicas are undamaged and identical.
    #[track_caller]
    pub fn assert_identical(&self) {
        let status = self.json(self.settle(), "cluster verify");
        assert!(status["members"].as_array().unwrap().iter().all(|member| member["replica"] == "same"), "{status}");
    }

    #[track_caller]
    pub fn make_leader(&self, id: u64) {
        self.weir(id, &format!("cluster transfer-leader {id}")).unwrap();
        assert_eq!(self.settle(), id);
    }
}

impl Index<u64> for Cluster {
    type Output = Broker;

    fn index(&self, id: u64) -> &Broker {
        &self.nodes[&id]
    }
}

impl IndexMut<u64> for Cluster {
    fn index_mut(&mut self, id: u64) -> &mut Broker {
        self.nodes.get_mut(&id).unwrap()
    }
}
