//! A thread for each worker, since they block on the disk.

use std::sync::Arc;
use std::task::{Wake, Waker};
use std::thread::{self, Thread};

use anyhow::{Context, Error, Result};
use tokio::sync::mpsc;
use weir_core::{Step, StorageError, Worker, Workers};

use crate::clock;

const PASSWORDS: &str = "passwords";
/// On a busy core, hashing then gets about a tenth of the time.
const PASSWORDS_NICENESS: i32 = 10;

/// Starts the workers. They run until the process ends, and the first to fail reports on the returned channel.
pub(crate) fn spawn(
    workers: Workers,
    sessions: Box<dyn Worker>,
    passwords: Box<dyn Worker>,
) -> Result<mpsc::UnboundedReceiver<Error>> {
    let Workers { log, loader, checkpoints, timers, .. } = workers;
    let (report, failures) = mpsc::unbounded_channel();
    let all = [
        ("log", log),
        ("loader", loader),
        ("checkpoints", checkpoints),
        ("timers", timers),
        ("sessions", sessions),
        (PASSWORDS, passwords),
    ];
    for (name, mut worker) in all {
        let report = report.clone();
        let body = move || {
            if name == PASSWORDS {
                // On Linux this is for the calling thread alone. It cannot fail, since it only gives way.
                let _ = rustix::process::nice(PASSWORDS_NICENESS);
            }
            let _ = report.send(Error::from(run(&mut *worker)).context(format!("the {name} worker failed")));
        };
        thread::Builder::new().name(name.to_owned()).spawn(body).context("cannot start a thread")?;
    }
    Ok(failures)
}

fn run(worker: &mut dyn Worker) -> StorageError {
    let waker = Waker::from(Arc::new(Unpark(thread::current())));
    loop {
        match worker.step(clock::now(), &waker) {
            Ok(Step::Busy) => {}
            Ok(Step::Idle { until: Some(deadline) }) => thread::park_timeout(clock::until(deadline)),
            Ok(Step::Idle { until: None }) => thread::park(),
            Err(error) => return error,
        }
    }
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use weir_core::Time;

    use super::*;

    struct Steps<F>(F);

    impl<F: FnMut(Time, &Waker) -> Result<Step, StorageError> + Send> Worker for Steps<F> {
        fn step(&mut self, now: Time, waker: &Waker) -> Result<Step, StorageError> {
            self.0(now, waker)
        }
    }

    #[test]
    fn a_worker_is_stepped_after_a_wake_and_at_its_deadline_until_it_fails() {
        let mut steps = 0;
        let mut worker = Steps(move |now: Time, waker: &Waker| {
            steps += 1;
            match steps {
                1 => Ok(Step::Busy),
                2 => Ok(Step::Idle { until: Some(now + Duration::from_millis(1)) }),
                3 => {
                    waker.wake_by_ref();
                    Ok(Step::Idle { until: None })
                }
                _ => Err(StorageError::Sync { file: "log".into(), cause: std::io::Error::other("the disk is gone") }),
            }
        });
        assert_eq!(run(&mut worker).to_string(), "cannot sync log: the disk is gone");
    }
}
