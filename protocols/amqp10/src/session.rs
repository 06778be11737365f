//! A session: the links on one channel, and the frames that they share.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::mem;

use weir_gateway::{ChannelReport, Output, RoundRobin};
use weir_model::{LeaveReason, Outcome, Refusal, Time};

use crate::codec::error::{Condition, Error, Result};
use crate::codec::performative::{Attach, Begin, DeliveryState, Disposition, Flow, Performative, Role, Transfer};
use crate::codec::{EncodedValue, descriptor, frame};
use crate::context::ConnectionContext;
use crate::link::{self, ConsumingLink, Link, TransferSender, write_detach};
use crate::management::PendingResponse;
use crate::window::SessionWindows;

/// A rejection's reason is copied for each delivery in its range.
const MAX_REASON_BYTES: usize = 1024;
/// Of the management node, that wait for the client to give credit.
const MAX_RESPONSES: usize = 128;

/// The broker begins no session and attaches no link of its own, so it uses the client's channel and handles.
pub(crate) struct Session {
    sender: TransferSender,
    links: BTreeMap<u32, Link>,
    turns: RoundRobin<u32>,
    responses: VecDeque<PendingResponse>,
}

impl Session {
    pub(crate) fn begin(channel: u16, begin: &Begin, cx: &ConnectionContext, out: &mut Output) -> Self {
        let windows = SessionWindows::new(channel, begin);
        frame::write(out, channel, descriptor::BEGIN, |fields| {
            windows.write_for_begin(fields.ushort(channel));
            fields.uint(handle_max(cx));
        });
        Self {
            sender: TransferSender::new(windows, cx.frame_bytes),
            links: BTreeMap::new(),
            turns: RoundRobin::default(),
            responses: VecDeque::new(),
        }
    }

    /// Acts on a frame that is about a link. The connection handles `begin`, `end`, `open` and `close`.
    pub(crate) fn handle(
        &mut self,
        performative: &Performative<'_>,
        cx: &mut ConnectionContext,
        out: &mut Output,
    ) -> Result<()> {
        match performative {
            Performative::Transfer(transfer) => self.transfer(transfer, cx, out),
            Performative::Disposition(disposition) => self.disposition(disposition, cx, out),
            Performative::Flow(flow) => self.flow(flow, out),
            Performative::Attach(attach) => self.attach(attach, cx, out),
            &Performative::Detach { handle, closed, has_error } => {
                self.detach(handle, closed, link::leave_reason(has_error), cx, out)
            }
            _ => Ok(()),
        }
    }

    fn attach(&mut self, attach: &Attach<'_>, cx: &mut ConnectionContext, out: &mut Output) -> Result<()> {
        let (handle, highest) = (attach.handle, handle_max(cx));
        if handle > highest {
            return Err(Condition::Framing.because(format!("handle {handle} is over the limit of {highest}")));
        }
        if self.links.contains_key(&handle) {
            return Err(Condition::HandleInUse.because(format!("handle {handle} is in use")));
        }
        if cx.attaching.is_none() {
            cx.gateway.check_room("links on a connection", cx.links, cx.gateway.limits().links, cx.now)?;
        }
        if let Some(link) = link::attach(attach, cx, &mut self.sender.windows, out)? {
            self.links.insert(handle, link);
            cx.links += 1;
        }
        Ok(())
    }

    fn detach(
        &mut self,
        handle: u32,
        closed: bool,
        leave_reason: LeaveReason,
        cx: &mut ConnectionContext,
        out: &mut Output,
    ) -> Result<()> {
        let link = self.links.remove(&handle).ok_or_else(|| unattached(handle))?;
        cx.links -= 1;
        let is_owed_reply = !matches!(link, Link::Detached);
        self.sender.forget(handle);
        link.close(cx, leave_reason);
        if is_owed_reply {
            out.hold_until(cx.gateway.caught_up());
            write_detach(self.sender.windows.channel(), handle, closed, None, out);
        }
        Ok(())
    }

