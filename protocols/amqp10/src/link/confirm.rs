//! Tells publishers what became of their messages.

use weir_core::Refusal;
use weir_session::Output;

use crate::codec::{Writer, descriptor, frame};
use crate::error::Error;

/// Names a published message while the core decides on it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Confirm {
    pub channel: u16,
    pub handle: u32,
    pub delivery_id: u32,
    /// The client sent it settled, and expects no disposition.
    pub settled: bool,
    /// The outcome goes out unsettled. With no link recovery, nothing need be kept until the client settles.
    pub settles_second: bool,
}

pub(crate) enum Fate {
    Accepted,
    /// It was routed nowhere, which is no error.
    Released,
    Rejected(Error),
}

impl From<Result<(), Refusal>> for Fate {
    fn from(result: Result<(), Refusal>) -> Self {
        match result {
            Ok(()) => Self::Accepted,
            Err(Refusal::Unroutable(_)) => Self::Released,
            Err(refusal) => Self::Rejected(refusal.into()),
        }
    }
}

impl Confirm {
    /// Whether one disposition can answer for this and for the run from `first` to `last`.
    fn continues(&self, first: &Self, last: u32) -> bool {
        let is_alike = self.channel == first.channel && self.settles_second == first.settles_second;
        is_alike && !self.settled && last.checked_add(1) == Some(self.delivery_id)
    }
}

/// Writes a disposition for each run of accepted messages, and one for each other. Returns the refusals of settled
/// messages, which no disposition can carry.
pub(crate) fn write_confirms(fates: impl Iterator<Item = (Confirm, Fate)>, out: &mut Output) -> Vec<(Confirm, Error)> {
    let mut untold = Vec::new();
    let mut fates = fates.peekable();
    while let Some((first, fate)) = fates.next() {
        let mut last = first.delivery_id;
        match fate {
            Fate::Rejected(error) if first.settled => untold.push((first, error)),
            _ if first.settled => {}
            Fate::Accepted => {
                while let Some((next, _)) =
                    fates.next_if(|(next, fate)| matches!(fate, Fate::Accepted) && next.continues(&first, last))
                {
                    last = next.delivery_id;
                }
                write_disposition(first, last, out, |state| _ = state.described(descriptor::ACCEPTED).empty_list());
            }
            Fate::Released => {
                write_disposition(first, last, out, |state| _ = state.described(descriptor::RELEASED).empty_list())
            }
            Fate::Rejected(error) => write_disposition(first, last, out, |state| {
                state.described(descriptor::REJECTED).list(|fields| error.write(fields));
            }),
        }
    }
    untold
}

fn write_disposition(first: Confirm, last: u32, out: &mut Output, state: impl FnOnce(&mut Writer<'_>)) {
    frame::write(out, first.channel, descriptor::DISPOSITION, |fields| {
        let (as_receiver, settled) = (true, !first.settles_second);
        state(fields.bool(as_receiver).uint(first.delivery_id).uint(last).bool(settled));
    });
}
