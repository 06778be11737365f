//! A batch from publish to acknowledgement, as the queues, members and groups grow in number.

use std::mem;
use std::sync::Arc;
use std::sync::Mutex;
use std::task::{Wake, Waker};

use divan::Bencher;
use divan::counter::ItemsCount;
use weir_core::{Engine, Workers};
use weir_model::{AckSupport, ConsumerOptions, DeliveryCredit, JoinRequest, Outcome, QueueSource, Value};

use crate::{BATCH, BODY, NOW, engine, publish_batch};

#[divan::bench(args = [1, 10, 1000], sample_count = 300)]
fn queues(bencher: Bencher, queues: usize) {
    work(bencher, engine(), queues, 1, 1);
}

#[divan::bench(args = [4, 1000], sample_count = 300)]
fn members(bencher: Bencher, members: usize) {
    work(bencher, engine(), 1, 1, members);
}

#[divan::bench(args = [1, 100])]
fn groups(bencher: Bencher, groups: usize) {
    work(bencher, engine(), 1, groups, 1);
}

/// One group works, beside others whose filters match nothing.
#[divan::bench(args = [1, 100, 9500])]
fn unmatched_groups(bencher: Bencher, unmatched: usize) {
    let (engine, workers) = engine();
    let join = |n: usize| {
        let source = QueueSource::parse(&format!("$queue/q0/device/{n}")).unwrap();
        let (options, waker) = (ConsumerOptions::default(), Waker::noop().clone());
        engine.subscribe(JoinRequest::new(source, options, AckSupport::Settlement, waker, "bench"), NOW).unwrap().0
    };
    let _members = Vec::from_iter((0..unmatched).map(join));
    work(bencher, (engine, workers), 1, 1, 1);
}

/// Puts its consumer on the list of those to poll.
struct Bell(usize, Arc<Mutex<Vec<usize>>>);

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        self.1.lock().unwrap().push(self.0);
    }
}

fn work(bencher: Bencher, (engine, mut workers): (Engine, Workers), queues: usize, groups: usize, members: usize) {
    let count = queues * groups * members;
    let addresses = Vec::from_iter((0..queues).map(|n| format!("$queue/q{n}")));
    let woken = Arc::new(Mutex::new(Vec::from_iter(0..count)));
    let join = |n: usize| {
        let (source, group) = (QueueSource::parse(&addresses[n % queues]).unwrap(), format!("g{}", n % groups));
        let options = ConsumerOptions::parse([("consumer-group", Value::Text(&group))]).unwrap();
        let waker = Waker::from(Arc::new(Bell(n, woken.clone())));
        engine.subscribe(JoinRequest::new(source, options, AckSupport::Settlement, waker, "bench"), NOW).unwrap().0
    };
    let (mut consumers, mut deliveries) = (Vec::from_iter((0..count).map(join)), Vec::new());
    let (mut next_address, room) =
        (addresses.iter().map(String::as_str).cycle(), DeliveryCredit { messages: 9999, bytes: 1 << 20 });

    bencher.counter(ItemsCount::new(BATCH * groups)).bench_local(|| {
        publish_batch(&engine, &mut next_address, &BODY);
        let mut due = BATCH * groups;
        while due > 0 {
            workers.run_until_idle(NOW).unwrap();
            let woken = mem::take(&mut *woken.lock().unwrap());
            assert!(!woken.is_empty(), "{due} deliveries are missing");
            for n in woken {
                consumers[n].poll(NOW, room, &mut deliveries);
                due -= deliveries.len();
                deliveries.drain(..).for_each(|delivery| consumers[n].settle(delivery.ack_token(), Outcome::Ack));
                consumers[n].poll(NOW, DeliveryCredit { bytes: 0, ..room }, &mut deliveries);
            }
        }
    });
}
