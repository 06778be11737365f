//! A dead letter's history, in RabbitMQ's headers.

use weir_core::Death;

use crate::wire::put_short;
use crate::wire::table::{self, Item};

const HISTORY: &str = "x-death";
const FIRST: &str = "x-first-death-";
const LAST: &str = "x-last-death-";

/// Whether [`put_headers`] takes the place of a publisher's header.
pub(super) fn replace(name: &[u8]) -> bool {
    name == HISTORY.as_bytes() || name.starts_with(FIRST.as_bytes()) || name.starts_with(LAST.as_bytes())
}

/// Appends the headers for `deaths`, which are latest first. `x-death` has only the first `listed` of them.
pub(super) fn put_headers(buffer: &mut Vec<u8>, deaths: &[Death], listed: usize) {
    let (Some(first), Some(last)) = (deaths.iter().rev().min_by_key(|death| death.time), deaths.first()) else {
        return;
    };
    put_short(buffer, HISTORY.as_bytes());
    table::put_array(buffer, |buffer| {
        deaths[..listed].iter().for_each(|death| table::put_table(buffer, |buffer| put_death(buffer, death)));
    });
    put_place(buffer, FIRST, first);
    put_place(buffer, LAST, last);
}

fn put_death(buffer: &mut Vec<u8>, death: &Death) {
    put_place(buffer, "", death);
    table::put_entry(buffer, "count", Item::Integer(death.count.try_into().unwrap_or(i64::MAX)));
    table::put_entry(buffer, "time", Item::Timestamp(death.time));
    put_short(buffer, b"routing-keys");
    table::put_array(buffer, |buffer| Item::String(death.routing_key.as_bytes()).put(buffer));
    if let Some(ms) = death.original_ttl_ms {
        table::put_entry(buffer, "original-expiration", Item::String(ms.to_string().as_bytes()));
    }
}

fn put_place(buffer: &mut Vec<u8>, prefix: &str, death: &Death) {
    let fields = [("queue", death.queue.as_str()), ("reason", death.reason.as_str()), ("exchange", &death.exchange)];
    for (name, text) in fields {
        table::put_entry(buffer, &[prefix, name].concat(), Item::String(text.as_bytes()));
    }
}
