//! The one path by which an operator's commands change the metadata, whether from the API or from a file.

use std::sync::Arc;

use tokio::sync::Notify;
use weir_core::{Engine, ExpectedDrop, Lsn, METADATA_TABLE, StorageError, Table};
use weir_exchanges::Exchanges;
use weir_metadata::{Change, Kind, Plan, PlanError, Snapshot};
use weir_model::{QueueName, Refusal};
use weir_mqtt::Bridges;
use weir_schedules::Schedules;

use super::{MetadataStore, audit, checks, topology};
use crate::clock;

/// Changes the metadata through a serving engine. Its methods block.
pub(crate) struct MetadataEditor {
    pub(super) engine: Engine,
    exchanges: Exchanges,
    bridges: Arc<Bridges>,
    bridges_changed: Notify,
    schedules: Schedules,
    table: Table,
    pub(super) store: MetadataStore,
}

#[derive(Clone, Default)]
pub(crate) struct ChangeRequest {
    /// Who asks, for the log.
    pub by: String,
    pub dry_run: bool,
    pub may_drop_messages: bool,
    pub may_remove_last_administrator: bool,
    /// A file is not held to the limits, and a virtual host that it no longer lists keeps its contents.
    pub is_from_file: bool,
}

pub(crate) struct ChangeOutcome {
    pub changes: Vec<Change>,
    pub drops: Vec<ExpectedDrop>,
    /// The reply must wait for this to commit.
    pub lsn: Lsn,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum ChangeError {
    #[error(transparent)]
    Invalid(#[from] PlanError),
    #[error("this would drop messages")]
    WouldDrop(Vec<ExpectedDrop>),
    #[error("this would leave no user who may administer everything")]
    LastAdministrator,
    #[error("with neither users nor allow_anonymous anybody would be let in, so this change needs a restart")]
    WouldOpen,
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error("a client changed the topology meanwhile, so only a part has been applied: {0}")]
    Interrupted(PlanError),
    #[error(transparent)]
    Storage(#[from] StorageError),
}

impl MetadataEditor {
    pub(in crate::node) fn open(
        engine: &Engine,
        exchanges: &Exchanges,
        bridges: &Arc<Bridges>,
        schedules: &Schedules,
        store: &MetadataStore,
    ) -> Result<Self, StorageError> {
        let (table, _) = engine.open_table(&QueueName::new(METADATA_TABLE).expect("a valid name"), clock::now())?;
        let (engine, exchanges, bridges, store) = (engine.clone(), exchanges.clone(), bridges.clone(), store.clone());
        Ok(Self {
            engine,
            exchanges,
            bridges,
            bridges_changed: Notify::new(),
            schedules: schedules.clone(),
            table,
            store,
        })
    }

    /// Makes the running bridges those of `metadata`.
    pub(in crate::node) fn follow_bridges(&self, metadata: &Snapshot) {
        self.bridges.configure(metadata.bridges(), clock::now());
        self.bridges_changed.notify_one();
    }

    pub(in crate::node) async fn bridges_changed(&self) {
        self.bridges_changed.notified().await;
    }

    /// Makes a plan from the latest snapshot, checks it against the engine, and carries it out in one commit.
    pub(crate) fn change<E: From<ChangeError>>(
        &self,
        request: &ChangeRequest,
        make_plan: impl FnOnce(&Snapshot) -> Result<Plan, E>,
    ) -> Result<ChangeOutcome, E> {
        self.exclusively(|before| {
            let plan = make_plan(before)?;
            Ok(self.carry_out(plan, before, request)?)
        })
    }

    /// Runs `act` while no other operator's change can be made. Connections then follow what it has done.
    pub(crate) fn exclusively<T>(&self, act: impl FnOnce(&Snapshot) -> T) -> T {
        let mut store = self.store.lock();
        let (before, topics) = (store.latest(), self.engine.stored_topics());
        let result = act(&before);
        let after = store.latest();
        if self.engine.stored_topics() != topics || before.virtual_hosts().any(|name| !after.has_virtual_host(name)) {
            self.store.request_review();
        }
        result
    }

    fn carry_out(&self, plan: Plan, before: &Snapshot, request: &ChangeRequest) -> Result<ChangeOutcome, ChangeError> {
        let Self { engine, exchanges, table, .. } = self;
        checks::check(&plan, before, engine, exchanges, request)?;
        let schedule_changes = plan.schedule_changes(before);
        schedule_changes.iter().try_for_each(|changes| checks::check_schedules(&plan, &changes.set, engine))?;
        let settings = plan.changes_settings().then(|| plan.next.engine_settings());
        let drops = settings.as_ref().map(|it| checks::expected_drops(&plan, it, engine, request)).transpose()?;
        let drops = drops.unwrap_or_default();
        if request.dry_run {
            return Ok(ChangeOutcome { changes: plan.changes, drops, lsn: Lsn::default() });
        } else if !drops.is_empty() && !request.may_drop_messages {
            return Err(ChangeError::WouldDrop(drops));
        }

        // A job would create its queue ahead of the plan, or bring back one that the plan deletes.
        let schedules = schedule_changes.map(|changes| (self.schedules.lock(), changes));
        let ((set, removed), now) = (plan.rows(request.is_from_file), clock::now());
        let written = engine.atomically(|| {
            table.write(set, removed.iter().map(String::as_str), now);
            let _no_jobs_meanwhile = schedules.map(|(mut schedules, changes)| {
                schedules.change(changes, now);
                schedules
            });
            settings.iter().for_each(|settings| engine.replace_settings(settings));
            if request.is_from_file {
                engine.create_listed_queues(now)?;
            }
            topology::change(&plan, engine, exchanges, request, now).map_err(ChangeError::Interrupted)
        });
        // This takes a time in proportion to the queues, so it must not hold back commits.
        if settings.is_some() {
            if plan.changes.iter().any(|change| matches!(change.key.kind, Kind::Policy | Kind::VirtualHost)) {
                exchanges.follow_policies();
            }
            engine.follow_settings(clock::now());
        }
        if plan.of_kind(Kind::Bridge).next().is_some() {
            self.follow_bridges(&plan.next);
        }
        audit::log(&plan.changes, &request.by);
        if !drops.is_empty() {
            let messages: u64 = drops.iter().map(|drop| drop.messages).sum();
            tracing::warn!(target: audit::AUDIT, by = request.by, messages, queues = drops.len(), "the change drops messages");
        }
        written.map(|()| ChangeOutcome { changes: plan.changes, drops, lsn: engine.appended() })
    }
}
