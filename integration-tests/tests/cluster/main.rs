//! Several real brokers as one cluster, with a proxy between them that can cut any link.

mod bridges;
mod damage;
mod disk;
mod draining;
mod failover;
mod fan_out;
mod faults;
mod files;
mod history;
mod load;
mod majority;
mod membership;
mod metadata;
mod misconfiguration;
mod rejoining;
mod schedules;
mod serving;
