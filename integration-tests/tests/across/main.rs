//! What must hold whichever protocols the publishers and the consumers speak.

mod clients;
mod restarts;
mod sharing;
