//! Listeners and TLS. Weir has one listener of each kind, and all of them share the certificate and the users.

use std::net::IpAddr;

use anyhow::{Result, bail};

use super::directives::{Directive, Scope};
use super::output::{Notes, Section};
use super::sections::{ListenerScope, MosquittoConfig, SECURITY_KEYS};

const HTTP_PORT: u16 = 8080;

/// Who may use a listener, and for what.
#[derive(Clone, Default, PartialEq, Eq)]
pub(super) struct Security {
    pub allows_anonymous: bool,
    pub password_file: Option<String>,
    pub acl_file: Option<String>,
    /// A plugin may refuse what the files allow.
    pub has_plugin: bool,
    pub uses_name_as_client_id: bool,
}

#[derive(Clone, PartialEq, Eq)]
pub(super) struct Tls {
    certificate: String,
    key: String,
    /// Set if a client certificate is required, which is the only time that Mosquitto asks for one.
    pub client_ca: Option<String>,
    crl: Option<String>,
    pub uses_identity: bool,
}

/// What the listeners that are carried over have in common.
#[derive(Default)]
pub(super) struct CommonSettings {
    pub security: Security,
    pub tls: Option<Tls>,
    pub max_connections: Option<u64>,
}

struct Listener {
    /// For notes.
    name: String,
    /// Its key under Weir's `listeners`.
    kind: &'static str,
    host: Option<String>,
    port: u16,
    tls: Option<Tls>,
    security: Security,
    max_connections: Option<u64>,
    origins: Vec<String>,
}

impl Listener {
    fn is_on_loopback(&self) -> bool {
        let is_loopback = |host: &str| host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
        self.host.as_deref().is_some_and(is_loopback)
    }

    fn uses_identity(&self) -> bool {
        self.tls.as_ref().is_some_and(|tls| tls.uses_identity)
    }

    fn is_open(&self) -> bool {
        self.security == Security { allows_anonymous: true, ..Security::default() }
    }

    /// Whether it gives a client at least what `shared` would. Passwords do not matter where certificates decide.
    fn can_have(&self, shared: &Security) -> bool {
        let Security { allows_anonymous, password_file, .. } = shared.clone();
        let without_logins = Security { allows_anonymous, password_file, ..self.security.clone() };
        self.is_open() || self.security == *shared || (self.uses_identity() && without_logins == *shared)
    }
}

pub(super) fn translate(
    source: &mut MosquittoConfig,
    config: &mut Section,
    notes: &mut Notes,
) -> Result<CommonSettings> {
    let mut listeners = read_all(source, notes)?;
    // The strictest listener that others can reach decides who may log in.
    listeners.sort_by_key(|it| (it.is_open(), it.is_on_loopback(), it.uses_identity(), it.security.allows_anonymous));
    let Some(first) = listeners.first() else { bail!("no listener can be carried over") };
    let mut common = CommonSettings { security: first.security.clone(), ..CommonSettings::default() };
    let mut kept = Vec::<Listener>::new();
    for listener in listeners {
        let obstacle = match &listener {
            it if !it.can_have(&common.security) => {
                "it has its own users or permissions, and all of Weir's listeners share theirs"
            }
            it if it.tls.is_some() && common.tls.is_some() && it.tls != common.tls => {
                "it has its own TLS settings, and all of Weir's listeners share theirs"
            }
            it if kept.iter().any(|other| other.kind == it.kind) => "Weir has one listener of each kind",
            _ => "",
        };
        // Even an open listener on loopback is closed, since a proxy's clients of the others come from there too.
        if listener.is_open() && listener.security != common.security && obstacle.is_empty() {
            notes.add(format_args!("{}: its clients now have to log in as on the other listeners", listener.name));
        }
        if obstacle.is_empty() {
            common.tls = common.tls.or(listener.tls.clone());
            kept.push(listener);
        } else {
            notes.add(format_args!("{}: left out, since {obstacle}", listener.name));
        }
    }
    common.max_connections = kept.iter().map(|it| it.max_connections).sum();
    write(&kept, &common, config, notes);
    Ok(common)
}

fn read_all(source: &mut MosquittoConfig, notes: &mut Notes) -> Result<Vec<Listener>> {
    let mut shared = Scope(source.global.take_all(&SECURITY_KEYS));
    shared.0.extend(source.global.take_all(&["global_plugin"]));
    let is_declared =
        |it: &ListenerScope| it.start.is_some() || it.directives.0.iter().any(|it| it.key == "bind_address");
    let is_local_only = !source.listeners.iter().any(is_declared);
    if !is_local_only && !is_declared(&source.listeners[0]) {
        source.listeners[0].directives.take("protocol");
    }
    let scopes = source.listeners.iter_mut().filter(|it| is_local_only || is_declared(it));
    let read = |scope: &mut ListenerScope| {
        scope.directives.0.splice(0..0, shared.0.iter().cloned());
        read_one(scope, is_local_only, notes).transpose()
    };
    scopes.filter_map(read).collect()
}

