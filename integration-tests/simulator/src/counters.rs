//! How often each fault was injected, and how much work went on around them.

use std::fmt;
use std::ops::{AddAssign, Index};

macro_rules! counts {
    ($($name:ident: $label:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum Counter {
            $($name,)*
        }

        impl Counter {
            pub const ALL: &[Self] = &[$(Self::$name,)*];

            pub(crate) fn label(self) -> &'static str {
                match self {
                    $(Self::$name => $label,)*
                }
            }
        }
    };
}

counts! {
    PowerLoss: "power losses",
    Dropped: "unsynced sectors and directory changes that they dropped",
    Kill: "kills",
    CleanStop: "clean stops",
    CrashInLog: "crashes inside a write of the log",
    CrashInRecovery: "crashes inside recovery",
    CrashInCheckpoint: "crashes inside a checkpoint",
    CrashInCompaction: "crashes inside a compaction",
    CrashInSpill: "crashes inside a spill",
    FailedWrite: "failed writes",
    FailedSync: "failed syncs",
    FailedOther: "failed reads and directory operations",
    FullDisk: "full disks",
    NoSpace: "writes that found no room",
    FlippedBit: "flipped bits",
    DamageAtStart: "starts refused for damage",
    DamageOnRead: "damaged blocks read",
    Pause: "long pauses",
    StepForward: "steps forward of the system clock",
    StepBack: "steps back of the system clock",
    Tick: "ticks of a schedule",
    TickUndone: "ticks whose jobs a crash undid",
    Cut: "connections cut",
    Vanished: "clients that vanished",
    Stalled: "clients that stalled",
    SettledLate: "settlements after a redelivery",
    SettledTwice: "settlements sent twice",
    Confirmed: "publishes confirmed",
    Refused: "publishes refused",
    Resent: "publishes sent again",
    Delivered: "deliveries",
    DeadLetter: "dead letters",
    Deferred: "deferrals",
    Cancelled: "jobs cancelled in time",
    CancelRefused: "cancels that came too late",
    AtRateLimit: "groups and keys that were seen to use all of a rate limit",
    AtMaxInFlight: "groups and keys that were seen to hold all that they may",
    TookTurn: "jobs that went ahead of older ones of another key",
    Removal: "purges and deletes",
    SharedBody: "bodies that reached several queues or sessions",
    LargeSharedBody: "such bodies that were larger than a block",
    SharedBySessions: "bodies that reached several sessions",
    SharedDeadLetter: "dead letters that reached several queues",
    TransientCopy: "bodies that reached a transient queue",
    PushedOut: "copies that a limit dropped",
    Missed: "copies that a session missed at a bound",
    RemovedCopy: "copies that went with a purge, their queue or their session",
    DiscardedSession: "sessions discarded by a Clean Start",
    SpaceReturned: "segments whose space came back after the last purge",
    KeptBody: "shared bodies that stayed on disk after that",
    Expired: "copies that expired",
    RetainedDelivered: "retained messages delivered to a new subscription",
    RetainedRemoved: "removed retained messages that stayed away",
    WillPublished: "wills published",
    WillWithdrawn: "wills withdrawn by a DISCONNECT",
    Committed: "transactions committed",
    CommitRefused: "transactions refused",
    RolledBack: "transactions rolled back",
    UnansweredApplied: "unanswered commits that took effect",
    UnansweredDropped: "unanswered commits that did not",
    Redriven: "dead letters redriven",
    RedriveUndone: "redrives repeated because a crash had undone them",
    Rotation: "log files begun",
    Checkpoint: "checkpoints",
    Compaction: "checkpoints that rewrote blocks",
    Spill: "segments that transient queues spilled",
    Term: "terms in which a node served",
    Deposed: "leaders that lost their quorum",
    StaleLeader: "leaders that were replaced before they noticed",
    HandOver: "leaders that wound down",
    OutlastedLeader: "replies and deliveries on connections that had outlasted a leader",
    CutOff: "connections that were closed for want of a leader",
    CrashInDiskWork: "power losses inside a node's disk work",
    NodePause: "pauses of one node",
    SlowDisk: "slow disks",
    LostDisk: "lost disks",
    Partition: "partitions",
    SlowLink: "slow links",
    PeerReset: "resets of a node's connections",
    Replaced: "nodes that were removed and added again",
    Compared: "final comparisons of the replicas",
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Counters([u64; Counter::ALL.len()]);

impl Default for Counters {
    fn default() -> Self {
        Self([0; _])
    }
}

impl Counters {
    pub(crate) fn add(&mut self, count: Counter) {
        self.0[count as usize] += 1;
    }
}

impl Index<Counter> for Counters {
    type Output = u64;

    fn index(&self, count: Counter) -> &u64 {
        &self.0[count as usize]
    }
}

impl AddAssign<&Self> for Counters {
    fn add_assign(&mut self, other: &Self) {
        self.0.iter_mut().zip(other.0).for_each(|(sum, more)| *sum += more);
    }
}

impl fmt::Display for Counters {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Counter::ALL
            .iter()
            .filter(|&&count| self[count] > 0)
            .try_for_each(|&count| writeln!(f, "{:>12}  {}", self[count], count.label()))
    }
}
