//! Bridges.

use std::collections::BTreeSet;

use anyhow::Result;
use weir_model::BridgeRoute;

use super::directives::{Directive, Scope};
use super::output::{Notes, Section};

pub(super) fn translate(bridges: &mut [Scope], notes: &mut Notes) -> Result<Vec<Section>> {
    let mut names = BTreeSet::new();
    bridges.iter_mut().filter_map(|directives| translate_one(directives, &mut names, notes).transpose()).collect()
}

/// None if it is left out.
fn translate_one(directives: &mut Scope, names: &mut BTreeSet<String>, notes: &mut Notes) -> Result<Option<Section>> {
    let connection = directives.take("connection").expect("a bridge starts with it");
    let (outgoing, incoming) = routes(directives, notes)?;
    let obstacle = match () {
        () if directives.take("bridge_psk").is_some() => "it uses a pre-shared key",
        () if directives.take("start_type").is_some_and(|it| it.word() == "manual") => "it is started by hand",
        () if outgoing.is_empty() && incoming.is_empty() => "it has no topic that can be carried over",
        () => "",
    };
    if !obstacle.is_empty() {
        notes.about(&connection, format_args!("left out, since {obstacle}"));
        directives.0.clear();
        return Ok(None);
    }

    let mut bridge = Section::default();
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
    let mut name = String::from_iter(connection.word().chars().map(|c| if is_plain(c) { c } else { '-' }).take(90));
    while name.is_empty() || !names.insert(name.clone()) {
        name.push('-');
    }
    bridge.set("name", name);
    let has_tls = directives.0.iter().any(|it| ["bridge_cafile", "bridge_capath"].contains(&&*it.key));
    let has_tls = directives.flag("bridge_tls_use_os_certs")? == Some(true) || has_tls;
    let address = directives
        .take_all(&["address", "addresses"])
        .pop()
        .ok_or_else(|| connection.expected("an address after it"))?;
    let urls = address
        .words()
        .map(|word| url(word, has_tls).ok_or_else(|| address.expected("HOST:PORT")))
        .collect::<Result<Vec<_>>>()?;
    match &urls[..] {
        [] => return Err(address.expected("HOST:PORT")),
        [only] => bridge.set("url", &**only),
        _ => bridge.set("url", urls),
    }
    login(&connection, directives, &mut bridge, notes)?;
    if has_tls {
        tls(directives, &mut bridge, notes)?;
    }
    session(directives, &mut bridge, notes)?;
    bridge.set_list("out", outgoing);
    bridge.set_list("in", incoming);
    Ok(Some(bridge))
}

/// The port follows the last colon, and is 1883 without one, even with TLS.
fn url(address: &str, has_tls: bool) -> Option<String> {
    let (host, port) = address.rsplit_once(':').unwrap_or((address, "1883"));
    let (scheme, host) = (if has_tls { "mqtts" } else { "mqtt" }, host.trim_matches(['[', ']']));
    let host = if host.contains(':') { format!("[{host}]") } else { host.to_owned() };
    let port = port.parse::<u16>().ok().filter(|&port| port > 0 && !host.is_empty() && !host.contains(['/', '@']))?;
    Some(format!("{scheme}://{host}:{port}"))
}

fn login(connection: &Directive, directives: &mut Scope, bridge: &mut Section, notes: &mut Notes) -> Result<()> {
    let mut text = |keys| directives.take_all(keys).pop().map(|it| it.value).filter(|value| !value.is_empty());
    let (username, password) = (text(&["remote_username", "username"]), text(&["remote_password", "password"]));
    let client_id = text(&["remote_clientid", "clientid"]);
    bridge.set_some("password", password.filter(|_| username.is_some()));
    bridge.set_some("username", username);
    if client_id.is_none() {
        notes.about(
            connection,
            "without remote_clientid it gets a new client id, and so a new session at the other broker",
        );
    }
    let own_topic = directives.take("notification_topic").map(|it| it.value);
    let usual_topic = client_id.as_ref().map(|id| format!("$SYS/broker/connection/{id}/state"));
    let [is_on, is_local] = ["notifications", "notifications_local_only"].map(|key| directives.flag(key));
    let tells_remote = is_on? != Some(false) && is_local? != Some(true);
    bridge.set_some("client_id", client_id);
    bridge
        .set_some("state_topic", own_topic.or(usual_topic).filter(|topic| tells_remote && !topic.contains(['+', '#'])));
    Ok(())
}

