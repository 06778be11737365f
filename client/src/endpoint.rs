//! Where the broker is, and how to connect to it.

use std::time::Duration;

use percent_encoding::percent_decode_str;
use rumqttc::v5::MqttOptions;
use rumqttc::{NetworkOptions, TlsConfiguration, Transport};
use url::Url;

use crate::{Error, Tls, syntax};

/// The most that MQTT can frame. Announcing less would leave larger jobs waiting for ever.
pub(crate) const MAX_PACKET_BYTES: u32 = 268_435_455;

pub(crate) struct Endpoint {
    host: String,
    port: u16,
    transport: Transport,
    credentials: Option<(String, String)>,
    keep_alive: Duration,
}

impl Endpoint {
    /// `credentials` take the place of the URL's.
    pub(crate) fn new(
        url: &str,
        credentials: Option<(String, String)>,
        tls: Option<Tls>,
        keep_alive: Duration,
    ) -> Result<Self, Error> {
        // The URL is never quoted, since it may hold a password.
        let invalid = |problem: &str| Error::Invalid(format!("the broker's URL {problem}"));
        let url = Url::parse(url).map_err(|error| invalid(&format!("is not like mqtt://host:1883: {error}")))?;
        let (transport, usual_port) = match (url.scheme(), tls) {
            ("mqtt", None) => (Transport::Tcp, 1883),
            ("mqtt", Some(_)) => return Err(invalid("must start with mqtts:// to use the TLS settings")),
            ("mqtts", tls) => (Transport::Tls(TlsConfiguration::Rustls(tls.unwrap_or_default().config()?)), 8883),
            _ => return Err(invalid("must start with mqtt:// or mqtts://")),
        };
        let host = url.host_str().ok_or_else(|| invalid("has no host"))?.to_owned();
        if !matches!(url.path(), "" | "/") || url.query().is_some() || url.fragment().is_some() {
            return Err(invalid("must end after the host and port"));
        }
        let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let in_url = (decode(url.username()), decode(url.password().unwrap_or_default()));
        let credentials = credentials.or(Some(in_url).filter(|_| url.authority().contains('@')));
        credentials.iter().try_for_each(|(user, _)| syntax::check_name("user name", user))?;
        if !(5..=u16::MAX.into()).contains(&keep_alive.as_secs()) {
            return Err(Error::Invalid("the keep-alive must be 5 to 65,535 seconds".into()));
        }
        Ok(Self { host, port: url.port().unwrap_or(usual_port), transport, credentials, keep_alive })
    }

    pub(crate) fn options(&self, client_id: String) -> MqttOptions {
        let mut network = NetworkOptions::new();
        network.set_tcp_nodelay(true);
        let mut options = MqttOptions::new(client_id, &self.host, self.port);
        options.set_transport(self.transport.clone()).set_network_options(network);
        options.set_keep_alive(self.keep_alive).set_max_packet_size(Some(MAX_PACKET_BYTES));
        if let Some((user, password)) = &self.credentials {
            options.set_credentials(user, password);
        }
        options
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(url: &str) -> Result<Endpoint, Error> {
        Endpoint::new(url, None, None, Duration::from_secs(30))
    }

    #[test]
    fn a_url_gives_the_host_port_and_credentials() {
        let endpoint = parse("mqtt://ann:p%40ss@weir.example.com/").unwrap();
        assert_eq!((&*endpoint.host, endpoint.port), ("weir.example.com", 1883));
        assert_eq!(endpoint.credentials, Some(("ann".into(), "p@ss".into())));
        assert_eq!(parse("mqtts://weir.example.com").unwrap().port, 8883);
        assert_eq!(parse("mqtt://[::1]:9").unwrap().options("id".into()).broker_address(), ("[::1]".into(), 9));
    }

    #[test]
    fn a_bad_url_is_refused_without_showing_its_password() {
        for url in ["localhost:1883", "amqp://ann:secret@host", "mqtt://ann:secret@host/x", "mqtt://", "secret"] {
            let error = parse(url).err().unwrap().to_string();
            assert!(error.starts_with("the broker's URL") && !error.contains("secret"), "{error}");
        }
    }
}
