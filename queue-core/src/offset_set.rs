//! A set of offsets that costs about a bit each at worst, and next to nothing for long runs.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ops::{Range, RangeInclusive};
use std::{array, iter};

use serde::{Deserialize, Serialize};

use crate::Offset;
use crate::consistency::COUNT_LIMIT;

const WORDS: usize = 16;
const CHUNK_BITS: u64 = 64 * WORDS as u64;
const FULL: [u64; WORDS] = [u64::MAX; WORDS];

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "(BTreeMap<u64, Chunk>, u64)")]
pub(crate) struct OffsetSet {
    /// An empty chunk is absent.
    chunks: BTreeMap<u64, Chunk>,
    len: u64,
}

/// `None` is a chunk with every bit set.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Chunk(Option<Box<[u64; WORDS]>>);

impl Chunk {
    fn words(&self) -> &[u64; WORDS] {
        self.0.as_deref().unwrap_or(&FULL)
    }

    fn len(&self) -> u64 {
        self.words().iter().map(|word| u64::from(word.count_ones())).sum()
    }

    fn words_mut(&mut self) -> &mut [u64; WORDS] {
        self.0.get_or_insert_with(|| Box::new(FULL))
    }
}

/// The chunk, the word in it, and the mask of the bit in that.
fn locate(Offset(offset): Offset) -> (u64, usize, u64) {
    (offset / CHUNK_BITS, (offset % CHUNK_BITS / 64) as usize, 1 << (offset % 64))
}

/// The part of `range` that is in one chunk.
fn words_of(range: &Range<Offset>, chunk: u64) -> [u64; WORDS] {
    let bits_below = |offset: Offset, word: usize| {
        let bits = offset.0.saturating_sub(chunk * CHUNK_BITS + 64 * word as u64).min(64);
        ((1u128 << bits) - 1) as u64
    };
    array::from_fn(|word| bits_below(range.end, word) & !bits_below(range.start, word))
}

impl OffsetSet {
    pub(crate) fn all_of(range: Range<Offset>) -> Self {
        let mut all = Self::default();
        (range.start.0 / CHUNK_BITS..=range.end.0 / CHUNK_BITS)
            .for_each(|index| all.put(index, words_of(&range, index)));
        all
    }

