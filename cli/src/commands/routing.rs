//! `weir exchange` and `weir binding`.

use anyhow::Result;
use clap::Subcommand;
use serde_json::json;
use weir_api::{Binding, DestinationType, Exchange, NewBinding, NewExchange};

use super::{QueueArg, assignment, impact};
use crate::output::{TableRow, none, row};
use crate::{ApiClient, ApiPath, Confirmation, OutputFormat};

#[derive(Subcommand)]
pub enum ExchangeCommand {
    /// List exchanges
    #[command(visible_alias = "ls")]
    List,
    /// Create a durable exchange
    #[command(visible_alias = "add")]
    Create {
        /// Its name
        exchange: String,
        /// How it matches bindings
        #[arg(long, default_value = "direct")]
        #[arg(value_parser = ["direct", "fanout", "topic", "headers", "x-consistent-hash"])]
        r#type: String,
        /// For x-consistent-hash: the header to go by, in place of the routing key
        #[arg(long, value_name = "HEADER")]
        hash_header: Option<String>,
        /// The exchange that takes what no binding matches
        #[arg(long, value_name = "EXCHANGE")]
        alternate: Option<String>,
        /// Only other exchanges and dead letters can send to it
        #[arg(long)]
        internal: bool,
        /// It goes with the last binding from it
        #[arg(long)]
        auto_delete: bool,
        /// A publish to it may have an x-delay
        #[arg(long)]
        delayed: bool,
    },
    /// Delete an exchange and its bindings
    Delete {
        /// Its name
        exchange: String,
        #[command(flatten)]
        confirmation: Confirmation,
    },
}

impl ExchangeCommand {
    pub(super) fn run(self, api: &ApiClient, out: OutputFormat) -> Result<()> {
        let route = ApiPath::to("exchanges");
        match self {
            Self::List => out.list(&api.all(route)?, exchange_row, "No exchanges."),
            Self::Create { exchange: name, r#type, hash_header, alternate, internal, auto_delete, delayed } => {
                let [internal, auto_delete, delayed] = [internal, auto_delete, delayed].map(Some);
                let new =
                    NewExchange { name, r#type: Some(r#type), hash_header, auto_delete, internal, delayed, alternate };
                let created: Exchange = api.post(route, &new)?;
                out.tell(&created, format!("Created the exchange {:?}.", created.name))
            }
            Self::Delete { exchange, confirmation } => {
                let action = format!("delete the exchange {exchange:?}");
                impact::confirm(&confirmation, action, api, route.clone().join(&exchange).join("impact"))?;
                api.delete::<()>(route.join(&exchange))?;
                out.done(format!("Deleted the exchange {exchange:?}."))
            }
        }
    }
}

fn exchange_row(exchange: &Exchange) -> TableRow {
    row![
        "Exchange" => exchange.name,
        "Type" => exchange.r#type,
        "Bindings" => exchange.bindings,
        "Durable" => exchange.durable,
        "Auto-delete" => exchange.auto_delete,
        "Internal" => exchange.internal,
        "Alternate" => exchange.alternate,
    ]
}

#[derive(Subcommand)]
pub enum BindingCommand {
    /// List bindings
    #[command(visible_alias = "ls")]
    List {
        /// Only those from this exchange
        #[arg(long, value_name = "EXCHANGE")]
        source: Option<String>,
        /// Only those to this queue or exchange
        #[arg(long, value_name = "NAME")]
        destination: Option<String>,
    },
    /// Bind a queue, or another exchange, to an exchange
    #[command(visible_alias = "add")]
    Create {
        /// The exchange that messages come from
        source: String,
        /// The queue that they go to
        destination: String,
        /// The key, or for a topic exchange a pattern such as 'orders.*'
        #[arg(default_value = "")]
        routing_key: String,
        /// The destination is an exchange
        #[arg(long)]
        to_exchange: bool,
        /// What a headers exchange matches. A value is text, unless it is a JSON number or flag. May be repeated
        #[arg(long = "argument", value_name = "NAME=VALUE", value_parser = assignment)]
        arguments: Vec<(String, String)>,
    },
    /// Delete a binding
    Delete {
        /// As `weir binding list` shows it
        id: String,
        #[command(flatten)]
        confirmation: Confirmation,
    },
}

impl BindingCommand {
    pub(super) fn run(self, api: &ApiClient, out: OutputFormat) -> Result<()> {
        let route = ApiPath::to("bindings");
        match self {
            Self::List { source, destination } => {
                let if_empty = none("bindings", source.is_some() || destination.is_some());
                let route = route.with_some("source", source).with_some("destination", destination);
                out.list(&api.all(route)?, binding_row, if_empty)
            }
            Self::Create { source, destination, routing_key, to_exchange, arguments } => {
                let typed =
                    |(name, text): (_, String)| (name, serde_json::from_str(&text).unwrap_or_else(|_| text.into()));
                let (destination, kind) = match to_exchange {
                    true => (destination, DestinationType::Exchange),
                    false => (QueueArg::from(destination.as_str()).0, DestinationType::Queue),
                };
                let (routing_key, arguments) = (Some(routing_key), Some(arguments.into_iter().map(typed).collect()));
                let new = NewBinding { source, destination, destination_type: Some(kind), routing_key, arguments };
                let created: Binding = api.post(route, &new)?;
                out.tell(&created, format!("Created the binding {}.", created.id))
            }
            Self::Delete { id, confirmation } => {
                impact::confirm(
                    &confirmation,
                    format!("delete the binding {id}"),
                    api,
                    route.clone().join(&id).join("impact"),
                )?;
                api.delete::<()>(route.join(&id))?;
                out.done(format!("Deleted the binding {id}."))
            }
        }
    }
}

fn binding_row(binding: &Binding) -> TableRow {
    row![
        "Id" => binding.id,
        "Source" => binding.source,
        "Routing key" => binding.routing_key,
        "To" => binding.destination_type,
        "Destination" => binding.destination,
        "Arguments" => (!binding.arguments.is_empty()).then(|| json!(binding.arguments)),
    ]
}
