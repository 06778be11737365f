//! Subscriptions by filter level, so that a match costs by the topic's depth.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use crate::{Qos, SubscriberId, Terms};

/// A subscriber that a topic reaches, and the highest level that its matching subscriptions allow.
pub(crate) type Route = (SubscriberId, Qos);

/// The filters that start with some levels. Recursion goes as deep as the longest filter, which is bounded.
#[derive(Default)]
pub(crate) struct Tree {
    /// Those whose filter ends here.
    subscribers: BTreeMap<SubscriberId, Terms>,
    literals: HashMap<Box<str>, Tree>,
    plus: Option<Box<Tree>>,
    hash: Option<Box<Tree>>,
}

impl Tree {
    pub(crate) fn insert(&mut self, filter: &str, id: SubscriberId, terms: Terms) {
        let end = filter.split('/').fold(self, |node, level| match level {
            "+" => node.plus.get_or_insert_default(),
            "#" => node.hash.get_or_insert_default(),
            _ => node.literals.entry(level.into()).or_default(),
        });
        end.subscribers.insert(id, terms);
    }

    pub(crate) fn remove(&mut self, filter: &str, id: SubscriberId) {
        self.prune(Some(filter), id);
    }

    /// Removes a subscription, and says whether that leaves this node empty.
    fn prune(&mut self, filter: Option<&str>, id: SubscriberId) -> bool {
        match filter.map(first_level) {
            None => drop(self.subscribers.remove(&id)),
            Some(("+", rest)) => drop(self.plus.take_if(|child| child.prune(rest, id))),
            Some(("#", rest)) => drop(self.hash.take_if(|child| child.prune(rest, id))),
            Some((level, rest)) => {
                if self.literals.get_mut(level).is_some_and(|child| child.prune(rest, id)) {
                    self.literals.remove(level);
                }
            }
        }
        self.is_empty()
    }

    fn is_empty(&self) -> bool {
        self.subscribers.is_empty() && self.literals.is_empty() && self.plus.is_none() && self.hash.is_none()
    }

    /// Replaces `routes` with those of `topic`: each subscriber once, in order of id.
    pub(crate) fn route(&self, topic: &str, sender: Option<SubscriberId>, routes: &mut Vec<Route>) {
        routes.clear();
        let mut add = |node: &Self| {
            let wanted = node.subscribers.iter().filter(|&(&id, terms)| !(terms.no_local && sender == Some(id)));
            routes.extend(wanted.map(|(&id, terms)| (id, terms.qos)));
        };
        if topic.starts_with('$') {
            // A filter must spell out a reserved first level.
            let (level, rest) = first_level(topic);
            self.literals.get(level).into_iter().for_each(|child| child.visit(rest, &mut add));
        } else {
            self.visit(Some(topic), &mut add);
        }
        routes.sort_unstable_by_key(|&(id, qos)| (id, Reverse(qos)));
        routes.dedup_by_key(|(id, _)| *id);
    }

    fn visit(&self, topic: Option<&str>, matched: &mut impl FnMut(&Self)) {
        if let Some(hash) = &self.hash {
            matched(hash);
        }
        let Some((level, rest)) = topic.map(first_level) else { return matched(self) };
        for child in self.literals.get(level).into_iter().chain(self.plus.as_deref()) {
            child.visit(rest, matched);
        }
    }
}

fn first_level(levels: &str) -> (&str, Option<&str>) {
    levels.split_once('/').map_or((levels, None), |(first, rest)| (first, Some(rest)))
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use weir_core::Filter;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn the_tree_agrees_with_trying_each_filter(
            filters in vec(r"((a|b|\$s|\+|)/){0,3}(a|b|\$s|\+|#)", 0..30),
            topic in r"((a|b|\$s|)/){0,3}(a|b|\$s)",
        ) {
            let subscriptions = || filters.iter().zip((0..).map(SubscriberId));
            let mut tree = Tree::default();
            subscriptions().for_each(|(filter, id)| tree.insert(filter, id, Terms::default()));

            let hidden = |filter: &str| topic.starts_with('$') && filter.starts_with(['+', '#']);
            let expected: Vec<_> = subscriptions()
                .filter(|(filter, _)| Filter::parse(filter).unwrap().matches(&topic) && !hidden(filter))
                .map(|(_, id)| (id, Qos::AtMostOnce))
                .collect();
            let mut routes = Vec::new();
            tree.route(&topic, None, &mut routes);
            prop_assert_eq!(routes, expected);

            subscriptions().for_each(|(filter, id)| tree.remove(filter, id));
            prop_assert!(tree.is_empty());
        }
    }
}
