//! One bridge over all its connections. The broker dials, and this says where and when.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use parking_lot::Mutex;
use weir_gateway::{CLOSED_BY_OPERATOR, ClientIdentity, ClientSession, ConnectionStatus, Output, ProtocolConnection};
use weir_model::{BridgeAddress, BridgeSettings, Time};

use super::backlog;
use super::link::{Link, LinkEnd};
use super::requests::{ProtocolVariant, client_id};
use super::status::BridgeReport;
use crate::context::ServerContext;

const FIRST_DELAY: Duration = Duration::from_millis(100);
const LONGEST_DELAY: Duration = Duration::from_secs(10);

pub struct Bridge {
    pub settings: Arc<BridgeSettings>,
    server: Arc<ServerContext>,
    session_name: String,
    state: Mutex<BridgeState>,
}

#[derive(Default)]
struct BridgeState {
    /// None while a link has it, or there has been no room for it.
    session: Option<ClientSession>,
    link: Option<Link>,
    is_collecting: bool,
    /// It has been removed, or replaced by one with other settings.
    is_retired: bool,
    /// The one to try in place of the first, after a broker has refused that.
    fallback: Option<ProtocolVariant>,
    /// How often all addresses have failed since a connection last did some good.
    failed_rounds: u32,
    next_attempt: Time,
    report: BridgeReport,
}

/// Where and when to connect next.
pub struct BridgeAttempt {
    pub address: BridgeAddress,
    pub not_before: Time,
}

/// The [`Link`] is under the bridge's lock, so that a change of settings can end it and take the session.
struct BridgeConnection {
    bridge: Arc<Bridge>,
}

impl Bridge {
    pub(super) fn new(
        settings: BridgeSettings,
        server: Arc<ServerContext>,
        session: Option<ClientSession>,
        now: Time,
    ) -> Self {
        let state =
            BridgeState { session, report: BridgeReport { since: now, ..Default::default() }, ..Default::default() };
        let session_name = backlog::session_name(&settings.name);
        let bridge = Self { settings: settings.into(), server, session_name, state: state.into() };
        bridge.start_collecting(&mut bridge.state.lock(), now);
        bridge
    }

    fn start_collecting(&self, state: &mut BridgeState, now: Time) {
        match backlog::start_collecting(&self.server, &self.settings, &mut state.session, now) {
            Ok(()) => state.is_collecting = true,
            Err(problem) => state.report.note_problem(&self.settings.name, problem),
        }
        if let Some(record) = state.session.as_ref().and_then(ClientSession::bridge_record) {
            state.report.client_id = Some(client_id(&self.settings, record.id));
            let mut ids = self.server.bridge_ids.write();
            ids.retain(|&id| id != record.id);
            ids.push(record.id);
        }
    }

    /// Ends its connection, and returns its session.
    pub(super) fn retire(&self, now: Time) -> Option<ClientSession> {
        let state = &mut *self.state.lock();
        self.end_link(state, LinkEnd::Stopped, now);
        state.is_retired = true;
        state.session.take()
    }

    /// None once it has been removed or changed. Follow it with [`connection`](Self::connection) or
    /// [`note_failure`](Self::note_failure).
    pub fn next_attempt(&self, now: Time) -> Option<BridgeAttempt> {
        let state = &mut *self.state.lock();
        if !state.is_collecting && !state.is_retired {
            self.start_collecting(state, now);
        }
        let address = self.settings.addresses[state.report.address].clone();
        (!state.is_retired).then_some(BridgeAttempt { address, not_before: state.next_attempt })
    }

    /// The address of the last attempt could not be reached.
    pub fn note_failure(&self, reason: String, now: Time) {
        let state = &mut *self.state.lock();
        self.note_problem(state, &reason);
        self.move_on(state, now);
    }

    /// The state machine for a connection that the last attempt has opened.
    pub fn connection(self: &Arc<Self>, waker: Waker, now: Time) -> Box<dyn ProtocolConnection> {
        let state = &mut *self.state.lock();
        let gateway = backlog::gateway(&self.server, &self.session_name, waker);
        let session = state.session.take().and_then(|it| backlog::attach(&self.server, &gateway, Some(it), now).ok());
        let variant = state.fallback.take().unwrap_or_else(|| ProtocolVariant::first(&self.settings));
        state.link = session.map(|it| Link::new(self.settings.clone(), self.server.clone(), gateway, it, variant, now));
        if state.link.is_none() {
            self.move_on(state, now);
        }
        Box::new(BridgeConnection { bridge: self.clone() })
    }

