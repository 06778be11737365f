//! pika, amqp091-go, Paho, Proton and Celery stay connected to one node, while the other two fail in turn.
//!
//! For a longer run: `WEIR_FAULTS=100 cargo test --workspace --features weir-tests/external-clients --test
//! external-failover -- --nocapture`.

use std::env;
use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, TryRecvError, channel};
use std::thread;

use rustix::process::Signal;
use weir_tests::cluster::Cluster;
use weir_tests::{go, wait_until};

const SURVIVOR: u64 = 1;

#[derive(Clone, Copy, Debug)]
enum Fault {
    Kill,
    Stop,
    Pause,
    Isolate,
}

/// Each with whether it strikes the leader. Otherwise the survivor leads.
const FAULTS: [(Fault, bool); 7] = {
    use Fault::*;
    [(Kill, true), (Stop, true), (Pause, true), (Isolate, true), (Kill, false), (Stop, false), (Isolate, false)]
};

struct Client {
    name: &'static str,
    process: Child,
    lines: Receiver<String>,
    confirmed: u64,
    received: u64,
}

impl Client {
    /// It consumes the queue of its own name.
    fn start(name: &'static str, target: &str, cluster: &Cluster) -> Self {
        let tests = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/failover");
        let mut command = Command::new("/usr/bin/python3");
        command.arg(format!("{tests}/clients.py")).arg(name);
        if name == "go" {
            command = Command::new(go::build(&format!("{tests}/client.go"), env!("CARGO_TARGET_TMPDIR")));
        }
        let port = cluster[SURVIVOR].port(if name == "paho" { "mqtt" } else { "amqp" });
        let mut process = command.args([&port.to_string(), name, target]).stdout(Stdio::piped()).spawn().unwrap();
        let (output, (sender, lines)) = (BufReader::new(process.stdout.take().unwrap()), channel());
        thread::spawn(move || output.lines().map_while(Result::ok).try_for_each(|line| sender.send(line)));
        Self { name, process, lines, confirmed: 0, received: 0 }
    }

    /// Fails if it has lost its connection, or a number is missing or repeated.
    fn read(&mut self) {
        loop {
            let line = match self.lines.try_recv() {
                Ok(line) => line,
                Err(error) => return assert_eq!(error, TryRecvError::Empty, "{} has ended", self.name),
            };
            let (event, number) = line.split_once(' ').unwrap();
            let count = if event == "confirmed" { &mut self.confirmed } else { &mut self.received };
            assert_eq!(number, count.to_string(), "{} has {event}", self.name);
            *count += 1;
        }
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        _ = (self.process.kill(), self.process.wait());
    }
}

/// Waits until every client has published more, and that has all arrived.
#[track_caller]
fn wait_for_progress(clients: &mut [(Client, usize)]) {
    clients.iter_mut().for_each(|(client, _)| client.read());
    let goals = Vec::from_iter(clients.iter().map(|(client, target)| (*target, client.confirmed + 10)));
    wait_until("the clients to go on", || {
        clients.iter_mut().for_each(|(client, _)| client.read());
        goals.iter().all(|&(target, goal)| clients[target].0.received >= goal)
    });
}

#[test]
fn clients_of_a_surviving_node_see_no_disconnect_loss_or_repeat() {
    let count = env::var("WEIR_FAULTS").map_or(FAULTS.len(), |count| count.parse().unwrap());
    let mut cluster = Cluster::planned(3, "").with_default_timeout().started();
    let routes = [("pika", 1), ("go", 2), ("paho", 3), ("proton", 0), ("celery", 4)];
    let mut clients = routes.map(|(name, target)| (Client::start(name, routes[target].0, &cluster), target));
    wait_for_progress(&mut clients);

    for round in 0..count {
        let ((fault, hits_leader), victim) = (FAULTS[round % FAULTS.len()], 2 + round as u64 % 2);
        println!("{fault:?} at node {victim}, which leads: {hits_leader}");
        let transfer = format!("cluster transfer-leader {}", if hits_leader { victim } else { SURVIVOR });
        wait_until("the leadership to move", || cluster.weir(SURVIVOR, &transfer).is_ok());
        wait_for_progress(&mut clients);
        match fault {
            Fault::Kill => cluster.kill(victim),
            Fault::Stop => cluster.stop(victim),
            Fault::Pause => cluster[victim].pause(),
            Fault::Isolate => cluster.isolate(victim),
        }
        wait_for_progress(&mut clients);
        match fault {
            Fault::Kill | Fault::Stop => cluster.run(victim),
            Fault::Pause => cluster[victim].signal(Signal::CONT),
            Fault::Isolate => cluster.network.heal(),
        }
        cluster.settle();
    }
    wait_for_progress(&mut clients);
    for (client, _) in &clients {
        println!("{}: {} confirmed, {} received", client.name, client.confirmed, client.received);
    }
}
