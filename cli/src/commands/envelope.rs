//! The options that describe a message apart from its body.

use std::collections::BTreeMap;

use anyhow::Result;
use clap::Args;

use super::assignment;
use crate::ExitStatus;

#[derive(Args)]
pub(super) struct EnvelopeArgs {
    /// The routing key, which groups' filters match
    #[arg(short, long)]
    pub key: Option<String>,
    /// A header or a publisher option; may be repeated
    #[arg(short = 'H', long, value_name = "NAME=VALUE", value_parser = assignment)]
    header: Vec<(String, String)>,
    /// The body's media type, such as application/json
    #[arg(long, value_name = "TYPE")]
    pub content_type: Option<String>,
}

impl EnvelopeArgs {
    /// `more` are the headers that other options stand for.
    pub(super) fn headers(&self, more: impl IntoIterator<Item = (String, String)>) -> Result<BTreeMap<String, String>> {
        let mut headers = BTreeMap::new();
        for (name, value) in self.header.iter().cloned().chain(more) {
            ExitStatus::Usage.fail_if(headers.contains_key(&name), format!("the header {name:?} is given twice"))?;
            headers.insert(name, value);
        }
        Ok(headers)
    }
}
