//! A channel or a pattern, and its handler.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures_util::future::BoxFuture;

use crate::link::Interest;
use crate::naming::QUEUE_PREFIX;
use crate::{Context, Error, Event, HandlerResult, syntax};

type Handler<S> = Box<dyn Fn(Context<S>, Event) -> BoxFuture<'static, HandlerResult> + Send + Sync>;

pub(super) struct Route<S> {
    pub filter: String,
    pub is_pattern: bool,
    pub handler: Handler<S>,
}

impl<S> Route<S> {
    pub(super) fn new<F, Handling>(filter: String, is_pattern: bool, handler: F) -> Self
    where
        F: FnOnce(Context<S>, Event) -> Handling + Clone + Send + Sync + 'static,
        Handling: Future<Output = HandlerResult> + Send + 'static,
    {
        Self { filter, is_pattern, handler: Box::new(move |context, event| Box::pin(handler.clone()(context, event))) }
    }

    fn check(&self) -> Result<(), Error> {
        let filter = &self.filter;
        if filter.starts_with(QUEUE_PREFIX) || filter.starts_with("$share/") {
            return Err(Error::invalid("channel", filter, "shares out work, which is a job for a Worker"));
        }
        if !self.is_pattern {
            return syntax::check_topic("channel", filter);
        }
        if filter.contains('*') && !syntax::has_wildcard(filter) {
            return Err(Error::invalid("pattern", filter, "is a glob; the wildcards are + and #, as in order/+"));
        }
        syntax::check_filter("pattern", filter)
    }
}

/// All that a subscriber subscribes to.
pub(super) struct Filters(Vec<String>);

impl Filters {
    pub(super) fn of<S>(routes: &[Arc<Route<S>>]) -> Result<Self, Error> {
        routes.iter().try_for_each(|route| route.check())?;
        let filters: BTreeSet<_> = routes.iter().map(|route| route.filter.clone()).collect();
        if filters.is_empty() { Err(Error::NoHandlers) } else { Ok(Self(Vec::from_iter(filters))) }
    }
}

impl Interest for Filters {
    fn filters(&self) -> &[String] {
        &self.0
    }
}