    /// Detaches a publishing link from the broker's side.
    pub(crate) fn detach_publisher(
        &mut self,
        handle: u32,
        error: &Error,
        cx: &mut ConnectionContext,
        out: &mut Output,
    ) {
        if let Some(link @ Link::Publishing(_)) = self.links.get_mut(&handle) {
            mem::replace(link, Link::Detached).close(cx, LeaveReason::Left);
            write_detach(self.sender.windows.channel(), handle, true, Some(error), out);
        }
    }

    /// Detaches each link that consumes what its user no longer may.
    pub(crate) fn review_rights(&mut self, cx: &mut ConnectionContext, out: &mut Output) {
        for (&handle, slot) in &mut self.links {
            if let Link::Consuming(link) = slot
                && let Err(refusal) = cx.gateway.may_consume(link.consumer.permit())
            {
                tracing::warn!(client = ?cx.gateway.client(), reason = %refusal, "detaching an AMQP 1.0 link");
                mem::replace(slot, Link::Detached).close(cx, LeaveReason::Lost);
                self.sender.forget(handle);
                write_detach(self.sender.windows.channel(), handle, true, Some(&refusal.into()), out);
            }
        }
    }

    fn flow(&mut self, flow: &Flow, out: &mut Output) -> Result<()> {
        self.sender.windows.update(flow);
        match flow.handle {
            Some(handle) => match self.links.get_mut(&handle).ok_or_else(|| unattached(handle))? {
                Link::Publishing(link) => link.flow(flow, &mut self.sender.windows, out),
                Link::Consuming(link) => link.flow(flow),
                Link::Responses(link) => link.flow(flow),
                Link::Detached => {}
            },
            None if flow.echo => self.sender.windows.write_flow(None, out),
            None => {}
        }
        Ok(())
    }

    fn transfer(&mut self, transfer: &Transfer<'_>, cx: &mut ConnectionContext, out: &mut Output) -> Result<()> {
        self.sender.windows.count_received(out);
        let response = match self.links.get_mut(&transfer.handle).ok_or_else(|| unattached(transfer.handle))? {
            Link::Publishing(link) => link.transfer(transfer, cx, &mut self.sender.windows, out)?,
            Link::Detached => None,
            _ => return Err(Condition::IllegalState.because("a transfer came from a link's receiver")),
        };
        let Some(response) = response else { return Ok(()) };
        self.responses.push_back(response);
        self.send_responses(out);
        Ok(cx.gateway.check_room("unread management responses", self.responses.len(), MAX_RESPONSES, cx.now)?)
    }

    fn send_responses(&mut self, out: &mut Output) {
        self.sender.resume(out);
        for link in self.links.values_mut() {
            if let Link::Responses(link) = link {
                link.poll(&mut self.responses, &mut self.sender, out);
            }
        }
    }

    fn disposition(&mut self, disposition: &Disposition<'_>, cx: &ConnectionContext, out: &mut Output) -> Result<()> {
        let &Disposition { role, first, last, settled, state } = disposition;
        // The broker keeps nothing about a publish once it has answered, so a sender has nothing to add.
        if role == Role::Sender || (state == DeliveryState::Undecided && !settled) {
            return Ok(());
        }
        let (outcome, confirmed_as) = match state {
            DeliveryState::Accepted => (Outcome::Ack, descriptor::ACCEPTED),
            DeliveryState::Released | DeliveryState::Undecided => (Outcome::Release, descriptor::RELEASED),
            DeliveryState::Modified { delivery_failed, annotations, .. } => {
                let at_once = if delivery_failed { Outcome::Nack } else { Outcome::Release };
                (postponement(annotations, cx).unwrap_or(at_once), descriptor::MODIFIED)
            }
            DeliveryState::Rejected(reason) => {
                let reason = reason.map(|text| text[..text.floor_char_boundary(MAX_REASON_BYTES)].to_owned());
                (Outcome::Reject(reason), descriptor::REJECTED)
            }
            DeliveryState::Transactional => return Err(Refusal::Unsupported("a transaction").into()),
        };
        let mut awaited = BTreeSet::new();
        self.sender.take_unsettled(first, last, |handle, ack_token| {
            awaited.extend((!settled).then_some(handle));
            if let Some(Link::Consuming(link)) = self.links.get_mut(&handle) {
                if matches!(state, DeliveryState::Modified { undeliverable_here: true, .. }) {
                    link.consumer.exclude(ack_token);
                }
                link.consumer.settle(ack_token, outcome.clone());
            }
        });
        // In receiver settle mode `second`, the client waits for the broker to settle, and takes that as final.
        for handle in awaited {
            if let Some(Link::Consuming(link)) = self.links.get_mut(&handle) {
                link.consumer.send_settlements(cx.now);
                out.hold_until(link.consumer.barrier());
            }
        }
        if !settled {
            frame::write(out, self.sender.windows.channel(), descriptor::DISPOSITION, |fields| {
                let (as_receiver, settled) = (false, true);
                fields.bool(as_receiver).uint(first).uint(last).bool(settled).described(confirmed_as).empty_list();
            });
        }
        Ok(())
    }

