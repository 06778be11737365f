//! The engine through its public interface, in virtual time and on a disk in memory.

mod commands;
mod dead_letters;
mod groups;
mod leases;
mod model;
mod power_loss;
mod rig;
mod stealing;
mod storage;
