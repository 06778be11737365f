//! `weir cluster`.

use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Subcommand;
use weir_api::{Cluster, ClusterMember, DrainProgress, NewDrain, NewLeader, NewMember, ReplicaState};

use crate::output::{self, HumanAge, TableRow, TextReport, row};
use crate::{ApiClient, ApiPath, Confirmation, ExitStatus, OutputFormat};

const POLL_EVERY: Duration = Duration::from_millis(100);

#[derive(Subcommand)]
pub enum ClusterCommand {
    /// Show the leader, how each member stands, and whether it can be stopped
    Status,
    /// Add a member, which votes once it runs and has caught up
    Add {
        /// Its cluster.node_id
        id: u32,
        /// The HOST:PORT at which the others reach it
        address: String,
    },
    /// Remove a member
    Remove {
        /// As `weir cluster status` shows it
        id: u64,
        #[command(flatten)]
        confirmation: Confirmation,
    },
    /// Move the leadership and the clients off a member, so that it can be stopped
    Drain {
        /// As `weir cluster status` shows it [default: the node that is asked]
        id: Option<u64>,
        /// The time over which its clients are closed
        #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = humantime::parse_duration)]
        over: Duration,
        /// Have it take clients again
        #[arg(long, conflicts_with = "over")]
        undo: bool,
    },
    /// Have another node lead; clients stay connected
    TransferLeader {
        /// The new leader [default: the voter that is furthest ahead]
        id: Option<u64>,
    },
    /// Have every member read all of its data, and compare the replicas
    Verify,
}

impl ClusterCommand {
    pub(super) fn run(self, api: &ApiClient, out: OutputFormat) -> Result<()> {
        let route = ApiPath::to("cluster");
        match self {
            Self::Status => {
                let cluster = api.get(route)?;
                out.show(&cluster, report(&cluster, &api.url))
            }
            Self::Add { id, address } => {
                api.post::<()>(route.join("members"), &NewMember { id, address })?;
                out.done(format!(
                    "Added node {id}. Start it with an empty data directory; it votes once it has caught up."
                ))
            }
            Self::Remove { id, confirmation } => {
                let Cluster { members, .. } = api.get(route.clone())?;
                let is_member = members.iter().any(|member| member.id == id);
                ExitStatus::NotFound.fail_if(!is_member, format!("node {id} is not a member"))?;
                confirmation.ask(format!("remove node {id} from the cluster"))?;
                api.delete::<()>(route.join("members").join(id))?;
                out.done(format!("Removed node {id}. Stop it, and empty its data directory before it is used again."))
            }
            Self::Drain { id, over, undo } => {
                let id = id.map_or_else(|| api.get(route.clone()).map(|cluster: Cluster| cluster.node_id), Ok)?;
                let route = route.join("members").join(id).join("drain");
                if undo {
                    api.delete::<()>(route)?;
                    return out.done(format!("Node {id} takes clients again."));
                }
                let drain = NewDrain { period_ms: over.as_millis().try_into().unwrap_or(u64::MAX) };
                let mut progress: DrainProgress = api.put(route.clone(), &drain)?;
                while progress.clients != Some(0) {
                    output::idle(POLL_EVERY)?;
                    progress = api.get(route.clone())?;
                    ExitStatus::Refused
                        .fail_if(progress.clients.is_none(), format!("node {id} has stopped draining"))?;
                }
                out.done(format!("Node {id} has no clients, and takes none until it restarts."))
            }
            Self::TransferLeader { id } => {
                api.post::<()>(route.join("transfer-leader"), &NewLeader { to: id })?;
                out.done(id.map_or("Another node leads.".into(), |id| format!("Node {id} leads.")))
            }
            Self::Verify => verify(api, out, route),
        }
    }
}

fn verify(api: &ApiClient, out: OutputFormat, route: ApiPath) -> Result<()> {
    let mut cluster: Cluster = api.get(route.clone())?;
    let term = cluster.term;
    api.trigger::<()>(route.clone().join("verify"))?;
    cluster.verifying = true;
    while cluster.verifying {
        output::idle(POLL_EVERY)?;
        cluster = api.get(route.clone())?;
        ensure!(cluster.leader.is_some() && cluster.term == term, "the leader has changed meanwhile; try again");
    }
    out.show(&cluster, report(&cluster, &api.url))?;
    let first = |state| cluster.members.iter().find(|member| member.replica == state).map(|member| member.id);
    match [Some(ReplicaState::Differs), Some(ReplicaState::Damaged), None].map(first) {
        [Some(id), ..] => Err(ExitStatus::Damaged.because(format!("the replica of node {id} differs from the others"))),
        [_, Some(id), _] => Err(ExitStatus::Damaged
            .because(format!("node {id} is damaged, and fetches the data again if another node has it whole"))),
        [.., Some(id)] => {
            Err(ExitStatus::Unreachable.because(format!("node {id} is down or far behind, and was not compared")))
        }
        _ => Ok(()),
    }
}

fn report(cluster: &Cluster, url: &str) -> TextReport {
    let trouble = match cluster.leader {
        _ if cluster.removed => Some("This node has been removed from the cluster, and serves no client. Stop it."),
        _ if cluster.members.is_empty() => Some("This node has not joined yet; its log says what it is waiting for."),
        None => Some("No leader is in touch with this node, so it serves no client."),
        Some(_) => cluster.awaits_copy.then_some("Nobody is served until a second node has the data."),
    };
    TextReport::fields(row![
        "Node" => format!("{} at {url}", cluster.node_id),
        "Leader" => cluster.leader.map_or("none".into(), |leader| leader.to_string()),
        "Term" => cluster.term,
        "Committed" => cluster.committed,
        "Last entry" => format!("term {}, index {}", cluster.last_term, cluster.last_index),
    ])
    .remark(trouble)
    .section("Members", cluster.members.iter().map(member_row))
}

fn member_row(member: &ClusterMember) -> TableRow {
    let state = member.answering.map(|is_answering| match member.silence_ms {
        _ if is_answering => member.problem.clone().unwrap_or("up".into()),
        Some(ms) => format!("silent for {}", HumanAge(ms)),
        None => "silent".to_owned(),
    });
    let clock = member.clock_offset_ms.map(|ms| format!("{:+.1}s", ms as f64 / 1000.0));
    row![
        "Id" => member.id,
        "Address" => member.address,
        "Role" => member.role,
        "State" => state,
        "Lag" => member.lag,
        "Can stop" => member.can_stop.map(|can_stop| if can_stop { "yes" } else { "no" }),
        "Replica" => member.replica,
        "Clock" => clock,
        "Version" => member.feature_version.map(u64::from),
        "File" => member.file_differs.map(|differs| if differs { "differs" } else { "same" }),
    ]
}
