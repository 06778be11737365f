//! `weir import rabbitmq`.
//!
//! It applies the topology, then moves the messages, and adds the users last. Until then no application can log in and
//! publish ahead of the backlog, and a broker without users still lets the import itself in.

mod amqp;
mod backlog;
mod report;
mod source;

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Args;
use weir_api::{ImportRequest, ImportResult};

use self::report::ImportReport;
use self::source::{ManagementApi, SourceUrl};
use crate::terminal::spinner;
use crate::{ApiClient, ApiPath, Confirmation, ExitStatus, LoginOptions, OutputFormat};

#[derive(Args)]
pub struct RabbitMqArgs {
    /// A definitions file, or RabbitMQ's management API as http://USER@HOST:15672. The password is in
    /// RABBITMQ_PASSWORD, or is asked for
    #[arg(value_name = "FILE|URL")]
    source: String,
    /// Also move the messages. Each is acknowledged at RabbitMQ once Weir has it on disk
    #[arg(long)]
    messages: bool,
    /// Where to read the messages, as amqp://USER@HOST:5672 or amqps:// [default: the listener that the API names]
    #[arg(long, value_name = "URL", requires = "messages")]
    amqp_url: Option<String>,
    /// For TLS to RabbitMQ: the authorities to trust, in place of the system's
    #[arg(long, value_name = "FILE")]
    source_ca_file: Option<PathBuf>,
    /// Say what would be imported, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Even if no administrator is left
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    confirmation: Confirmation,
}

impl RabbitMqArgs {
    pub(super) fn run(self, api: &ApiClient, out: OutputFormat) -> Result<()> {
        let trust = LoginOptions::trusting(self.source_ca_file.clone());
        let management = self.source.contains("://").then(|| ManagementApi::new(&self.source, &trust)).transpose()?;
        let amqp_url = self.messages.then(|| self.find_amqp_url(management.as_ref())).transpose()?;
        let (definitions, name) = match &management {
            Some(source) => (spinner("Reading", || source.definitions(api.vhost.as_deref()))?, source.url.to_string()),
            None => (
                fs::read_to_string(&self.source).with_context(|| format!("cannot read {}", self.source))?,
                self.source.clone(),
            ),
        };
        let request =
            ImportRequest { definitions, vhost: api.vhost.clone(), force: Some(self.force), ..<_>::default() };
        let send = |request: ImportRequest| {
            let route = ApiPath::to("import").join("rabbitmq");
            spinner("Importing", || api.in_host(None).post::<ImportResult>(route, &request))
                .with_context(|| name.clone())
        };

        let mut result = send(ImportRequest { dry_run: Some(true), ..request.clone() })?;
        let mut backlogs = Vec::new();
        if let Some(url) = &amqp_url {
            backlogs = spinner("Counting", || backlog::count(&result.queues, url, &trust))?;
        }
        if !self.dry_run {
            let apply = |without_users, confirm| {
                send(ImportRequest { without_users: Some(without_users), confirm: Some(confirm), ..request.clone() })
            };
            let first = self.confirmation.if_it_drops(|confirm| apply(self.messages, confirm))?;
            (result.drops, result.left_out) = (first.drops, first.left_out);
            if let Some(url) = &amqp_url {
                backlog::move_all(&mut backlogs, url, &trust, api)?;
                backlog::note_remainders(&mut backlogs, backlog::count(&result.queues, url, &trust)?);
                apply(false, false)?;
            }
        }
        let report = ImportReport::new(result, backlogs, self.dry_run);
        out.show(&report, report.text())?;
        ExitStatus::Refused
            .fail_if(!report.has_all_messages(), "some messages stay at RabbitMQ; mend the cause, and run this again")
    }

    fn find_amqp_url(&self, management: Option<&ManagementApi>) -> Result<SourceUrl> {
        match (&self.amqp_url, management) {
            (Some(url), _) => SourceUrl::parse(url, "amqp", management.map(|it| &it.url)),
            (None, Some(management)) => management.amqp_url(),
            (None, None) => Err(ExitStatus::Usage.because("with a file, --messages needs --amqp-url")),
        }
    }
}
