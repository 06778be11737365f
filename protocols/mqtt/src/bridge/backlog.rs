//! A bridge's session. It subscribes to the topics that go out, so its session queue is the backlog.
//!
//! A bridge runs beside the queues, so the gateway answers it at once.

use std::hash::{BuildHasher, RandomState};
use std::task::Waker;

use weir_gateway::{
    BRIDGE_PREFIX, BridgeRecord, ClientSession, Gateway, Principal, Qos, RetainHandling, SessionRecord,
    SubscriptionTerms,
};
use weir_model::{BridgeRoute, BridgeSettings, LeaveReason, Protocol, Refusal, Time};

use crate::context::ServerContext;

pub(super) fn session_name(bridge: &str) -> String {
    [BRIDGE_PREFIX, bridge].concat()
}

pub(super) fn gateway(server: &ServerContext, session_name: &str, waker: Waker) -> Gateway {
    let mut gateway = Gateway::new(server.services(), Protocol::Mqtt, session_name.into(), waker);
    gateway.enter(&Principal::broker(), "/", None).into_parts().0.expect("the broker may enter the virtual host /");
    gateway
}

/// Gives the `earlier` session, or a new one, to the connection of `gateway`.
pub(super) fn attach(
    server: &ServerContext,
    gateway: &Gateway,
    earlier: Option<ClientSession>,
    now: Time,
) -> Result<ClientSession, Refusal> {
    let client_id = gateway.client().to_owned();
    let record =
        SessionRecord { client_id, id_assigned: false, expiry_secs: u32::MAX, left_at: None, will: None, owner: None };
    let (mut session, answer) = server.sessions().connect(gateway, record, earlier, true, now);
    answer.into_parts().0?;
    if session.bridge_record().is_none() {
        session.save_bridge_record(
            BridgeRecord { id: RandomState::new().hash_one(now.as_ms()), remote_filters: None },
            now,
        );
    }
    Ok(session)
}

/// No message is to blame when a bridge's connection ends.
pub(super) fn detach(mut session: ClientSession, now: Time) -> Option<ClientSession> {
    session.detach(Vec::new(), LeaveReason::BrokerStopping, now);
    session.leave(now)
}

/// Makes an attached session collect what `routes` carry, and nothing else.
pub(super) fn subscribe(
    session: &mut ClientSession,
    gateway: &Gateway,
    routes: &[BridgeRoute],
    retained: RetainHandling,
    now: Time,
) -> Result<(), String> {
    let wanted = Vec::from_iter(routes.iter().filter(|it| !it.is_from_queue()).map(BridgeRoute::source_filter));
    let stored = Vec::from_iter(session.stored_subscriptions().map(|it| it.filter.clone()));
    // No Local keeps what comes in over the bridge from going out again.
    let terms = SubscriptionTerms { qos: Qos::AtLeastOnce, no_local: true, retain_as_published: true, id: None };
    for filter in &wanted {
        let (subscribed, _) = session.subscribe_to_topics(gateway, (filter, terms), retained, now).into_parts();
        let subscribed = subscribed.map_err(|it| it.to_string()).and_then(|it| it.map_err(|it| it.to_string()));
        subscribed.map_err(|reason| format!("cannot collect {filter:?}: {reason}"))?;
    }
    for filter in stored.iter().filter(|filter| !wanted.contains(&filter.as_str())) {
        _ = session.unsubscribe(filter, now);
    }
    Ok(())
}

/// Creates the session if it is missing, and has it collect. The groups of the queues that go out exist from here on.
pub(super) fn start_collecting(
    server: &ServerContext,
    settings: &BridgeSettings,
    slot: &mut Option<ClientSession>,
    now: Time,
) -> Result<(), String> {
    let gateway = gateway(server, &session_name(&settings.name), Waker::noop().clone());
    let mut session =
        attach(server, &gateway, slot.take(), now).map_err(|it| format!("cannot keep a backlog: {it}"))?;
    let subscribed = subscribe(&mut session, &gateway, &settings.outgoing, RetainHandling::IfNew, now);
    *slot = detach(session, now);
    subscribed?;
    let members = super::outgoing::join_queues(settings, &gateway, now)?;
    members.into_iter().for_each(|(_, member)| member.close(now, LeaveReason::Left));
    Ok(())
}

/// Ends the session, unless it has messages left.
pub(super) fn stop_collecting(server: &ServerContext, session: ClientSession, now: Time) -> Option<ClientSession> {
    let gateway = gateway(server, &session.record.client_id.clone(), Waker::noop().clone());
    let mut session = attach(server, &gateway, Some(session), now).ok()?;
    _ = subscribe(&mut session, &gateway, &[], RetainHandling::Never, now);
    let session = detach(session, now)?;
    if session.backlog(now).is_some_and(|backlog| backlog.messages > 0) {
        return Some(session);
    }
    session.end(now);
    None
}
