//! What a node takes from its machine besides the disk, the network and the clocks: threads and random numbers.

use std::time::Duration;

use openraft::impls::TokioRuntime;
use openraft::{AsyncRuntime, OptionalSend};
use rand::SeedableRng;
use rand::rngs::SmallRng;
use ring::rand::{SecureRandom, SystemRandom};

/// Makes the nodes on one thread deterministic.
#[cfg(feature = "testing")]
#[derive(Clone, Copy)]
pub struct SimulatedHost {
    pub random: fn() -> u64,
    /// How long the next piece of disk work waits. It then runs on the node's own thread.
    pub disk_delay: fn() -> Duration,
}

#[cfg(feature = "testing")]
thread_local! {
    static SIMULATED: std::cell::Cell<Option<SimulatedHost>> = const { std::cell::Cell::new(None) };
}

#[cfg(feature = "testing")]
impl SimulatedHost {
    pub fn install_on_this_thread(self) {
        SIMULATED.set(Some(self));
    }
}

/// Runs blocking disk work off the runtime's threads. It goes on even if the future is dropped.
pub(crate) async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match spawn_blocking(work).await {
        Ok(output) => output,
        Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
        // The runtime is shutting down, and drops this task next.
        Err(_) => std::future::pending().await,
    }
}

fn spawn_blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> tokio::task::JoinHandle<T> {
    #[cfg(feature = "testing")]
    if let Some(host) = SIMULATED.get() {
        return tokio::spawn(async move {
            tokio::time::sleep((host.disk_delay)()).await;
            work()
        });
    }
    tokio::task::spawn_blocking(work)
}

pub(crate) fn random() -> u64 {
    #[cfg(feature = "testing")]
    if let Some(host) = SIMULATED.get() {
        return (host.random)();
    }
    let mut bytes = [0; 8];
    SystemRandom::new().fill(&mut bytes).expect("the system has random numbers");
    u64::from_le_bytes(bytes)
}

/// Tokio, except that openraft draws its election timeouts from [`random`].
#[derive(Debug)]
pub(crate) struct RaftRuntime(TokioRuntime);

impl AsyncRuntime for RaftRuntime {
    type JoinError = <TokioRuntime as AsyncRuntime>::JoinError;
    type JoinHandle<T: OptionalSend + 'static> = <TokioRuntime as AsyncRuntime>::JoinHandle<T>;
    type Sleep = <TokioRuntime as AsyncRuntime>::Sleep;
    type Instant = <TokioRuntime as AsyncRuntime>::Instant;
    type TimeoutError = <TokioRuntime as AsyncRuntime>::TimeoutError;
    type Timeout<R, T: Future<Output = R> + OptionalSend> = <TokioRuntime as AsyncRuntime>::Timeout<R, T>;
    type Mpsc = <TokioRuntime as AsyncRuntime>::Mpsc;
    type Watch = <TokioRuntime as AsyncRuntime>::Watch;
    type Oneshot = <TokioRuntime as AsyncRuntime>::Oneshot;
    type Mutex<T: OptionalSend + 'static> = <TokioRuntime as AsyncRuntime>::Mutex<T>;
    type ThreadLocalRng = SmallRng;

    fn thread_rng() -> SmallRng {
        SmallRng::seed_from_u64(random())
    }

    fn spawn<T: Future<Output: OptionalSend> + OptionalSend + 'static>(future: T) -> Self::JoinHandle<T::Output> {
        TokioRuntime::spawn(future)
    }

    fn sleep(duration: Duration) -> Self::Sleep {
        TokioRuntime::sleep(duration)
    }

    fn sleep_until(deadline: Self::Instant) -> Self::Sleep {
        TokioRuntime::sleep_until(deadline)
    }

    fn timeout<R, F: Future<Output = R> + OptionalSend>(duration: Duration, future: F) -> Self::Timeout<R, F> {
        TokioRuntime::timeout(duration, future)
    }

    fn timeout_at<R, F: Future<Output = R> + OptionalSend>(deadline: Self::Instant, future: F) -> Self::Timeout<R, F> {
        TokioRuntime::timeout_at(deadline, future)
    }

    fn is_panic(error: &Self::JoinError) -> bool {
        TokioRuntime::is_panic(error)
    }

    fn new(threads: usize) -> Self {
        Self(TokioRuntime::new(threads))
    }

    fn block_on<F: Future<Output = T>, T>(&mut self, future: F) -> T {
        self.0.block_on(future)
    }
}
