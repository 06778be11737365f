//! What a publisher is told about where its message is.

use std::task::Waker;

use weir_model::*;

use crate::admin::both_rigs;
use crate::rig::Rig;

fn shown(results: Vec<Result<Option<PublishReceipt>, Refusal>>) -> Vec<String> {
    let show = |result| match result {
        Ok(Some(receipt @ PublishReceipt::Repeat { .. })) => format!("repeats {}", receipt.message_id().unwrap()),
        Ok(Some(receipt)) => receipt.message_id().unwrap(),
        Ok(None) => "no receipt".to_owned(),
        Err(_) => "refused".to_owned(),
    };
    results.into_iter().map(show).collect()
}

#[test]
fn each_publish_of_a_batch_gets_its_own_id() {
    let mut rig = Rig::with_queue(false, |queue| queue.max_messages = Some(Some(3)));
    let (q, once): (_, &[_]) = ("$queue/q", &[("dedup-id", "once")]);
    let batch = [(q, &[][..]), ("$queue/r", &[]), (q, once), (q, once), (q, &[("delay", "?")]), (q, &[]), (q, &[])];
    assert_eq!(shown(rig.receipts(&batch)), ["q:0", "r:0", "q:1", "repeats q:1", "refused", "q:2", "refused"]);
}

#[test]
fn a_repeat_names_the_original_after_a_crash() {
    for mut rig in both_rigs() {
        (0..30).for_each(|index| rig.publish_job(&[("dedup-id", &index.to_string())]));
        rig.crash();
        assert_eq!(shown(rig.receipts(&[("$queue/q", &[("dedup-id", "7")])])), ["repeats q:7"]);
    }
}

#[test]
fn a_publish_to_several_queues_has_no_id() {
    let rig = Rig::new();
    let queues = ["$queue/q", "$queue/r"].map(|address| rig.engine.target_queue(address, rig.now).unwrap());
    let mut publisher = rig.engine.publisher(Waker::noop().clone(), "test");
    for count in [2, 1] {
        publisher.push_routed(&Message::new("", Content::new(PropertyFormat::Mqtt, b"", b"")), &queues[..count], ());
        publisher.ask_for_receipt();
    }
    publisher.flush(rig.now).1.for_each(|((), result)| result.unwrap());
    assert_eq!(
        publisher.take_receipts(),
        [(1, PublishReceipt::Stored { queue: queues[0].name().clone(), offset: Offset(1) })]
    );
}
