//! The leader's end of one client's connection: a gateway, and all that the client has made with it.

mod reclaim;
mod requests;

use std::collections::{BTreeMap, VecDeque};
use std::mem;

use weir_access::{LoginCheck, RightsChange};
use weir_model::{LeaveReason, Time};

use super::consumer::ServedConsumer;
use super::directory::{LinkHost, ListedConnection};
use super::outbox::Durability;
use super::publisher::ServedPublisher;
use super::schedule::ScheduleEntry;
use super::session::ServedSession;
use super::turn::Turn;
use crate::connection::Gateway;
use crate::protocol::ClientIdentity;
use crate::sessions::label;
use crate::wire::{ConnectionId, ConsumerId, Event, Notice, Opening, Request, RightsUpdate};

/// A connection's turn ends once its requests have cost this much.
const TURN_COST: usize = 64 << 10;
/// What any request costs, as the bytes of publishes that take as long.
const REQUEST_COST: usize = 1 << 10;

pub(super) struct ServedConnection {
    /// None once its node has gone.
    pub node: Option<u64>,
    pub id: ConnectionId,
    pub schedule: ScheduleEntry,
    /// Notices keep their places, since credit for a fetch must not overtake a publish.
    inputs: VecDeque<Input>,
    /// The [weight](Request::weight) of the requests among them.
    pub input_bytes: usize,
    /// What the first request waits for.
    wait: Option<Wait>,
    gateway: Gateway,
    listing: Option<Box<dyn ListedConnection>>,
    has_entered: bool,
    publisher: Option<Box<ServedPublisher>>,
    consumers: BTreeMap<ConsumerId, Box<ServedConsumer>>,
    session: Option<Box<ServedSession>>,
    told: ToldState,
    pub is_closed: bool,
}

pub(super) enum Input {
    Request(Request),
    Notice(Notice),
}

enum Wait {
    Login(LoginCheck),
    /// Since this time.
    ClientId(Time),
}

/// What its node has been told.
#[derive(Default)]
struct ToldState {
    is_blocked: bool,
    is_revoked: bool,
    is_closed_by_operator: bool,
}

impl ServedConnection {
    pub(super) fn new(
        (node, id): (u64, ConnectionId),
        Opening { protocol, peer }: Opening,
        opened_at: Time,
        schedule: ScheduleEntry,
        host: &LinkHost,
    ) -> Self {
        Self {
            node: Some(node),
            id,
            inputs: VecDeque::new(),
            input_bytes: 0,
            wait: None,
            gateway: Gateway::for_link(&host.services, protocol, peer.to_string().into(), schedule.waker.clone()),
            listing: host.connections.as_ref().map(|it| it.list(protocol, peer, opened_at, schedule.waker.clone())),
            schedule,
            has_entered: false,
            publisher: None,
            consumers: BTreeMap::new(),
            session: None,
            told: ToldState::default(),
            is_closed: false,
        }
    }

    pub(super) fn push(&mut self, input: Input) {
        if let Input::Request(request) = &input {
            self.input_bytes += request.weight();
        }
        self.inputs.push_back(input);
        self.schedule.waker.wake_by_ref();
    }

    /// Whether it needs another turn without being woken.
    pub(super) fn has_work(&mut self) -> bool {
        match self.inputs.front() {
            None => false,
            Some(Input::Request(Request::Publish(_))) => !self.publisher.as_mut().is_some_and(|it| it.must_pause()),
            Some(_) => match &self.wait {
                Some(Wait::Login(login)) => login.check(&self.schedule.waker).is_some() || self.is_closing(),
                Some(Wait::ClientId(_)) => false,
                None => true,
            },
        }
    }

    /// Whether it waits for a client id, which any wake may have freed.
    pub(super) fn awaits_client_id(&self) -> bool {
        matches!(self.wait, Some(Wait::ClientId(_)))
    }

    fn is_closing(&self) -> bool {
        matches!(self.inputs.back(), Some(Input::Request(Request::Close)))
    }

