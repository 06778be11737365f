//! Declaring a queue that exists.

use super::{Groups, Turn};
use crate::arguments::same;
use crate::record::Change;
use crate::{QueueArguments, Refusal};

impl Groups {
    /// The first declaration sets the arguments, even of a queue that a publish or the configuration made. Later
    /// ones must repeat them, except that a `$queue/` address with none takes the queue as it is.
    pub(crate) fn declare(
        &mut self,
        arguments: &QueueArguments,
        plain: bool,
        turn: &mut Turn<'_>,
    ) -> Result<(), Refusal> {
        let ledger = &turn.contents.ledger;
        if ledger.deleted || (!plain && *arguments == QueueArguments::default()) {
            return Ok(());
        }
        if let Some(earlier) = &ledger.arguments {
            return arguments.check_same_as(earlier);
        }
        same("x-queue-type", arguments.mode.or(Some(ledger.mode)), Some(ledger.mode))?;
        turn.change(Change::Declare(arguments.clone()));
        self.resume(turn);
        Ok(())
    }
}
