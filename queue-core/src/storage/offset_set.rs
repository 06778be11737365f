//! A set of offsets that costs about a bit each at worst, and next to nothing for long runs.

use std::collections::VecDeque;
use std::ops::{Range, RangeInclusive};
use std::{array, iter, mem};

use serde::{Deserialize, Serialize};
use weir_model::Offset;

use super::COUNT_LIMIT;

const WORDS: usize = 16;
const CHUNK_BITS: u64 = 64 * WORDS as u64;
const FEW_CHUNKS: usize = 16;
const FULL: [u64; WORDS] = [u64::MAX; WORDS];

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "(Chunks, u64)")]
pub(crate) struct OffsetSet {
    chunks: Chunks,
    len: u64,
}

/// In order of their indexes, and none is empty. They come and go at the ends, where this is faster than a tree.
type Chunks = VecDeque<(u64, BitmapChunk)>;

/// `None` is a chunk with every bit set.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct BitmapChunk(Option<Box<[u64; WORDS]>>);

impl BitmapChunk {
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
        self.chunk(chunk).is_some_and(|chunk| chunk.words()[word] & bit != 0)
    }

    pub(crate) fn insert(&mut self, offset: Offset) {
        let (index, word, bit) = locate(offset);
        let at = self.find(index).unwrap_or_else(|at| {
            self.chunks.insert(at, (index, BitmapChunk(Some(Box::default()))));
            at
        });
        let chunk = &mut self.chunks[at].1;
        if chunk.words()[word] & bit == 0 {
            self.len += 1;
            let words = chunk.words_mut();
            words[word] |= bit;
            if words[word] == u64::MAX && *words == FULL {
                *chunk = BitmapChunk(None);
            }
        }
    }

    /// Returns whether the offset was there.
    pub(crate) fn remove(&mut self, offset: Offset) -> bool {
        let (index, word, bit) = locate(offset);
        let Ok(at) = self.find(index) else { return false };
        let chunk = &mut self.chunks[at].1;
        if chunk.words()[word] & bit == 0 {
            return false;
        }
        self.len -= 1;
        let words = chunk.words_mut();
        words[word] &= !bit;
        if words[word] == 0 && *words == [0; WORDS] {
            self.discard(at..at + 1);
        }
        true
    }

    pub(crate) fn first(&self) -> Option<Offset> {
        let (index, chunk) = self.chunks.front()?;
        let (at, word) = iter::zip(0.., chunk.words()).find(|(_, word)| **word != 0)?;
        Some(Offset(index * CHUNK_BITS + 64 * at + u64::from(word.trailing_zeros())))
    }

    /// The lowest offset that is not in `other` too.
    pub(crate) fn first_outside(&self, other: &Self) -> Option<Offset> {
        let (index, _) = self.chunks.iter().find(|&(index, mine)| {
            let Some(theirs) = other.chunk(*index) else { return true };
            iter::zip(mine.words(), theirs.words()).any(|(mine, theirs)| mine & !theirs != 0)
        })?;
        self.iter_from(Offset(index * CHUNK_BITS)).find(|&offset| !other.contains(offset))
    }

    pub(crate) fn last(&self) -> Option<Offset> {
        self.iter_from(Offset(self.chunks.back()?.0 * CHUNK_BITS)).last()
    }

    /// The part of this that is in `range`.
    pub(crate) fn within(&self, range: Range<Offset>) -> Self {
        let mut part = Self::default();
        let chunks = self.chunks_from(range.start.0 / CHUNK_BITS);
        for (index, chunk) in chunks.take_while(|&(index, _)| index * CHUNK_BITS < range.end.0) {
            let wanted = words_of(&range, index);
            part.put(index, array::from_fn(|word| chunk.words()[word] & wanted[word]));
        }
        part
    }

    /// The offsets that are in both. It takes a time in proportion to this one's size.
    pub(crate) fn shared_with(&self, other: &Self) -> Self {
        let mut shared = Self::default();
        for (index, chunk) in self.chunks_from(0) {
            if let Some(theirs) = other.chunk(index) {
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
        // One at a time, each chunk that lands in the middle would move all those on one side of it.
        let (new, rest): (Chunks, Chunks) = match other.chunks.len() {
            ..FEW_CHUNKS => (Chunks::new(), other.chunks),
            _ => other.chunks.into_iter().partition(|(index, _)| self.find(*index).is_err()),
        };
        if !new.is_empty() {
            self.len += new.iter().map(|(_, chunk)| chunk.len()).sum::<u64>();
            self.chunks.extend(new);
            self.chunks.make_contiguous().sort_by_key(|(index, _)| *index);
        }
        for (index, theirs) in rest {
            let mine = self.chunk(index).map_or(&[0; WORDS], BitmapChunk::words);
            self.put(index, array::from_fn(|word| mine[word] | theirs.words()[word]));
        }
    }

    /// Removes every offset that is in `other`, a chunk at a time.
    pub(crate) fn subtract(&mut self, other: &Self) {
        let (Some(&(first, _)), Some(&(last, _))) = (self.chunks.front(), self.chunks.back()) else { return };
        let mut emptied: Option<Range<usize>> = None;
        for (index, unwanted) in other.chunks_from(first).take_while(|&(index, _)| index <= last) {
            let Ok(at) = self.find(index) else { continue };
            let chunk = &mut self.chunks[at].1;
            self.len -= chunk.len();
            iter::zip(chunk.words_mut(), unwanted.words()).for_each(|(word, unwanted)| *word &= !unwanted);
            match chunk.len() {
                0 => emptied.get_or_insert(at..at).end = at + 1,
                left => self.len += left,
            }
        }
        emptied.into_iter().for_each(|places| self.discard(places));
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

    /// The unbroken runs of offsets, in order.
    pub(crate) fn ranges(&self) -> impl Iterator<Item = Range<Offset>> {
        let in_words = self.words_from(Offset(0)).flat_map(|(base, mut word)| {
            iter::from_fn(move || {
                let start = word.trailing_zeros();
                let end = start + word.checked_shr(start)?.trailing_ones();
                word &= u64::MAX.unbounded_shl(end);
                Some(Offset(base + u64::from(start))..Offset(base + u64::from(end)))
            })
        });
        let mut in_words = in_words.peekable();
        iter::from_fn(move || {
            let mut range = in_words.next()?;
            while let Some(next) = in_words.next_if(|next| next.start == range.end) {
                range.end = next.end;
            }
            Some(range)
        })
    }

    /// The lowest of the `count` highest offsets.
    pub(crate) fn first_of_last(&self, count: u64) -> Option<Offset> {
        let mut after = 0;
        let (index, _) = self.chunks.iter().rfind(|(_, chunk)| {
            after += chunk.len();
            after >= count.min(self.len)
        })?;
        self.iter_from(Offset(index * CHUNK_BITS)).nth(after.saturating_sub(count) as usize)
    }

    pub(crate) fn count_in(&self, range: RangeInclusive<Offset>) -> u64 {
        let Offset(last) = *range.end();
        let words = self.words_from(*range.start()).take_while(|&(base, _)| base <= last);
        words.map(|(base, word)| u64::from((word << 63u64.saturating_sub(last - base)).count_ones())).sum()
    }

    /// The place of the chunk with this index, or the place for it.
    fn find(&self, index: u64) -> Result<usize, usize> {
        match (self.chunks.front(), self.chunks.back()) {
            (Some(front), _) if front.0 == index => Ok(0),
            (_, Some(back)) if back.0 == index => Ok(self.chunks.len() - 1),
            _ => self.chunks.binary_search_by_key(&index, |(index, _)| *index),
        }
    }

    fn chunk(&self, index: u64) -> Option<&BitmapChunk> {
        self.find(index).ok().map(|at| &self.chunks[at].1)
    }

    fn chunks_from(&self, index: u64) -> impl Iterator<Item = (u64, &BitmapChunk)> {
        let (Ok(at) | Err(at)) = self.find(index);
        self.chunks.range(at..).map(|(index, chunk)| (*index, chunk))
    }

    /// Sets a chunk that is absent, or that `words` adds to.
    fn put(&mut self, index: u64, words: [u64; WORDS]) {
        if words != [0; WORDS] {
            let chunk = BitmapChunk((words != FULL).then(|| Box::new(words)));
            self.len += chunk.len();
            match self.find(index) {
                Ok(at) => self.len -= mem::replace(&mut self.chunks[at].1, chunk).len(),
                Err(at) => self.chunks.insert(at, (index, chunk)),
            }
        }
    }

    /// Takes out the chunks among `places` that have become empty, and moves the others once.
    fn discard(&mut self, places: Range<usize>) {
        let mut kept_end = places.start;
        for at in places.clone() {
            if *self.chunks[at].1.words() != [0; WORDS] {
                self.chunks.swap(kept_end, at);
                kept_end += 1;
            }
        }
        self.chunks.drain(kept_end..places.end);
        if self.chunks.capacity() > 16 * (self.chunks.len() + 1) {
            self.chunks.shrink_to_fit();
        }
    }

    /// Each word that has a bit at `from` or higher, with the offset of its lowest bit.
    fn words_from(&self, Offset(from): Offset) -> impl Iterator<Item = (u64, u64)> {
        self.chunks_from(from / CHUNK_BITS).flat_map(move |(index, chunk)| {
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

impl TryFrom<(Chunks, u64)> for OffsetSet {
    type Error = &'static str;

    fn try_from((chunks, len): (Chunks, u64)) -> Result<Self, Self::Error> {
        let is_sound = chunks.iter().all(|(index, chunk)| *index < COUNT_LIMIT / CHUNK_BITS && chunk.len() > 0)
            && chunks.iter().is_sorted_by(|earlier, later| earlier.0 < later.0)
            && len == chunks.iter().map(|(_, chunk)| chunk.len()).sum::<u64>();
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
                prop_assert_eq!(set.first_of_last(len + 1), tree.iter().rev().take(len as usize + 1).next_back().copied());
                prop_assert!(set.ranges().flat_map(|range| range.start.0..range.end.0).eq(tree.iter().map(|it| it.0)));
                prop_assert!(set.ranges().all(|range| !tree.contains(&range.end)));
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
    fn a_long_stretch_goes_back_into_the_middle() {
        let whole = OffsetSet::all_of(Offset(0)..Offset(100 * CHUNK_BITS));
        let (mut rest, middle) = (whole.clone(), whole.within(Offset(1500)..Offset(90_500)));
        rest.subtract(&middle);
        rest.absorb(middle);
        assert_eq!(rest, whole);
    }

    #[test]
    fn stored_chunks_must_be_in_order() {
        let stored =
            |indexes: [u64; 2]| OffsetSet::try_from((indexes.map(|it| (it, BitmapChunk(None))).into(), 2 * CHUNK_BITS));
        assert_eq!([[1, 2], [2, 1], [1, 1]].map(|indexes| stored(indexes).is_ok()), [true, false, false]);
    }

    #[test]
    fn a_long_run_is_stored_in_a_few_bytes_per_thousand() {
        let set: OffsetSet = (0..100 * CHUNK_BITS).map(Offset).collect();
        assert!(postcard::to_stdvec(&set).unwrap().len() < 300);
    }
}
