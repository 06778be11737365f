//! Groups by the levels of their filters, so that the cost of a match follows the key's depth and not their number.

use weir_model::{Filter, GroupNumber};

/// The filters that start with some levels. Recursion goes as deep as the longest filter, which is bounded.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct FilterIndex {
    /// The groups whose filter ends here. At the root, those that have none.
    groups: Vec<GroupNumber>,
    /// In order of their levels, `+` and `#` among them.
    children: Vec<(Box<str>, Self)>,
}

impl FilterIndex {
    pub(crate) fn has_filters(&self) -> bool {
        !self.children.is_empty()
    }

    pub(crate) fn insert(&mut self, filter: &Filter, group: GroupNumber) {
        let end = levels(filter).fold(self, |node, level| {
            let at = node.find(level).unwrap_or_else(|at| {
                node.children.insert(at, (level.into(), Self::default()));
                at
            });
            &mut node.children[at].1
        });
        end.groups.push(group);
    }

    pub(crate) fn remove(&mut self, filter: &Filter, group: GroupNumber) {
        self.prune(levels(filter), group);
    }

    /// Returns whether nothing is left here.
    fn prune<'a>(&mut self, mut levels: impl Iterator<Item = &'a str>, group: GroupNumber) -> bool {
        match levels.next().map(|level| self.find(level)) {
            None => self.groups.retain(|&other| other != group),
            Some(Ok(at)) if self.children[at].1.prune(levels, group) => _ = self.children.remove(at),
            Some(_) => {}
        }
        self.groups.is_empty() && self.children.is_empty()
    }

    /// Calls `matched` once with each group whose filter [matches](Filter::matches) `key`.
    pub(crate) fn each_match(&self, key: &str, mut matched: impl FnMut(GroupNumber)) {
        self.groups.iter().copied().for_each(&mut matched);
        if !key.is_empty() {
            self.visit(Some(key), &mut matched);
        }
    }

    fn visit(&self, key: Option<&str>, matched: &mut impl FnMut(GroupNumber)) {
        self.child("#").into_iter().flat_map(|any| &any.groups).copied().for_each(&mut *matched);
        let Some(key) = key else { return };
        let (level, rest) = key.split_once('/').map_or((key, None), |(level, rest)| (level, Some(rest)));
        // A level of a key that looks like a wildcard must not lead to the wildcard's filters a second time.
        let literal = if matches!(level, "+" | "#") { None } else { self.child(level) };
        for child in literal.into_iter().chain(self.child("+")) {
            if rest.is_none() {
                child.groups.iter().copied().for_each(&mut *matched);
            }
            child.visit(rest, matched);
        }
    }

    fn child(&self, level: &str) -> Option<&Self> {
        self.find(level).ok().map(|at| &self.children[at].1)
    }

    fn find(&self, level: &str) -> Result<usize, usize> {
        self.children.binary_search_by(|(known, _)| (**known).cmp(level))
    }
}

fn levels(filter: &Filter) -> impl Iterator<Item = &str> {
    filter.pattern().into_iter().flat_map(|pattern| pattern.split('/'))
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn the_index_agrees_with_trying_each_filter_and_leaves_nothing_behind(
            patterns in vec(r"((a|b|\+|)/){0,3}(a|b|\+|#)", 0..30),
            key in r"((a|b|\+|#|)/){0,3}(a|b|\+|#|)",
        ) {
            let groups = || patterns.iter().map(|it| Filter::parse(it).unwrap()).zip((0..).map(GroupNumber));
            let (mut index, mut found) = (FilterIndex::default(), Vec::new());
            groups().for_each(|(filter, group)| index.insert(&filter, group));
            index.each_match(&key, |group| found.push(group));
            found.sort();
            let expected = groups().filter(|(filter, _)| filter.matches(&key)).map(|(_, group)| group);
            prop_assert_eq!(found, Vec::from_iter(expected));

            groups().for_each(|(filter, group)| index.remove(&filter, group));
            prop_assert_eq!(index, FilterIndex::default());
        }
    }
}