    pub(crate) fn len(&self) -> u64 {
        self.len
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub(crate) fn contains(&self, offset: Offset) -> bool {
        let (chunk, word, bit) = locate(offset);
        self.chunks.get(&chunk).is_some_and(|chunk| chunk.words()[word] & bit != 0)
    }

    pub(crate) fn insert(&mut self, offset: Offset) {
        let (chunk, word, bit) = locate(offset);
        let chunk = self.chunks.entry(chunk).or_insert_with(|| Chunk(Some(Box::default())));
        if chunk.words()[word] & bit == 0 {
            self.len += 1;
            let words = chunk.words_mut();
            words[word] |= bit;
            if words[word] == u64::MAX && *words == FULL {
                *chunk = Chunk(None);
            }
        }
    }

    /// Returns whether the offset was there.
    pub(crate) fn remove(&mut self, offset: Offset) -> bool {
        let (chunk, word, bit) = locate(offset);
        let Entry::Occupied(mut chunk) = self.chunks.entry(chunk) else { return false };
        if chunk.get().words()[word] & bit == 0 {
            return false;
        }
        self.len -= 1;
        let words = chunk.get_mut().words_mut();
        words[word] &= !bit;
        if words[word] == 0 && *words == [0; WORDS] {
            chunk.remove();
        }
        true
    }

    pub(crate) fn first(&self) -> Option<Offset> {
        self.first_from(Offset(0))
    }

    /// The lowest offset that is not in `other` too.
    pub(crate) fn first_outside(&self, other: &Self) -> Option<Offset> {
        let (index, _) = self.chunks.iter().find(|&(index, mine)| {
            let Some(theirs) = other.chunks.get(index) else { return true };
            iter::zip(mine.words(), theirs.words()).any(|(mine, theirs)| mine & !theirs != 0)
        })?;
        self.iter_from(Offset(index * CHUNK_BITS)).find(|&offset| !other.contains(offset))
    }

    pub(crate) fn last(&self) -> Option<Offset> {
        self.iter_from(Offset(self.chunks.last_key_value()?.0 * CHUNK_BITS)).last()
    }

    /// The part of this that is in `range`.
    pub(crate) fn within(&self, range: Range<Offset>) -> Self {
        let mut part = Self::default();
        let chunks = self.chunks.range(range.start.0 / CHUNK_BITS..);
        for (&index, chunk) in chunks.take_while(|&(index, _)| index * CHUNK_BITS < range.end.0) {
            let wanted = words_of(&range, index);
            part.put(index, array::from_fn(|word| chunk.words()[word] & wanted[word]));
        }
        part
    }

    /// The offsets that are in both. It takes a time in proportion to this one's size.
    pub(crate) fn shared_with(&self, other: &Self) -> Self {
        let mut shared = Self::default();
        for (&index, chunk) in &self.chunks {
            if let Some(theirs) = other.chunks.get(&index) {
                shared.put(index, array::from_fn(|word| chunk.words()[word] & theirs.words()[word]));
            }
        }
        shared
    }

    /// Adds every offset that is in `other`.
    pub(crate) fn absorb(&mut self, other: Self) {
        if self.is_empty() {
            return *self = other;
        }
        for (index, chunk) in other.chunks {
            let mine = self.chunks.remove(&index).inspect(|mine| self.len -= mine.len());
            self.put(
                index,
                array::from_fn(|word| chunk.words()[word] | mine.as_ref().map_or(0, |it| it.words()[word])),
            );
        }
    }

    /// Sets a chunk that is absent.
    fn put(&mut self, index: u64, words: [u64; WORDS]) {
        if words != [0; WORDS] {
            let chunk = Chunk((words != FULL).then(|| Box::new(words)));
            self.len += chunk.len();
            self.chunks.insert(index, chunk);
        }
    }

    /// Removes every offset that is in `other`, a chunk at a time.
    pub(crate) fn subtract(&mut self, other: &Self) {
        let span = self.chunks.keys().next().copied().zip(self.chunks.keys().next_back().copied());
        for (&index, unwanted) in span.into_iter().flat_map(|(first, last)| other.chunks.range(first..=last)) {
            let Entry::Occupied(mut chunk) = self.chunks.entry(index) else { continue };
            self.len -= chunk.get().len();
            chunk
                .get_mut()
                .words_mut()
                .iter_mut()
                .zip(unwanted.words())
                .for_each(|(word, unwanted)| *word &= !unwanted);
            match chunk.get().len() {
                0 => _ = chunk.remove(),
                left => self.len += left,
            }
        }
    }

    /// The lowest offset that is `from` or higher.
    pub(crate) fn first_from(&self, from: Offset) -> Option<Offset> {
        self.words_from(from).next().map(|(base, word)| Offset(base + u64::from(word.trailing_zeros())))
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = Offset> {
        self.iter_from(Offset(0))
    }

    pub(crate) fn iter_from(&self, from: Offset) -> impl Iterator<Item = Offset> {
        self.words_from(from).flat_map(|(base, word)| {
            iter::successors(Some(word), |word| Some(word & (word - 1)).filter(|&rest| rest != 0))
                .map(move |word| Offset(base + u64::from(word.trailing_zeros())))
        })
    }

    pub(crate) fn count_in(&self, range: RangeInclusive<Offset>) -> u64 {
        let Offset(last) = *range.end();
        let words = self.words_from(*range.start()).take_while(|&(base, _)| base <= last);
        words.map(|(base, word)| u64::from((word << 63u64.saturating_sub(last - base)).count_ones())).sum()
    }

    /// Each word that has a bit at `from` or higher, with the offset of its lowest bit.
    fn words_from(&self, Offset(from): Offset) -> impl Iterator<Item = (u64, u64)> {
        self.chunks.range(from / CHUNK_BITS..).flat_map(move |(&index, chunk)| {
            let chunk_base = index * CHUNK_BITS;
            let words = chunk.words().iter().enumerate().skip((from.saturating_sub(chunk_base) / 64) as usize);
            words.filter_map(move |(index, word)| {
                let base = chunk_base + 64 * index as u64;
                let word = word & u64::MAX << from.saturating_sub(base);
                (word != 0).then_some((base, word))
            })
        })
    }
}

impl TryFrom<(BTreeMap<u64, Chunk>, u64)> for OffsetSet {
    type Error = &'static str;

    fn try_from((chunks, len): (BTreeMap<u64, Chunk>, u64)) -> Result<Self, Self::Error> {
        let is_sound = chunks.iter().all(|(&index, chunk)| index < COUNT_LIMIT / CHUNK_BITS && chunk.len() > 0)
            && len == chunks.values().map(Chunk::len).sum::<u64>();
        if is_sound { Ok(Self { chunks, len }) } else { Err("a malformed set of offsets") }
    }
}

impl FromIterator<Offset> for OffsetSet {
    fn from_iter<I: IntoIterator<Item = Offset>>(offsets: I) -> Self {
        let mut set = Self::default();
        offsets.into_iter().for_each(|offset| set.insert(offset));
        set
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), ..<_>::default() })]

        #[test]
        fn agrees_with_a_tree(runs in prop::collection::vec((any::<bool>(), 0..4000u64, 0..1500u64), 1..8)) {
            let (mut set, mut tree) = (OffsetSet::default(), BTreeSet::new());
            for (add, start, len) in runs {
                for offset in (start..start + len).map(Offset) {
                    if add {
                        set.insert(offset);
                        tree.insert(offset);
                    } else {
                        prop_assert_eq!(set.remove(offset), tree.remove(&offset));
                    }
                }
                let (low, high) = (Offset(start.min(len)), Offset(start.max(len)));
                prop_assert_eq!(set.len(), tree.len() as u64);
                prop_assert_eq!(set.contains(low), tree.contains(&low));
                prop_assert_eq!(set.count_in(low..=high), tree.range(low..=high).count() as u64);
                prop_assert_eq!(set.first_from(high), tree.range(high..).next().copied());
                prop_assert!(set.iter_from(low).eq(tree.range(low..).copied()));
                prop_assert_eq!(set.last(), tree.last().copied());
                let (mut rest, part) = (set.clone(), set.within(low..high));
                rest.subtract(&part);
                prop_assert_eq!(&part, &tree.range(low..high).copied().collect());
                prop_assert_eq!(&set.shared_with(&part), &part);
                prop_assert!(rest.iter().eq(tree.range(..low).chain(tree.range(high..)).copied()));
                prop_assert_eq!(set.first_outside(&part), rest.first());
                rest.absorb(part);
                prop_assert!(rest.iter().eq(set.iter()) && rest.len() == set.len());
                prop_assert_eq!(&set, &tree.iter().copied().collect());
            }
        }
    }

    #[test]
    fn a_long_run_is_stored_in_a_few_bytes_per_thousand() {
        let set: OffsetSet = (0..100 * CHUNK_BITS).map(Offset).collect();
        assert!(postcard::to_stdvec(&set).unwrap().len() < 300);
    }
}