    pub fn report(&self, now: Time) -> BridgeReport {
        let state = self.state.lock();
        let mut report = state.report.clone();
        if let Some(backlog) =
            state.session.as_ref().or(state.link.as_ref().map(Link::session)).and_then(|it| it.backlog(now))
        {
            (report.backlog, report.backlog_bytes) = (backlog.messages, backlog.bytes);
            (report.waiting_since, report.missed) = (backlog.waiting_since, backlog.missed);
        }
        report
    }

    fn end_link(&self, state: &mut BridgeState, end: LinkEnd, now: Time) {
        let Some(link) = state.link.take() else { return };
        let (variant, was_useful) = (link.variant, link.was_useful(now));
        state.session = link.close(now);
        let was_connected = std::mem::take(&mut state.report.is_connected);
        if was_connected {
            state.report.since = now;
        }
        match end {
            LinkEnd::Stopped => return,
            LinkEnd::VariantRefused => {
                state.fallback = variant.fallback(&self.settings);
                if state.fallback.is_some() {
                    return;
                }
                self.note_problem(state, "the broker does not speak this version of MQTT");
            }
            LinkEnd::Failed(reason) => self.note_problem(state, &reason),
        }
        if was_useful {
            (state.failed_rounds, state.report.address) = (0, self.settings.addresses.len() - 1);
        }
        self.move_on(state, now);
    }

    fn note_problem(&self, state: &mut BridgeState, reason: &str) {
        let problem = format!("{}: {reason}", self.settings.addresses[state.report.address]);
        state.report.note_problem(&self.settings.name, problem);
    }

    /// Goes on to the next address. After the last it waits, for a random time so that many bridges do not return at
    /// once.
    fn move_on(&self, state: &mut BridgeState, now: Time) {
        state.report.address = (state.report.address + 1) % self.settings.addresses.len();
        if state.report.address == 0 {
            let longest = (FIRST_DELAY * 2u32.pow(state.failed_rounds.min(16))).min(LONGEST_DELAY);
            let percent = 50 + (RandomState::new().hash_one(now.as_ms()) % 50) as u32;
            (state.next_attempt, state.failed_rounds) =
                (now + longest * percent / 100, state.failed_rounds.saturating_add(1));
        }
    }
}

impl BridgeConnection {
    /// Runs `act` on the link, which ends if that fails. None if it has ended.
    fn serve<T>(&self, now: Time, act: impl FnOnce(&mut Link, &mut BridgeReport) -> Result<T, LinkEnd>) -> Option<T> {
        let state = &mut *self.bridge.state.lock();
        let result = act(state.link.as_mut()?, &mut state.report);
        result.map_err(|end| self.bridge.end_link(state, end, now)).ok()
    }

    fn close(&self, end: LinkEnd, now: Time) {
        self.serve::<()>(now, |_, _| Err(end));
    }
}

impl ProtocolConnection for BridgeConnection {
    fn receive(&mut self, input: &[u8], now: Time, out: &mut Output) -> usize {
        self.serve(now, |link, report| link.receive(input, report, now, out)).unwrap_or(input.len())
    }

    fn poll(&mut self, now: Time, out: &mut Output) -> ConnectionStatus {
        self.serve(now, |link, report| link.poll(report, now, out)).unwrap_or(ConnectionStatus::Closing)
    }

    /// It sends no DISCONNECT, so that the other broker publishes the will on the `state_topic`.
    fn shut_down(&mut self, _: &'static str, now: Time, _: &mut Output) {
        self.close(LinkEnd::Stopped, now);
    }

    fn close_by_operator(&mut self, now: Time, _: &mut Output) {
        self.close(LinkEnd::Failed(CLOSED_BY_OPERATOR.into()), now);
    }

    fn identity(&self) -> Option<ClientIdentity<'_>> {
        Some(ClientIdentity { client: &self.bridge.session_name, virtual_host: "/", user: None })
    }

    fn disconnected(&mut self, now: Time) {
        self.close(LinkEnd::Failed("the connection was closed".into()), now);
    }
}