    /// Writes deliveries. When a link uses up the window or the output's room, the next poll starts after it.
    pub(crate) fn poll(&mut self, cx: &mut ConnectionContext, out: &mut Output) {
        self.responses.iter_mut().for_each(|response| response.advance(&mut cx.gateway));
        self.send_responses(out);
        self.turns.serve(&mut self.links, |handle, slot| {
            let Link::Consuming(link) = slot else { return false };
            let could_send = self.sender.can_send(out);
            link.poll(cx, &mut self.sender, out);
            let used_up_room = could_send && !self.sender.can_send(out);
            if link.consumer.is_deleted() {
                *slot = Link::Detached;
                self.sender.forget(handle);
                out.hold_until(cx.gateway.barrier());
                let error = Condition::ResourceDeleted.because("the queue was deleted");
                write_detach(self.sender.windows.channel(), handle, true, Some(&error), out);
            }
            used_up_room
        });
    }

    /// When the first of its consumers counts as stale.
    pub(crate) fn consumer_timeout_at(&self, last_heard: Time) -> Option<Time> {
        self.consuming().filter_map(|link| link.consumer.consumer_timeout_at(last_heard)).min()
    }

    pub(crate) fn ack_deadline(&self) -> Option<Time> {
        self.consuming().filter_map(|link| link.consumer.ack_deadline()).min()
    }

    pub(crate) fn report(&self) -> ChannelReport {
        let consumers = Vec::from_iter(self.consuming().map(|link| (link.name.clone(), link.consumer.report())));
        let (number, unsettled) = (self.sender.windows.channel(), consumers.iter().map(|(_, it)| it.unsettled).sum());
        ChannelReport { number, unsettled, consumers, ..ChannelReport::default() }
    }

    fn consuming(&self) -> impl Iterator<Item = &ConsumingLink> {
        self.links.values().filter_map(|link| if let Link::Consuming(link) = link { Some(&**link) } else { None })
    }

    pub(crate) fn close(self, cx: &mut ConnectionContext, leave_reason: LeaveReason) {
        cx.links -= self.links.len();
        self.links.into_values().for_each(|link| link.close(cx, leave_reason));
    }
}

fn unattached(handle: u32) -> Error {
    Condition::UnattachedHandle.because(format!("handle {handle} is not attached"))
}

/// The nack that the annotations of `modified` ask for, if they name a delay. A disposition cannot be refused.
fn postponement(annotations: EncodedValue<'_>, cx: &ConnectionContext) -> Option<Outcome> {
    let named = annotations.map().ok()?.core_values();
    let postponed = Outcome::postponed(named.map(|(name, value)| (name.strip_prefix("x-opt-").unwrap_or(name), value)));
    let log = |reason: &Refusal| tracing::warn!(client = ?cx.gateway.client(), %reason, "ignored the delay of a nack");
    postponed.inspect_err(log).ok()?
}

/// Enough for one session to have all of the connection's links.
fn handle_max(cx: &ConnectionContext) -> u32 {
    u32::try_from(cx.gateway.limits().links.saturating_sub(1)).unwrap_or(u32::MAX)
}
