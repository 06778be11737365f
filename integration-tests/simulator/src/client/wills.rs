//! An MQTT client's wills, and the DISCONNECT that withdraws one.

use super::SimClient;
use crate::rng::Odds;
use crate::socket::{SimSocket, StepContext};
use crate::wire::Will;
use crate::workload::{Message, Origin, REGIONS, Resend, Route};

impl SimClient {
    /// The will for a connection that has just been opened, if this client has wills.
    pub(super) fn new_will(&mut self, context: &mut StepContext<'_>) -> Option<Will> {
        let delay = self.spec.will_delay?;
        // The broker does not retry a will that a full queue or backlog has refused.
        let may_be_refused =
            context.features.fan_out.is_some_and(|fan_out| fan_out.capped_refuses) || context.features.backlogs_refuse;
        let message = Message {
            number: context.oracle.next_number(),
            origin: Origin::Will,
            route: if !may_be_refused && context.rng.coin_flip() { Route::Topic } else { Route::Jobs },
            region: context.rng.pick(&REGIONS),
            ordering_key: None,
            fairness_key: None,
            has_cancel_id: false,
            delay_ms: None,
            time_to_live: None,
            has_label: false,
            resend: Resend::Never,
            filler_bytes: context.behavior.filler_bytes(context.rng),
        };
        note!("{} has the will #{}: {message:?}", self.name, message.number);
        self.connection().will = Some(message.number);
        let may_be_taken_over = self.may_be_taken_over(context);
        context.oracle.will_sent(&self.name, message, delay, may_be_taken_over, context.now);
        Some(Will { topic: message.address(), body: message.body(), delay })
    }

    /// May send DISCONNECT, and returns whether it did. It does so only if the broker will not close first.
    pub(super) fn disconnect(&mut self, context: &mut StepContext<'_>) -> bool {
        let is_open = self.connection().is_ready && self.connection().socket.is_served();
        let is_quiet = is_open && self.unconfirmed.is_empty() && !self.may_be_taken_over(context);
        let Some(will) = self.connection().will.filter(|_| is_quiet && !context.rng.chance(Odds(3))) else {
            return false;
        };
        note!("{} sends DISCONNECT", self.name);
        context.oracle.disconnect_sent(will);
        self.send(|codec, out| codec.disconnect(out));
        self.connection().socket.note_disconnect(will);
        self.connection().is_disconnecting = true;
        true
    }

    /// Returns whether the client did anything.
    pub(super) fn await_close(&mut self, context: &mut StepContext<'_>, abandoned: &mut Vec<SimSocket>) -> bool {
        self.read(context).unwrap_or_else(|| {
            abandoned.push(self.leave(true, context));
            true
        })
    }

    fn may_be_taken_over(&self, context: &StepContext<'_>) -> bool {
        // A node's requests outlast the leader.
        self.stray_connect.is_some_and(|it| context.oracle.is_cluster || it == context.oracle.incarnation())
    }
}
