//! The engine through its public interface, in virtual time and on a disk in memory.

mod admin;
mod clock;
mod commands;
mod counters;
mod damage;
mod dead_letters;
mod declaring;
mod disk_space;
mod drops;
mod exchanges;
mod filters;
mod groups;
mod jobs;
mod kept;
mod kinds;
mod leases;
mod loading;
mod model;
mod power_loss;
mod retention;
mod rig;
mod stealing;
mod storage;
mod streams;
mod syncing;
mod tables;
