//! The administrative operations of the HTTP API. Refusals are ignored.

use weir_core::DeadLetterSelection;
use weir_model::{DeleteConditions, Offset, StartPosition};

use crate::broker::{FuzzBroker, readers};
use crate::choices::ChoiceReader;
use crate::vocabulary::{GROUPS, POSITIONS};

const EVERYTHING: std::ops::Range<Offset> = Offset(0)..Offset(u64::MAX);

pub(crate) fn act(broker: &FuzzBroker, choices: &mut ChoiceReader<'_>) {
    let now = broker.now;
    let Ok(queue) = broker.engine.admin().queue(choices.pick(&["q", "s", "p", "q.dlq"])) else { return };
    let [group, position] = [GROUPS, POSITIONS].map(|usual| String::from_utf8_lossy(&choices.word(usual)).into_owned());
    match choices.below(9) {
        0 => read_everything(broker),
        1 => _ = queue.purge(now),
        2 => _ = queue.delete(DeleteConditions::default(), now),
        3 => _ = queue.redrive(&DeadLetterSelection::new(EVERYTHING), now),
        4 => _ = queue.pause_group(&group, !choices.one_in(2), now),
        5 => _ = StartPosition::parse(&position).map(|to| queue.seek_group(&group, to, now)),
        6 => _ = queue.delete_group(&group, now),
        7 => _ = queue.story(Offset(choices.number()), now),
        _ => _ = broker.mqtt.delete_session(choices.pick(&["g-0", "g-3", "g-4"]), |_| true, now),
    }
}

pub(crate) fn read_everything(broker: &FuzzBroker) {
    let (now, readers) = (broker.now, readers());
    for engine in broker.engine.virtual_hosts().into_iter().chain([broker.engine.session_queues()]) {
        for queue in engine.admin().queues() {
            for group in queue.report(now).groups {
                _ = queue.pending(&group.id, Offset(0), 100, now);
            }
            for stored in queue.browse(EVERYTHING, 100, now).into_iter().flat_map(|page| page.messages) {
                stored.dead_letter();
                readers.view(&stored.message);
            }
        }
        broker.backend.exchanges().list(&engine);
        broker.backend.exchanges().bindings(&engine).iter().for_each(|binding| _ = binding.arguments());
    }
    broker.mqtt.session_ids(|_, _| true).iter().for_each(|id| _ = broker.mqtt.session(id, now));
}
