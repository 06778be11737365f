//! JSON Web Tokens, which a client gives in place of a password.

mod keys;

use std::time::Duration;

use jsonwebtoken::errors::{Error, ErrorKind};
use jsonwebtoken::{Validation, decode, decode_header};
use serde_json::{Map, Value};
use weir_model::UnixTime;

pub use self::keys::TokenKeys;
use crate::{TokenPolicy, is_user_name};

/// A longer token is refused without being read.
pub(crate) const MAX_TOKEN_BYTES: usize = 16 << 10;
/// A token that has just been issued must not be refused because the issuer's clock is ahead.
const CLOCK_SKEW: Duration = Duration::from_secs(60);

pub(crate) struct VerifiedToken {
    pub name: String,
    pub expires_at: UnixTime,
}

pub(crate) enum TokenFault {
    /// It names a key that the issuer may have added since the keys were read.
    UnknownKey,
    /// Nothing shows that it is from the issuer.
    Forged(&'static str),
    /// The issuer has signed it, but not for this broker or for this time.
    Unfit(&'static str),
}

/// Whether a password has the form of a token: three parts, of which the first is the base64 of a JSON object.
pub(crate) fn is_token(password: &[u8]) -> bool {
    password.starts_with(b"ey") && password.split(|&byte| byte == b'.').count() == 3 && {
        let header = password.split(|&byte| byte == b'.').next().unwrap_or_default();
        data_encoding::BASE64URL_NOPAD.decode(header).is_ok_and(|json| json.trim_ascii_end().ends_with(b"}"))
    }
}

impl TokenPolicy {
    /// This blocks while it checks the signature.
    pub(crate) fn verify(&self, token: &[u8], keys: &TokenKeys, now: UnixTime) -> Result<VerifiedToken, TokenFault> {
        let header = decode_header(token).map_err(|_| TokenFault::Forged("the token is unsigned or malformed"))?;
        if !(self.algorithms.is_empty() || self.algorithms.contains(&header.alg)) {
            return Err(TokenFault::Forged("the token's algorithm is not allowed"));
        }
        let mut validation = Validation::new(header.alg);
        validation.set_issuer(&[&self.issuer]);
        validation.set_audience(&[&self.audience]);
        validation.set_required_spec_claims(&["exp", "iss", "aud"]);
        // The library would read the system's clock.
        validation.validate_exp = false;

        let mut candidates = keys.named(header.kid.as_deref()).peekable();
        candidates.peek().ok_or(TokenFault::UnknownKey)?;
        for key in candidates.filter_map(|key| key.for_algorithm(header.alg)) {
            match decode(token, key, &validation) {
                Ok(verified) => return self.read_claims(&verified.claims, now).map_err(TokenFault::Unfit),
                Err(error) => claim_fault(&error).map_or(Ok(()), |reason| Err(TokenFault::Unfit(reason)))?,
            }
        }
        Err(TokenFault::Forged("the token's signature is wrong"))
    }

    fn read_claims(&self, claims: &Map<String, Value>, now: UnixTime) -> Result<VerifiedToken, &'static str> {
        let time = |claim: &Value| claim.as_f64().map(|secs| UnixTime::from_ms((secs * 1000.0) as u64));
        let latest_start = UnixTime::from_ms(now.as_ms() + CLOCK_SKEW.as_millis() as u64);
        if claims.get("nbf").is_some_and(|claim| time(claim).is_none_or(|start| start > latest_start)) {
            return Err("the token is not valid yet");
        }
        let expires_at = claims.get("exp").and_then(time).filter(|&end| end > now).ok_or("the token has expired")?;
        let name = claims.get(&self.name_claim).and_then(Value::as_str).filter(|name| is_user_name(name));
        Ok(VerifiedToken { name: name.ok_or("the token has no usable name")?.to_owned(), expires_at })
    }
}

/// None unless the signature was right, since the library looks at the claims only then.
fn claim_fault(error: &Error) -> Option<&'static str> {
    match error.kind() {
        ErrorKind::InvalidIssuer => Some("the token is from another issuer"),
        ErrorKind::InvalidAudience => Some("the token is for another audience"),
        ErrorKind::MissingRequiredClaim(_) | ErrorKind::InvalidClaimFormat(_) => {
            Some("the token needs the claims iss, aud and exp")
        }
        _ => None,
    }
}
