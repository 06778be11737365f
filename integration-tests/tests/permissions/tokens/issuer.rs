//! An issuer of tokens, and its JWKS server.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{Algorithm, EncodingKey, Header, get_current_timestamp};
use serde_json::{Value, json};

pub(crate) struct SigningKey {
    id: &'static str,
    key: EncodingKey,
    pub public_pem: String,
}

impl SigningKey {
    pub(crate) fn new(id: &'static str) -> Self {
        let pair = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap();
        Self { id, key: EncodingKey::from_ec_der(&pair.serialize_der()), public_pem: pair.public_key_pem() }
    }

    pub(crate) fn sign(&self, claims: &Value) -> String {
        let header = Header { kid: Some(self.id.into()), ..Header::new(Algorithm::ES256) };
        jsonwebtoken::encode(&header, claims, &self.key).unwrap()
    }

    fn jwk(&self) -> Jwk {
        let mut jwk = Jwk::from_encoding_key(&self.key, Algorithm::ES256).unwrap();
        jwk.common.key_id = Some(self.id.into());
        jwk
    }
}

/// Good claims for `ann`, with `changes`, in which null removes one.
pub(crate) fn claims(changes: Value) -> Value {
    let mut claims = json!({ "iss": "https://issuer", "aud": ["other", "weir"], "sub": "ann", "exp": in_secs(600) });
    let all = claims.as_object_mut().unwrap();
    all.extend(changes.as_object().unwrap().clone());
    all.retain(|_, value| !value.is_null());
    claims
}

pub(crate) fn in_secs(secs: i64) -> u64 {
    get_current_timestamp().saturating_add_signed(secs)
}

pub(crate) struct JwksServer {
    pub url: String,
    state: Arc<Mutex<ServerState>>,
}

#[derive(Default)]
struct ServerState {
    /// Without it, requests are left unanswered.
    body: Option<String>,
    hanging: Vec<TcpStream>,
}

impl JwksServer {
    pub(crate) fn with(keys: &[&SigningKey]) -> Self {
        let (listener, state) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::<Mutex<ServerState>>::default());
        let server = Self { url: format!("http://{}/keys", listener.local_addr().unwrap()), state: state.clone() };
        server.serve(keys);
        thread::spawn(move || {
            for mut socket in listener.incoming().flatten() {
                BufReader::new(&socket).lines().map_while(Result::ok).find(String::is_empty);
                let ServerState { body, hanging } = &mut *state.lock().unwrap();
                match body {
                    Some(body) => _ = write!(socket, "HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{body}", body.len()),
                    None => hanging.push(socket),
                }
            }
        });
        server
    }

    pub(crate) fn serve(&self, keys: &[&SigningKey]) {
        self.state.lock().unwrap().body =
            Some(json!({ "keys": Vec::from_iter(keys.iter().map(|key| key.jwk())) }).to_string());
    }

    pub(crate) fn hang(&self) {
        self.state.lock().unwrap().body = None;
    }

    pub(crate) fn has_hanging_request(&self) -> bool {
        !self.state.lock().unwrap().hanging.is_empty()
    }

    pub(crate) fn drop_hanging_requests(&self) {
        self.state.lock().unwrap().hanging.clear();
    }
}