    /// Carries out its next requests, and returns what they have cost.
    pub(super) fn execute(&mut self, turn: &mut Turn<'_>) -> usize {
        let mut cost = 0;
        self.review_rights(turn);
        while cost < TURN_COST
            && !self.is_closed
            && let Some(input) = self.inputs.pop_front()
        {
            let request = match input {
                Input::Request(request) => request,
                Input::Notice(notice) => {
                    self.take_notice(notice, turn.now);
                    continue;
                }
            };
            self.input_bytes -= request.weight();
            cost += REQUEST_COST + request.weight();
            if let Some(rest) = self.execute_request(request, turn) {
                self.input_bytes += rest.weight();
                self.inputs.push_front(Input::Request(rest));
                break;
            }
        }
        if self.inputs.is_empty() {
            self.inputs.shrink_to(1);
        }
        cost
    }

    fn take_notice(&mut self, notice: Notice, now: Time) {
        match notice {
            Notice::Credit(id, credit) => self.consumers.get_mut(&id).into_iter().for_each(|it| it.credit = credit),
            Notice::Report(report) => _ = self.listing.as_ref().map(|listing| listing.send_report(report)),
            notice => _ = self.session.as_mut().map(|session| session.take_notice(notice, now)),
        }
    }

    /// Sends its deliveries, and whatever else has happened to it.
    pub(super) fn poll(&mut self, turn: &mut Turn<'_>) {
        self.review_rights(turn);
        for (id, _) in self.consumers.extract_if(.., |_, served| served.consumer.is_deleted()) {
            turn.send(Event::QueueDeleted(id), Durability::Committed);
        }
        if !self.told.is_revoked {
            self.consumers.iter_mut().for_each(|(&id, served)| served.poll(id, turn));
            self.session.iter_mut().for_each(|session| session.poll(&mut self.gateway, turn));
        }
        let backpressure =
            self.publisher.as_mut().map(|publisher| publisher.backpressure(turn.now)).unwrap_or_default();
        turn.wake_by(backpressure.retry_at);
        if mem::replace(&mut self.told.is_blocked, backpressure.is_blocked) != backpressure.is_blocked {
            turn.send(Event::Blocked(backpressure.is_blocked), Durability::Prompt);
        }
        let is_closed_by_operator = self.listing.as_ref().is_some_and(|it| it.is_closed_by_operator());
        if is_closed_by_operator && !mem::replace(&mut self.told.is_closed_by_operator, true) {
            turn.send(Event::ClosedByOperator, Durability::Prompt);
        }
        if self.listing.as_ref().is_some_and(|it| it.take_report_request()) {
            turn.send(Event::ReportWanted, Durability::Prompt);
        }
    }

    fn review_rights(&mut self, turn: &mut Turn<'_>) {
        if self.has_entered && !self.told.is_revoked {
            match self.gateway.review_rights(turn.now) {
                RightsChange::Unchanged => {}
                change => self.tell_rights(change, turn),
            }
            turn.wake_by(self.gateway.login_expires_at(turn.now).filter(|&expiry| turn.now < expiry));
        }
    }

    /// Ends what the user may no longer have, and tells the node.
    fn tell_rights(&mut self, change: RightsChange, turn: &mut Turn<'_>) {
        let (gateway, now) = (&self.gateway, turn.now);
        let mut update = RightsUpdate { change, login: None, denied_consumers: Vec::new(), has_lost_topics: false };
        self.told.is_revoked = matches!(change, RightsChange::Revoked(_));
        if !self.told.is_revoked {
            for (&id, served) in &mut self.consumers {
                if let Err(refusal) = gateway.may_consume(served.consumer.permit()) {
                    served.consumer.retire(now);
                    update.denied_consumers.push((id, refusal));
                }
            }
            let dropped =
                self.session.as_mut().and_then(|it| it.with(|session, _| session.drop_denied_topics(gateway, now))?);
            (update.login, update.has_lost_topics) = (Some(gateway.principal().summary()), dropped.is_some());
        }
        turn.send(Event::Rights(update.into()), Durability::Logged);
    }

    fn identify(&mut self) {
        let lag_gauge = self.session.as_mut().and_then(|it| it.with(|session, _| session.lag_gauge())?);
        let client = self.session.as_ref().map_or(self.gateway.client(), |session| label(session.client_id()));
        if let Some(listing) = &self.listing {
            listing.identify(ClientIdentity { client, ..self.gateway.identity() }, lag_gauge);
        }
    }

    /// Releases whatever its node has not.
    fn close(&mut self, now: Time) {
        mem::take(&mut self.consumers).into_values().for_each(|served| served.consumer.close(now, LeaveReason::Lost));
        self.session.take().into_iter().for_each(|session| session.detach(None, now));
        self.gateway.close(now);
        self.is_closed = true;
    }
}