fn tls(directives: &mut Scope, bridge: &mut Section, notes: &mut Notes) -> Result<()> {
    bridge.set_some("tls.ca", directives.path("bridge_cafile")?);
    bridge.set_some("tls.certificate", directives.path("bridge_certfile")?);
    bridge.set_some("tls.key", directives.path("bridge_keyfile")?);
    bridge.set_some("tls.alpn", directives.take("bridge_alpn").map(|it| it.value));
    if let Some(directory) = directives.take("bridge_capath") {
        notes.about(&directory, "Weir trusts the authorities in the bridge's tls.ca, or else the system's");
    }
    if let Some(insecure) = directives.take("bridge_insecure")
        && insecure.flag()?
    {
        notes.about(&insecure, "Weir always checks that the certificate names the host");
    }
    Ok(())
}

/// Weir tries MQTT 5 first, and falls back to Mosquitto's default by itself.
fn session(directives: &mut Scope, bridge: &mut Section, notes: &mut Notes) -> Result<()> {
    if let Some(version) = directives.take("bridge_protocol_version") {
        bridge.set("protocol", if version.word() == "mqttv50" { "5" } else { "3.1.1" });
        if version.word() == "mqttv31" {
            notes.about(&version, "Weir's bridges speak MQTT 3.1.1 and 5");
        }
    }
    bridge.set_some("try_private", directives.flag("try_private")?.filter(|is_on| !is_on));
    bridge.set_some("clean_session", directives.flag("cleansession")?.filter(|is_on| *is_on));
    bridge.set_some(
        "keep_alive",
        directives.limit("keepalive_interval")?.map(|secs| format!("{}s", secs.clamp(5, u16::MAX.into()))),
    );
    bridge.set_some(
        "max_packet_size",
        directives.limit("bridge_max_packet_size")?.map(|bytes| bytes.clamp(128, 256 << 20)),
    );
    Ok(())
}

/// Reads each `topic PATTERN [[[out | in | both] QOS] LOCAL_PREFIX REMOTE_PREFIX]`.
fn routes(directives: &mut Scope, notes: &mut Notes) -> Result<(Vec<Section>, Vec<Section>)> {
    let (mut outgoing, mut incoming) = (Vec::new(), Vec::new());
    let mut sources = BTreeSet::new();
    for topic in directives.take_all(&["topic"]) {
        // The pattern may itself start with `#`.
        let (pattern, rest) = topic.value.split_once(char::is_whitespace).unwrap_or((&topic.value, ""));
        let mut words = [pattern].into_iter().chain(rest.split_whitespace().take_while(|word| !word.starts_with('#')));
        let [filter, direction, qos, local, remote] =
            [(); 5].map(|()| words.next().filter(|&word| word != r#""""#).unwrap_or_default());
        let qos = if qos.is_empty() { Some(0) } else { qos.parse::<u8>().ok().filter(|&qos| qos <= 2) };
        let qos = qos.ok_or_else(|| topic.expected("a QoS of 0, 1 or 2 after the direction"))?;
        let directions: &[bool] = match &*direction.to_ascii_lowercase() {
            "" | "out" => &[true],
            "in" => &[false],
            "both" => &[true, false],
            _ => return Err(topic.expected("out, in or both after the pattern")),
        };
        if qos == 0 {
            notes.about(&topic, "at QoS 0, what is on its way when the connection breaks is lost; Weir's default is 1");
        }
        for &is_out in directions {
            let (from, to) = if is_out { (local, remote) } else { (remote, local) };
            let obstacle = match BridgeRoute::new(filter.into(), from.into(), to.into()) {
                Err(reason) => reason,
                Ok(route) if route.is_from_queue() || route.target_filter().starts_with("$queue") => {
                    "$queue/ addresses are queues in Weir".into()
                }
                Ok(route) if !is_out && route.target_filter().starts_with("$SYS/") => "$SYS/ is Weir's own".into(),
                Ok(route) if !sources.insert((is_out, route.source_filter().to_owned())) => {
                    "an earlier line has the same filter".into()
                }
                Ok(_) => {
                    let mut route = Section::default();
                    route.set("filter", filter);
                    route.set("qos", qos);
                    route.set_some("local_prefix", Some(local).filter(|prefix| !prefix.is_empty()));
                    route.set_some("remote_prefix", Some(remote).filter(|prefix| !prefix.is_empty()));
                    if is_out { &mut outgoing } else { &mut incoming }.push(route);
                    continue;
                }
            };
            notes.about(&topic, format_args!("left out: {obstacle}"));
        }
    }
    Ok((outgoing, incoming))
}
