//! Schedules on a real engine, in virtual time.

mod changes;
mod clock;
mod crashes;
mod daylight_saving;
mod refusals;
mod rig;
