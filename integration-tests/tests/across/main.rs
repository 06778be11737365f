//! What must hold whichever protocols the publishers and the consumers speak.

mod bounds;
mod clients;
mod removing;
mod restarts;
mod sharing;
mod streams;
