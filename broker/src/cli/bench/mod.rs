//! `weir bench`: puts load on any broker, and checks that what it confirms arrives.

mod consumer;
mod endpoint;
mod line;
mod options;
mod outcome;
mod publisher;
mod run;
mod stamp;
mod tally;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, Result, bail};
use futures_util::{StreamExt, TryStreamExt, stream};
use indicatif::HumanCount;
use tokio::runtime::Runtime;
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinSet;
use tokio::time::{interval, timeout};

use self::consumer::Consumer;
use self::endpoint::Endpoint;
pub(super) use self::options::Options;
use self::outcome::Outcome;
use self::publisher::Publisher;
use self::run::Run;
use self::tally::Latencies;
use super::exit::Exit;
use super::identity::Identity;
use super::output::{Audience, counted};
use super::terminal;
use crate::service::Stop;

const HANDSHAKES_AT_ONCE: usize = 32;

pub(super) fn run(options: Options, identity: &Identity, vhost: Option<String>, out: Audience) -> Result<()> {
    let endpoint = Endpoint::new(&options.broker, identity)?;
    options.check(&endpoint, vhost.as_deref())?;
    let run = Arc::new(Run::new(options, endpoint, identity.login()?, vhost));
    let mut confirms = Vec::new();
    let ended = Runtime::new().context("cannot start the runtime")?.block_on(measure(&run, &mut confirms));
    let outcome = Outcome::of(&run, &confirms, ended.is_ok());
    // What a broker confirmed before it failed can be checked against what it has afterwards.
    if ended.is_ok() || run.confirmed.total() > 0 {
        out.show(&outcome, outcome.report())?;
    }
    ended?;
    let Some(missing @ 1..) = outcome.missing else { return Ok(()) };
    bail!("{} did not arrive{}", counted(missing, "message"), run.options.doubt())
}

async fn measure(run: &Arc<Run>, confirms: &mut Vec<Latencies>) -> Result<()> {
    let bar = terminal::status_line("connecting");
    if run.options.publishers == 0 {
        // A backlog starts to arrive with the first subscription.
        run.start();
    }
    let consumers = connect_all(run, run.options.consumers, Consumer::connect).await?;
    let publishers = connect_all(run, run.options.publishers, Publisher::connect).await?;

    let ((stopping, stop), mut interrupts) = (Stop::new(), signal(SignalKind::interrupt())?);
    let mut consumers = JoinSet::from_iter(consumers.into_iter().map(|(it, line)| it.consume(line, stop.clone())));
    let mut publishers = JoinSet::from_iter(publishers.into_iter().map(|(it, line)| it.publish(line)));
    let mut ticks = interval(Run::TICK);
    bar.set_prefix("running");
    while !(publishers.is_empty() && has_all_arrived(run)) {
        tokio::select! {
            Some(ended) = publishers.join_next() => confirms.push(ended??),
            Some(ended) = consumers.join_next() => ended??,
            _ = interrupts.recv() => if run.is_interrupted.swap(true, Relaxed) { bail!("interrupted") },
            _ = ticks.tick() => bar.set_message(progress(run)),
        }
        if run.silence() >= run.options.timeout {
            if run.options.is_reliable() && run.confirmed.total() < run.sent.total() {
                return Err(Exit::Unreachable.because("the broker has stopped confirming"));
            } else if publishers.is_empty() {
                break;
            } else if run.outstanding() > 0 || run.options.rate.is_none() {
                run.is_interrupted.store(true, Relaxed);
            }
        }
    }
    stopping.send_replace(true);
    consumers.join_all().await.into_iter().collect()
}

async fn connect_all<T, F>(run: &Arc<Run>, count: u16, connect: impl Fn(Arc<Run>, u16) -> F) -> Result<Vec<T>>
where
    F: Future<Output = Result<T>>,
{
    let silent = || Exit::Unreachable.because(format!("the broker at {} does not answer", run.endpoint));
    let in_time =
        async |number| timeout(run.options.timeout, connect(run.clone(), number)).await.map_err(|_| silent())?;
    stream::iter(0..count).map(&in_time).buffer_unordered(HANDSHAKES_AT_ONCE).try_collect().await
}

fn has_all_arrived(run: &Run) -> bool {
    match run.options.publishers {
        0 => run.is_time_up(run.elapsed()) || run.options.messages.is_some_and(|wanted| run.passed_through() >= wanted),
        _ => run.outstanding() == 0,
    }
}

fn progress(run: &Run) -> String {
    let [sent, delivered] = [&run.sent, &run.delivered].map(|count| HumanCount(count.total()));
    let rate = HumanCount((run.passed_through() as f64 / run.elapsed().as_secs_f64()) as u64);
    let p99 = run.tallies.first().map(|tally| tally.lock().latencies.0.value_at_quantile(0.99)).filter(|&us| us > 0);
    let p99 = p99.map(|us| format!(", p99 {:.2} ms", us as f64 / 1000.0)).unwrap_or_default();
    format!("{sent} published, {delivered} delivered, {rate} a second{p99}")
}
