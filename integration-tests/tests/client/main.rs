//! `weir-client` against the real broker.

mod connections;
mod consumers;
mod failures;
mod harness;
mod job_control;
mod leases;
mod proxy;
mod publishing;
mod readers;
mod refusals;
mod stopping;
mod subscribers;
