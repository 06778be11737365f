//! Tells publishers what became of their messages.

use weir_gateway::{Confirm, Output, PublishResult};
use weir_model::Refusal;

use crate::codec::error::Error;
use crate::codec::{Writer, descriptor, frame};
use crate::context::PublishToken;

/// Writes a disposition for each run of accepted messages, and one for each other. Returns the refusals of settled
/// messages, which no disposition can carry.
pub(crate) fn write_confirms(
    confirms: impl Iterator<Item = Confirm<PublishToken>>,
    out: &mut Output,
) -> Vec<(PublishToken, Error)> {
    let mut unreported = Vec::new();
    let mut confirms = confirms.peekable();
    while let Some(Confirm { token: first, result, barrier }) = confirms.next() {
        out.hold_until(barrier);
        let mut last = first.delivery_id;
        match result {
            // A `$cancel` that has lost its race is no reason to end the link.
            PublishResult::Refused(Refusal::TooLate(_)) if first.settled => {}
            PublishResult::Refused(refusal) | PublishResult::Misdirected(refusal) if first.settled => {
                unreported.push((first, refusal.into()))
            }
            _ if first.settled => {}
            PublishResult::Accepted | PublishResult::AcceptedAs(_) => {
                while let Some(next) = confirms
                    .next_if(|next| next.result == PublishResult::Accepted && next.token.continues(&first, last))
                {
                    out.hold_until(next.barrier);
                    last = next.token.delivery_id;
                }
                write_accepted(first, last, out);
            }
            PublishResult::Unroutable => {
                write_disposition(first, last, out, |state| _ = state.described(descriptor::RELEASED).empty_list())
            }
            PublishResult::Refused(refusal) | PublishResult::Misdirected(refusal) => {
                write_disposition(first, last, out, |state| {
                    state.described(descriptor::REJECTED).list(|fields| Error::from(refusal).write(fields));
                })
            }
        }
    }
    unreported
}

pub(super) fn write_accepted(first: PublishToken, last: u32, out: &mut Output) {
    write_disposition(first, last, out, |state| _ = state.described(descriptor::ACCEPTED).empty_list());
}

fn write_disposition(first: PublishToken, last: u32, out: &mut Output, state: impl FnOnce(&mut Writer<'_>)) {
    frame::write(out, first.channel, descriptor::DISPOSITION, |fields| {
        let (as_receiver, settled) = (true, !first.settles_second);
        state(fields.bool(as_receiver).uint(first.delivery_id).uint(last).bool(settled));
    });
}
