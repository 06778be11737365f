//! The nodes that the leader serves: how they come, what they send, and when they count as gone.

use std::mem;
use std::task::Waker;
use std::time::Duration;

use weir_model::Time;

use super::connection::{Input, ServedConnection};
use super::executor::Executor;
use super::node::ServedNode;
use super::schedule::ConnectionKey;
use super::table::StoredNode;
use crate::session_terms::MqttTraffic;
use crate::wire::{ConnectionId, Frame, Hello, NodeReport, Opening, PortEnd, Request, Upward, decode_items};

/// A connection on which a node has yet to say hello.
pub(super) struct NewPort {
    pub node: u64,
    pub port: PortEnd,
    pub deadline: Time,
}

/// What is to become of a node after one of its frames.
enum LinkEnd {
    Goodbye,
    Unreadable,
}

impl Executor {
    pub(super) fn read_links(&mut self, now: Time, waker: &Waker) {
        for new in mem::take(&mut self.new_ports) {
            new.port.has_heard(waker);
            let is_open = !new.port.is_closed() && now < new.deadline;
            match new.port.next_frame().as_deref().map(Frame::decode) {
                Some(Ok((Frame::Hello(hello), _))) => self.greet(new.node, new.port, hello, now),
                None if is_open => self.new_ports.push(new),
                _ => {}
            }
        }
        for id in Vec::from_iter(self.nodes.keys().copied()) {
            let Some(frames) = self.nodes.get_mut(&id).map(|node| node.read(&self.timeouts, now, waker)) else {
                continue;
            };
            match frames.iter().try_for_each(|frame| self.take_frame(id, frame, now)) {
                Ok(()) if self.nodes[&id].deadline > now => {}
                Ok(()) => self.drop_node(id, Some("it cannot be reached"), now),
                Err(LinkEnd::Goodbye) => self.drop_node(id, None, now),
                Err(LinkEnd::Unreadable) => self.drop_node(id, Some("it has sent what the leader cannot read"), now),
            }
        }
    }

    fn greet(&mut self, id: u64, port: PortEnd, hello: Hello, now: Time) {
        let is_known = self.nodes.get(&id).is_some_and(|node| node.incarnation == hello.incarnation);
        // Such a node would count on from frames that the leader has forgotten, even if it has had no welcome. A hello
        // can also be late, and so understate what its node has had.
        let was_served =
            hello.was_welcomed || hello.epoch == self.epoch || self.dropped.get(&id) == Some(&hello.incarnation);
        self.has_survivors |= hello.is_survivor;
        if hello.epoch > self.epoch {
            // The node has been with a later leader.
            return;
        } else if !is_known && was_served {
            return self.refuse(port);
        } else if !is_known {
            self.drop_node(id, Some("it has started again"), now);
            self.table.add_node(id, hello.incarnation, now);
        }
        let stored = StoredNode { incarnation: hello.incarnation, ..StoredNode::default() };
        let node = self.nodes.entry(id).or_insert_with(|| ServedNode::new(id, stored, now));
        node.deadline = now + self.timeouts.silence;
        node.accept(port, hello, self.epoch);
    }

    /// A node closes its clients when it hears this, so it must hold for every later leader too.
    fn refuse(&mut self, port: PortEnd) {
        self.refusals.push((self.engine().appended(), port));
    }

    /// Closes a node's connections, each after the requests that it has left. There is no `reason` after a goodbye.
    fn drop_node(&mut self, id: u64, reason: Option<&str>, now: Time) {
        let Some(mut node) = self.nodes.remove(&id) else { return };
        if let Some(reason) = reason {
            tracing::warn!(node = id, reason, "giving up on the clients of a node");
        }
        self.dropped.insert(id, node.incarnation);
        node.remove_from(&self.table, now);
        self.host.sessions.count_traffic(MqttTraffic::default(), node.report.traffic);
        for key in node.connections.into_values() {
            let Some(connection) = self.connections.get_mut(&key) else { continue };
            connection.node = None;
            connection.push(Input::Request(Request::Close));
        }
        node.stream.port.into_iter().for_each(|port| self.refuse(port));
    }

    fn take_frame(&mut self, id: u64, frame: &[u8], now: Time) -> Result<(), LinkEnd> {
        let node = self.nodes.get_mut(&id).ok_or(LinkEnd::Unreadable)?;
        match Frame::decode(frame) {
            Ok((Frame::Ack { received, logged }, _)) => {
                node.stream.acknowledge(received);
                node.received_logged = logged;
                Ok(())
            }
            Ok((Frame::Items, items)) => {
                node.stream.received += 1;
                decode_items(items).try_for_each(|item| self.take_item(id, item.map_err(|_| LinkEnd::Unreadable)?, now))
            }
            _ => Err(LinkEnd::Unreadable),
        }
    }

    fn take_item(&mut self, node_id: u64, item: Upward<'_>, now: Time) -> Result<(), LinkEnd> {
        let node = self.nodes.get_mut(&node_id).ok_or(LinkEnd::Unreadable)?;
        let (id, input) = match item {
            Upward::Request(id, request) => {
                node.input_bytes += request.weight();
                (id, Input::Request(request.into_owned()))
            }
            Upward::Notice(id, notice) => (id, Input::Notice(notice)),
            Upward::Claim(id, claim, age_ms) => {
                let is_in_time = self.is_rejoining && !node.has_rejoined && !node.connections.contains_key(&id);
                let opening = claim.opening.filter(|_| is_in_time).ok_or(LinkEnd::Unreadable)?;
                let key = self.add_connection((node_id, id), opening, now.before(Duration::from_millis(age_ms)));
                self.give_turn(key, now, |connection, turn| connection.reclaim(claim.into_owned(), turn));
                return Ok(());
            }
            Upward::Rejoined => {
                node.has_rejoined = true;
                return Ok(());
            }
            Upward::Report(report) => {
                let NodeReport { dropped, traffic, .. } = &report;
                dropped
                    .iter()
                    .for_each(|&(reason, messages)| self.host.services.topics().count_dropped(reason, messages));
                self.host.sessions.count_traffic(*traffic, node.report.traffic);
                node.report = report;
                return Ok(());
            }
            Upward::Goodbye => return Err(LinkEnd::Goodbye),
        };
        let key = match (node.connections.get(&id), &input) {
            (Some(&key), _) => key,
            (None, &Input::Request(Request::Open(opening))) => self.add_connection((node_id, id), opening, now),
            (None, Input::Request(_)) => return Err(LinkEnd::Unreadable),
            (None, Input::Notice(_)) => return Ok(()),
        };
        self.connections.get_mut(&key).map(|connection| connection.push(input)).ok_or(LinkEnd::Unreadable)
    }

    fn add_connection(&mut self, (node, id): (u64, ConnectionId), opening: Opening, opened_at: Time) -> ConnectionKey {
        self.last_key += 1;
        let (key, entry) = (self.last_key, self.schedule.entry(self.last_key));
        self.connections.insert(key, ServedConnection::new((node, id), opening, opened_at, entry, &self.host).into());
        self.nodes.entry(node).and_modify(|node| _ = node.connections.insert(id, key));
        key
    }
}
