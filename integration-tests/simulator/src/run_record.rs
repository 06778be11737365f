//! A run's record: its history, its trace hash and its counters. The broker's log goes into it too.
//!
//! The record is thread-local, because the broker logs from code to which the simulator cannot pass it.

use std::any::Any;
use std::cell::RefCell;
use std::fmt::{self, Write};
use std::hash::{Hash, Hasher};
use std::panic::resume_unwind;
use std::sync::Once;

use rustc_hash::FxHasher;
use tracing::field::Field;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Level, Metadata};

use crate::{Counter, Counters};

/// Adds a line to the history.
macro_rules! note {
    ($($line:tt)*) => {
        $crate::run_record::note(format_args!($($line)*))
    };
}

/// Ends the run with a violation unless the condition holds.
macro_rules! check {
    ($check:ident, $condition:expr, $($detail:tt)*) => {
        if !$condition {
            $crate::run_record::violate($crate::Check::$check, format!($($detail)*))
        }
    };
}

/// What must be true of every run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Check {
    NothingLost,
    NothingInvented,
    NothingSettledReturns,
    KeyOrder,
    OffsetsUnique,
    ExactlyOnce,
    NeverEarly,
    /// Nothing is delivered after its time to live, or dropped before.
    ExpiresOnTime,
    RetainedIsLatest,
    /// A will is published after its delay if its connection is lost, and never after a DISCONNECT.
    Wills,
    /// A transaction takes effect entirely or not at all.
    AllOrNothing,
    RedrivesOnce,
    /// Each tick of a schedule has one job, and a recovered schedule goes on from its last.
    TicksOnce,
    DeliveryLimit,
    /// No group or key passes a `rate_limit` or a `max_in_flight`.
    WithinLimits,
    CancelledNeverStarts,
    KeysTakeTurns,
    /// Every message that a session loses at a bound is counted, and an MQTT 5 client is told.
    GapsAreTold,
    /// The segments have one copy of a large body, however many queues hold it.
    StoredOnce,
    SpaceReturns,
    /// No step of the system clock moves the broker's time. That holds across a restart too, if the broker can detect
    /// the step.
    TimeRunsEvenly,
    /// The broker starts and keeps running unless its disk fails. After a failed fsync it must stop.
    Recovers,
    DamageReported,
    /// No two nodes serve in one term, or at one time.
    OneLeader,
    ReplicasAgree,
    /// A node that has lost its disk never votes under an id that it had before.
    FreshReplica,
    Drains,
    NoPanic,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Violation {
    pub check: Check,
    pub detail: String,
}

impl Violation {
    pub(crate) fn from_panic(payload: Box<dyn Any + Send>) -> Self {
        payload.downcast().map(|violation| *violation).unwrap_or_else(|other| {
            let text = other.downcast_ref::<String>().map(String::as_str).or(other.downcast_ref().copied());
            Self { check: Check::NoPanic, detail: text.unwrap_or_default().to_owned() }
        })
    }
}

pub(crate) fn violate(check: Check, detail: String) -> ! {
    resume_unwind(Box::new(Violation { check, detail }))
}

#[derive(Default)]
pub(crate) struct RunRecord {
    pub history: Vec<String>,
    pub counters: Counters,
    keeps_history: bool,
    hasher: FxHasher,
    elapsed_ms: i64,
    errors: Vec<String>,
    /// The node of a cluster whose code is running.
    node: Option<u64>,
}

impl RunRecord {
    pub(crate) fn trace(&self) -> u64 {
        self.hasher.finish()
    }
}

thread_local! {
    static RUN_RECORD: RefCell<RunRecord> = RefCell::default();
}

pub(crate) fn capture<T>(keeps_history: bool, run: impl FnOnce() -> T) -> (T, RunRecord) {
    static LISTENING: Once = Once::new();
    LISTENING.call_once(|| tracing::subscriber::set_global_default(BrokerLog).expect("nothing else takes the log"));
    RUN_RECORD.set(RunRecord { keeps_history, ..RunRecord::default() });
    (run(), RUN_RECORD.take())
}

pub(crate) fn note(line: fmt::Arguments<'_>) {
    RUN_RECORD.with_borrow_mut(|record| {
        if record.keeps_history {
            record.history.push(format!("{:>10.3}  {line}", record.elapsed_ms as f64 / 1000.0));
        }
    });
}

pub(crate) fn count(count: Counter) {
    RUN_RECORD.with_borrow_mut(|record| record.counters.add(count));
}

pub(crate) fn has_counted(count: Counter) -> bool {
    RUN_RECORD.with_borrow(|record| record.counters[count] > 0)
}

pub(crate) fn trace(fact: impl Hash) {
    RUN_RECORD.with_borrow_mut(|record| (record.elapsed_ms, fact).hash(&mut record.hasher));
}

pub(crate) fn set_clock(elapsed_ms: i64) {
    RUN_RECORD.with_borrow_mut(|record| record.elapsed_ms = elapsed_ms);
}

/// Names the node in what `run` logs.
pub(crate) fn on_node<T>(node: u64, run: impl FnOnce() -> T) -> T {
    RUN_RECORD.with_borrow_mut(|record| record.node = Some(node));
    let result = run();
    RUN_RECORD.with_borrow_mut(|record| record.node = None);
    result
}

/// The errors that the broker has logged since the last call.
pub(crate) fn take_errors() -> Vec<String> {
    RUN_RECORD.with_borrow_mut(|record| std::mem::take(&mut record.errors))
}

struct BrokerLog;

impl tracing::Subscriber for BrokerLog {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        *metadata.level() <= if metadata.target().starts_with("openraft") { Level::ERROR } else { Level::INFO }
    }

    fn event(&self, event: &Event<'_>) {
        let level = *event.metadata().level();
        if level != Level::ERROR && !RUN_RECORD.with_borrow(|record| record.keeps_history) {
            return;
        }
        let mut line = String::new();
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| _ = write!(line, " {field}={value:?}"));
        match RUN_RECORD.with_borrow(|record| record.node) {
            Some(node) => note!("node {node} logs {level}{line}"),
            None => note!("broker logs {level}{line}"),
        }
        if level == Level::ERROR {
            RUN_RECORD.with_borrow_mut(|record| record.errors.push(line));
        }
    }

    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}

    fn record_follows_from(&self, _: &Id, _: &Id) {}

    fn enter(&self, _: &Id) {}

    fn exit(&self, _: &Id) {}
}
