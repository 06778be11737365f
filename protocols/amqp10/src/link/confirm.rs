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
}

/// Writes a disposition for each run of accepted messages, and one for each refusal. Returns the refusals of settled
/// messages, which no disposition can carry.
pub(crate) fn write_confirms(
    results: impl Iterator<Item = (Confirm, Result<(), Refusal>)>,
    out: &mut Output,
) -> Vec<(Confirm, Error)> {
    let mut untold = Vec::new();
    let mut results = results.peekable();
    while let Some((first, result)) = results.next() {
        match result.map_err(Error::from) {
            Ok(()) if first.settled => {}
            Ok(()) => {
                let mut last = first.delivery_id;
                while let Some((next, _)) = results.next_if(|(next, result)| {
                    let follows = next.channel == first.channel && last.checked_add(1) == Some(next.delivery_id);
                    follows && !next.settled && result.is_ok()
                }) {
                    last = next.delivery_id;
                }
                write_disposition(first, last, out, |state| _ = state.described(descriptor::ACCEPTED).empty_list());
            }
            Err(error) if first.settled => untold.push((first, error)),
            Err(error) => write_disposition(first, first.delivery_id, out, |state| {
                state.described(descriptor::REJECTED).list(|fields| error.write(fields));
            }),
        }
    }
    untold
}

fn write_disposition(first: Confirm, last: u32, out: &mut Output, state: impl FnOnce(&mut Writer<'_>)) {
    frame::write(out, first.channel, descriptor::DISPOSITION, |fields| {
        let (as_receiver, settled) = (true, true);
        state(fields.bool(as_receiver).uint(first.delivery_id).uint(last).bool(settled));
    });
}
