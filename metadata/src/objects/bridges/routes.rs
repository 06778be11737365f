//! The entries of a bridge's `out` and `in`. Each is a filter, or a filter with keys of its own.

use std::fmt;

use serde::de::value::MapAccessDeserializer;
use serde::de::{Error, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use weir_model::{BridgeRoute, GroupId, QueueSource, is_queue_address};

use super::bridge_scalars;
use crate::objects::without_nulls;
use crate::scalars;

/// Each `in` route is a SUBSCRIBE with an id of its own.
const MAX_ROUTES: usize = 1000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Direction {
    Out,
    In,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct RouteKeys {
    filter: String,
    #[serde(deserialize_with = "bridge_scalars::qos")]
    pub qos: Option<u8>,
    pub local_prefix: Option<String>,
    pub remote_prefix: Option<String>,
    #[serde(deserialize_with = "scalars::name")]
    group: Option<String>,
}

pub(super) struct RouteEntry(RouteKeys);

impl<'de> Deserialize<'de> for RouteEntry {
    fn deserialize<D: Deserializer<'de>>(yaml: D) -> Result<Self, D::Error> {
        yaml.deserialize_any(Self(RouteKeys::default()))
    }
}

impl<'de> Visitor<'de> for RouteEntry {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a filter in quotes, or keys with values")
    }

    fn visit_str<E: Error>(self, filter: &str) -> Result<Self, E> {
        Ok(Self(RouteKeys { filter: filter.to_owned(), ..self.0 }))
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Self, A::Error> {
        RouteKeys::deserialize(MapAccessDeserializer::new(map)).map(Self)
    }
}

impl RouteKeys {
    /// The keys that a bridge gives all of its routes.
    pub(super) fn shared(qos: Option<u8>, local_prefix: Option<String>, remote_prefix: Option<String>) -> Self {
        Self { qos, local_prefix, remote_prefix, ..Self::default() }
    }
}

impl Direction {
    fn key(self) -> &'static str {
        if self == Self::Out { "out" } else { "in" }
    }

    /// Turns the local and the remote one into the source and the target, and back.
    fn orient<T>(self, local: T, remote: T) -> (T, T) {
        if self == Self::Out { (local, remote) } else { (remote, local) }
    }

    pub(super) fn routes(
        self,
        entries: Option<Vec<RouteEntry>>,
        shared: &RouteKeys,
    ) -> Result<Vec<BridgeRoute>, String> {
        let mut routes = Vec::<BridgeRoute>::new();
        for (index, RouteEntry(keys)) in entries.into_iter().flatten().enumerate() {
            let route = self.route(keys, shared).and_then(|route| match routes.len() {
                MAX_ROUTES.. => Err(format!("there are over {MAX_ROUTES} entries")),
                _ if routes.iter().any(|it| it.source_filter() == route.source_filter()) => {
                    Err("the filter is given twice".into())
                }
                _ => Ok(route),
            });
            routes.push(route.map_err(|fault| format!("{}[{index}]: {fault}", self.key()))?);
        }
        Ok(routes)
    }

    fn route(self, keys: RouteKeys, shared: &RouteKeys) -> Result<BridgeRoute, String> {
        // A prefix would turn a queue's address into an ordinary topic.
        let takes_prefixes = !is_queue_address(&keys.filter);
        let prefix = |own: Option<String>, shared: &Option<String>| {
            own.or(shared.clone().filter(|_| takes_prefixes)).unwrap_or_default()
        };
        let (source, target) = self
            .orient(prefix(keys.local_prefix, &shared.local_prefix), prefix(keys.remote_prefix, &shared.remote_prefix));
        let mut route = BridgeRoute::new(keys.filter, source, target)?;
        (route.qos, route.group) = (keys.qos.or(shared.qos).unwrap_or(BridgeRoute::DEFAULT_QOS), keys.group);
        if route.is_from_queue() && route.qos != 1 {
            return Err("jobs from a queue cross at qos 1".into());
        } else if route.group.is_some() && !route.is_from_queue() {
            return Err("group is only for jobs from a $queue/ address".into());
        } else if self == Self::In && route.target_filter().starts_with("$SYS/") {
            return Err("$SYS/ is this broker's own, so give a local_prefix".into());
        }
        route.group.iter().try_for_each(|name| GroupId::parse(name, None).map(drop)).map_err(|it| it.to_string())?;
        Ok(route)
    }

    pub(super) fn json(self, routes: &[BridgeRoute]) -> Value {
        let entry = |route: &BridgeRoute| {
            let (local, remote) = self.orient(&route.source_prefix, &route.target_prefix);
            let unless_empty = |text: &String| Value::from(Some(text.as_str()).filter(|text| !text.is_empty()));
            let keys = without_nulls([
                ("filter", route.filter.as_str().into()),
                ("qos", Some(route.qos).filter(|&qos| qos != BridgeRoute::DEFAULT_QOS).into()),
                ("local_prefix", unless_empty(local)),
                ("remote_prefix", unless_empty(remote)),
                ("group", route.group.as_deref().into()),
            ]);
            if keys.len() == 1 { route.filter.as_str().into() } else { Value::from(keys) }
        };
        if routes.is_empty() { Value::Null } else { routes.iter().map(entry).collect() }
    }
}

/// Fails if jobs would go out of a queue into which they also come, and so never rest.
pub(super) fn refuse_round_trip(outgoing: &[BridgeRoute], incoming: &[BridgeRoute]) -> Result<(), String> {
    let queue_of = |filter: &str| QueueSource::parse(filter).ok().filter(|it| !it.plain).map(|it| it.queue);
    let sources = Vec::from_iter(outgoing.iter().filter_map(|route| queue_of(route.source_filter())));
    let both =
        incoming.iter().filter_map(|route| queue_of(&route.target_filter())).find(|queue| sources.contains(queue));
    both.map_or(Ok(()), |queue| Err(format!("the queue {:?} cannot both go out and come in", queue.as_str())))
}
