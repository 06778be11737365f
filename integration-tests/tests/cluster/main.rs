//! Several real brokers as one cluster, with a proxy between them that can cut any link.

mod faults;
mod history;
mod members;
mod serving;
