//! Exchanges over a real engine on a disk in memory.

mod bridge;
mod kinds;
mod rig;
mod topology;
