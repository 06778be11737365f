//! The HTTP API for operators.

#[allow(dead_code, unused_imports)]
pub(crate) mod model;
