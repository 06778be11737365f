//! The broker's own fixed phrases, when they come from another node.

use std::collections::BTreeSet;
use std::sync::Mutex;

use serde::{Deserialize, Deserializer};

/// The broker has a few hundred. The limits keep a faulty node from filling memory with others.
const MAX_PHRASES: usize = 4096;
const MAX_PHRASE_BYTES: usize = 512;

/// Under this name, serde's derive does not take the text for one that borrows from its input. Read it with [`intern`].
pub type StaticText = &'static str;

/// Reads a phrase, and keeps one copy of it for as long as the process runs.
pub fn intern<'de, D: Deserializer<'de>>(deserializer: D) -> Result<StaticText, D::Error> {
    static KNOWN: Mutex<BTreeSet<StaticText>> = Mutex::new(BTreeSet::new());
    let (phrase, mut known) = (String::deserialize(deserializer)?, KNOWN.lock().expect("nothing panics under it"));
    Ok(match known.get(&*phrase) {
        Some(known) => known,
        None if known.len() >= MAX_PHRASES || phrase.len() > MAX_PHRASE_BYTES => "unknown",
        None => {
            let phrase: StaticText = phrase.leak();
            known.insert(phrase);
            phrase
        }
    })
}