/// None if it is left out.
fn read_one(scope: &mut ListenerScope, is_local_only: bool, notes: &mut Notes) -> Result<Option<Listener>> {
    let ListenerScope { start, directives } = scope;
    let name = start.as_ref().map_or("the default listener".to_owned(), Directive::to_string);
    let port = start.as_ref().map_or(Ok(1883), |it| it.word().parse().map_err(|_| it.expected("a port")))?;
    let bind_address = directives.take("bind_address").map(|it| it.word().to_owned());
    let mut host = start.as_ref().and_then(|it| it.words().nth(1).map(str::to_owned)).or(bind_address);
    if let Some(interface) = directives.take("bind_interface") {
        notes.about(&interface, "Weir binds addresses, so the listener is on localhost until you give it one");
        host = Some("localhost".into());
    }
    host = host.or(is_local_only.then(|| "localhost".into()));
    host =
        host.or(directives.take("socket_domain").map(|it| if it.word() == "ipv6" { "::" } else { "0.0.0.0" }.into()));

    let protocol = directives.take("protocol").map_or("mqtt".to_owned(), |it| it.word().to_owned());
    let (security, tls) = (read_security(directives, is_local_only, notes)?, read_tls(directives)?);
    let uses_subject = directives.flag("use_subject_as_username")? == Some(true);
    let has_any = |keys: &[&str]| directives.0.iter().any(|it| keys.contains(&&*it.key));
    let obstacle = match (&*protocol, &tls) {
        _ if port == 0 => "it is a Unix socket",
        _ if has_any(&["mount_point"]) => "it has a mount_point",
        _ if has_any(&["psk_hint"]) => "it uses pre-shared keys",
        _ if has_any(&["enable_proxy_protocol"]) => "it uses the PROXY protocol",
        (_, Err(reason)) => reason,
        (_, Ok(Some(Tls { uses_identity: false, .. }))) if uses_subject => "it has use_subject_as_username",
        ("mqtt" | "websockets", _) => "",
        _ => "its protocol is not mqtt or websockets",
    };
    let (Ok(tls), "") = (tls, obstacle) else {
        notes.add(format_args!("{name}: left out, since {obstacle}"));
        directives.0.clear();
        return Ok(None);
    };
    let kind =
        [["mqtt", "mqtts"], ["mqtt_ws", "mqtt_wss"]][usize::from(protocol == "websockets")][usize::from(tls.is_some())];
    let origins = directives.take_all(&["websockets_origin"]).into_iter().map(|it| it.value).collect();
    Ok(Some(Listener {
        name,
        kind,
        host,
        port,
        tls,
        security,
        max_connections: directives.limit("max_connections")?,
        origins,
    }))
}

fn read_security(directives: &mut Scope, is_local_only: bool, notes: &mut Notes) -> Result<Security> {
    let plugins = directives.take_all(&["auth_plugin", "global_plugin", "plugin", "plugin_use"]);
    plugins.iter().for_each(|it| {
        notes.about(it, "Weir runs no plugins and cannot tell what this one allows, so nobody has any permission")
    });
    let allows_anonymous = directives.take_all(&["allow_anonymous", "listener_allow_anonymous"]);
    let allows_anonymous = allows_anonymous.iter().max_by_key(|it| it.key.len()).map(Directive::flag).transpose()?;
    Ok(Security {
        allows_anonymous: allows_anonymous.unwrap_or(is_local_only) && plugins.is_empty(),
        password_file: directives.path("password_file")?,
        acl_file: directives.path("acl_file")?,
        has_plugin: !plugins.is_empty(),
        uses_name_as_client_id: directives.flag("use_username_as_clientid")? == Some(true),
    })
}

/// The inner error is why Weir cannot do the same.
fn read_tls(directives: &mut Scope) -> Result<Result<Option<Tls>, &'static str>> {
    let [certificate, key, ca, crl] = ["certfile", "keyfile", "cafile", "crlfile"].map(|name| directives.path(name));
    let requires_certificate = directives.flag("require_certificate")? == Some(true);
    let uses_identity = directives.flag("use_identity_as_username")? == Some(true);
    let (client_ca, crl) = (ca?.filter(|_| requires_certificate), crl?.filter(|_| requires_certificate));
    Ok(match (certificate?, key?) {
        (None, None) if !requires_certificate => Ok(None),
        (None, _) | (_, None) => Err("it needs both certfile and keyfile"),
        _ if requires_certificate && client_ca.is_none() => Err("Weir needs the authorities in one cafile"),
        _ if uses_identity && !requires_certificate => Err("use_identity_as_username needs require_certificate"),
        (Some(certificate), Some(key)) => Ok(Some(Tls { certificate, key, client_ca, crl, uses_identity })),
    })
}

fn write(kept: &[Listener], common: &CommonSettings, config: &mut Section, notes: &mut Notes) {
    config.set("listeners.mqtt", "off");
    for Listener { kind, host, port, .. } in kept {
        let host = host.as_deref().unwrap_or("0.0.0.0");
        config.set(
            &format!("listeners.{kind}"),
            if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") },
        );
    }
    if kept.iter().any(|it| it.host.is_none()) {
        notes.add("a listener without an address takes only IPv4; for IPv6 too, write [::] in place of 0.0.0.0");
    }
    config.set("listeners.amqp", "off");
    let http_port = (HTTP_PORT..).find(|&port| kept.iter().all(|it| it.port != port)).unwrap_or(HTTP_PORT);
    config.set("listeners.http", format!("localhost:{http_port}"));
    if let Some(Tls { certificate, key, client_ca, crl, .. }) = common.tls.clone() {
        config.set("tls.certificate", certificate);
        config.set("tls.key", key);
        if client_ca.is_some() {
            notes.add("client certificates must be X.509 version 3, which `openssl x509 -noout -text` shows");
        }
        config.set_some("tls.require_client_certificate", client_ca.is_some().then_some(true));
        config.set_some("tls.client_ca", client_ca);
        config.set_some("tls.crl", crl);
    }
    // Mosquitto lets every web page connect, unless it has a list.
    let websockets = kept.iter().filter(|it| it.kind.starts_with("mqtt_ws"));
    let listed = websockets.clone().map(|it| it.origins.clone()).find(|origins| !origins.is_empty());
    config.set_some("mqtt.allowed_origins", websockets.clone().next().map(|_| listed.unwrap_or(vec!["*".into()])));
}
