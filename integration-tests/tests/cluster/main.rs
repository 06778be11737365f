//! Several real brokers as one cluster, with a proxy between them that can cut any link.

mod faults;
mod history;
mod majority;
mod members;
mod mistakes;
mod serving;
