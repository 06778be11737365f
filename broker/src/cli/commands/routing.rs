//! `weir exchange` and `weir binding`.

use anyhow::Result;
use clap::Subcommand;
use serde_json::json;

use crate::api::model::{Binding, Exchange};
use crate::cli::client::{Client, Route};
use crate::cli::output::{Audience, Report, Row, none, row};
use crate::cli::terminal::Consent;

#[derive(Subcommand)]
pub(in crate::cli) enum ExchangeCommand {
    /// List exchanges
    #[command(visible_alias = "ls")]
    List,
    /// Delete an exchange and its bindings
    Delete {
        /// Its name
        exchange: String,
        #[command(flatten)]
        consent: Consent,
    },
}

impl ExchangeCommand {
    pub(super) fn run(self, api: &Client, out: Audience) -> Result<()> {
        let route = Route::to("exchanges");
        match self {
            Self::List => {
                let exchanges: Vec<Exchange> = api.all(route)?;
                out.show(&exchanges, Report::list(&exchanges, exchange_row, "No exchanges."))
            }
            Self::Delete { exchange, consent } => {
                consent.to(format!("delete the exchange {exchange:?} and its bindings"))?;
                api.delete::<()>(route.join(&exchange))?;
                out.done(format!("Deleted the exchange {exchange:?}."))
            }
        }
    }
}

fn exchange_row(exchange: &Exchange) -> Row {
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
pub(in crate::cli) enum BindingCommand {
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
    /// Delete a binding
    Delete {
        /// As `weir binding list` shows it
        id: String,
        #[command(flatten)]
        consent: Consent,
    },
}

impl BindingCommand {
    pub(super) fn run(self, api: &Client, out: Audience) -> Result<()> {
        let route = Route::to("bindings");
        match self {
            Self::List { source, destination } => {
                let is_filtered = source.is_some() || destination.is_some();
                let bindings: Vec<Binding> =
                    api.all(route.with_some("source", source).with_some("destination", destination))?;
                out.show(&bindings, Report::list(&bindings, binding_row, none("bindings", is_filtered)))
            }
            Self::Delete { id, consent } => {
                consent.to(format!("delete the binding {id}"))?;
                api.delete::<()>(route.join(&id))?;
                out.done(format!("Deleted the binding {id}."))
            }
        }
    }
}

fn binding_row(binding: &Binding) -> Row {
    row![
        "Id" => binding.id,
        "Source" => binding.source,
        "Routing key" => binding.routing_key,
        "To" => binding.destination_type,
        "Destination" => binding.destination,
        "Arguments" => (!binding.arguments.is_empty()).then(|| json!(binding.arguments)),
    ]
}
