//! Subscriptions by filter level, so that a match costs by the topic's depth.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::delivery::DeliveryAttributes;
use crate::route::SubscriberRoute;
use crate::share::SharedSubscription;
use crate::small_map::SmallMap;
use crate::subscription::{SubscriberId, split_share};

/// Whom a topic reaches.
#[derive(Default)]
pub(crate) struct TopicMatches {
    /// Each subscriber once, in order of id.
    pub routes: Vec<SubscriberRoute>,
    pub shares: Vec<Arc<SharedSubscription>>,
    /// How many subscriptions match, but do not take the topic.
    pub withheld: usize,
    /// Whether a subscription's check was asked, so that the same topic may have other matches next time.
    pub were_checked: bool,
}

impl TopicMatches {
    pub(crate) fn is_empty(&self) -> bool {
        self.routes.is_empty() && self.shares.is_empty()
    }
}

/// The filters that start with some levels. Recursion goes as deep as the longest filter, which is bounded.
#[derive(Default)]
pub(crate) struct SubscriptionTree {
    /// Those whose filter ends here.
    subscribers: SmallMap<SubscriberId, SubscriberRoute>,
    /// By all of `$share/<name>/<filter>`.
    shares: BTreeMap<Arc<str>, Arc<SharedSubscription>>,
    literals: SmallMap<Box<str>, SubscriptionTree>,
    plus: Option<Box<SubscriptionTree>>,
    hash: Option<Box<SubscriptionTree>>,
}

impl SubscriptionTree {
    /// `filter` may be `$share/<name>/<filter>`.
    pub(crate) fn insert(&mut self, filter: &str, mut route: SubscriberRoute) {
        let (share, pattern) = split_share(filter);
        let end = pattern.split('/').fold(self, |node, level| match level {
            "+" => node.plus.get_or_insert_default(),
            "#" => node.hash.get_or_insert_default(),
            _ => node.literals.get_or_insert_with(level.into(), Self::default),
        });
        match share {
            Some(_) => {
                let name = route.attributes.share.insert(filter.into()).clone();
                end.shares.entry(name).or_default().lock().join(route);
            }
            None => *end.subscribers.get_or_insert_with(route.to, || route.clone()) = route.clone(),
        }
    }

    pub(crate) fn remove(&mut self, filter: &str, id: SubscriberId) {
        let (share, pattern) = split_share(filter);
        self.prune(Some(pattern), &|end| match share {
            Some(_) if end.shares.get(filter).is_some_and(|it| it.lock().leave(id)) => drop(end.shares.remove(filter)),
            Some(_) => {}
            None => end.subscribers.remove_if(&id, |_| true),
        });
    }

    /// Calls `remove` where `filter` ends, and says whether that leaves this node empty.
    fn prune(&mut self, filter: Option<&str>, remove: &impl Fn(&mut Self)) -> bool {
        match filter.map(first_level) {
            None => remove(self),
            Some(("+", rest)) => drop(self.plus.take_if(|child| child.prune(rest, remove))),
            Some(("#", rest)) => drop(self.hash.take_if(|child| child.prune(rest, remove))),
            Some((level, rest)) => self.literals.remove_if(level, |child| child.prune(rest, remove)),
        }
        self.is_empty()
    }

    fn is_empty(&self) -> bool {
        let has_children = !self.literals.is_empty() || self.plus.is_some() || self.hash.is_some();
        self.subscribers.is_empty() && self.shares.is_empty() && !has_children
    }

    pub(crate) fn share(&self, name: &str) -> Option<Arc<SharedSubscription>> {
        let end = split_share(name).1.split('/').try_fold(self, |node, level| match level {
            "+" => node.plus.as_deref(),
            "#" => node.hash.as_deref(),
            _ => node.literals.get(level),
        })?;
        end.shares.get(name).cloned()
    }

    /// Replaces `matches` with those of `topic`.
    pub(crate) fn route(&self, topic: &str, sender: Option<SubscriberId>, matches: &mut TopicMatches) {
        let TopicMatches { routes, shares, withheld, were_checked } = matches;
        routes.clear();
        shares.clear();
        (*withheld, *were_checked) = (0, false);
        let mut add = |node: &Self| {
            node.subscribers.for_each(|route| {
                *were_checked |= route.check.is_some();
                if !route.takes(topic) {
                    *withheld += 1;
                } else if !route.no_local || sender != Some(route.to) {
                    routes.push(route.clone());
                }
            });
            shares.extend(node.shares.values().cloned());
        };
        if topic.starts_with('$') {
            // A filter must spell out a reserved first level.
            let (level, rest) = first_level(topic);
            self.literals.get(level).into_iter().for_each(|child| child.visit(rest, &mut add));
        } else {
            self.visit(Some(topic), &mut add);
        }
        routes.sort_unstable_by_key(|route| route.to);
        for overlapping in routes.chunk_by_mut(|a, b| a.to == b.to).filter(|routes| routes.len() > 1) {
            overlapping[0].attributes = DeliveryAttributes::widest(overlapping.iter().map(|route| &route.attributes));
        }
        routes.dedup_by_key(|route| route.to);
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
    use weir_model::Filter;

    use super::*;
    use crate::SubscriptionTerms;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn the_tree_agrees_with_trying_each_filter(
            filters in vec(r"((a|b|\$s|\+|)/){0,3}(a|b|\$s|\+|#)", 0..30),
            topic in r"((a|b|\$s|)/){0,3}(a|b|\$s)",
        ) {
            let subscriptions = || filters.iter().zip((0..).map(SubscriberId));
            let mut tree = SubscriptionTree::default();
            subscriptions().for_each(|(filter, id)| tree.insert(filter, SubscriberRoute::new(id, SubscriptionTerms::default(), None)));

            let hidden = |filter: &str| topic.starts_with('$') && filter.starts_with(['+', '#']);
            let expected: Vec<_> = subscriptions()
                .filter(|(filter, _)| Filter::parse(filter).unwrap().matches(&topic) && !hidden(filter))
                .map(|(_, id)| id)
                .collect();
            let mut matches = TopicMatches::default();
            tree.route(&topic, None, &mut matches);
            prop_assert_eq!(Vec::from_iter(matches.routes.iter().map(|route| route.to)), expected);

            subscriptions().for_each(|(filter, id)| tree.remove(filter, id));
            prop_assert!(tree.is_empty());
        }
    }
}
