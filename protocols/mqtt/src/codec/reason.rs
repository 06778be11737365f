//! MQTT 5's reason codes, and which one each refusal gets.

use weir_gateway::{LoginError, SubscribeError};
use weir_model::Refusal;

use super::Qos;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ReasonCode(pub u8);

impl ReasonCode {
    pub const SUCCESS: Self = Self(0x00);
    pub(crate) const NO_SUBSCRIPTION_EXISTED: Self = Self(0x11);
    pub(crate) const REAUTHENTICATE: Self = Self(0x19);
    pub(crate) const UNSPECIFIED: Self = Self(0x80);
    pub(crate) const MALFORMED_PACKET: Self = Self(0x81);
    pub(crate) const PROTOCOL_ERROR: Self = Self(0x82);
    pub(crate) const IMPLEMENTATION_SPECIFIC: Self = Self(0x83);
    pub(crate) const UNSUPPORTED_VERSION: Self = Self(0x84);
    pub(crate) const CLIENT_ID_INVALID: Self = Self(0x85);
    pub(crate) const BAD_CREDENTIALS: Self = Self(0x86);
    pub(crate) const NOT_AUTHORIZED: Self = Self(0x87);
    pub(crate) const SERVER_UNAVAILABLE: Self = Self(0x88);
    pub(crate) const SHUTTING_DOWN: Self = Self(0x8B);
    pub(crate) const BAD_AUTHENTICATION_METHOD: Self = Self(0x8C);
    pub(crate) const KEEP_ALIVE_TIMEOUT: Self = Self(0x8D);
    pub(crate) const TAKEN_OVER: Self = Self(0x8E);
    pub(crate) const FILTER_INVALID: Self = Self(0x8F);
    pub(crate) const TOPIC_INVALID: Self = Self(0x90);
    pub(crate) const PACKET_ID_NOT_FOUND: Self = Self(0x92);
    pub(crate) const RECEIVE_MAXIMUM_EXCEEDED: Self = Self(0x93);
    pub(crate) const TOPIC_ALIAS_INVALID: Self = Self(0x94);
    pub(crate) const PACKET_TOO_LARGE: Self = Self(0x95);
    pub(crate) const QUOTA_EXCEEDED: Self = Self(0x97);
    pub(crate) const ADMINISTRATIVE_ACTION: Self = Self(0x98);
    pub(crate) const PAYLOAD_FORMAT_INVALID: Self = Self(0x99);

    pub fn is_failure(self) -> bool {
        self.0 >= 0x80
    }

    pub(crate) fn granted(qos: Qos) -> Self {
        Self(qos as u8)
    }

    /// Among the codes that PUBACK and PUBREC allow.
    pub(crate) fn for_publish(refusal: &Refusal) -> Self {
        match refusal {
            Refusal::BadAddress { .. } | Refusal::NoSuchQueue(_) | Refusal::Unroutable(_) => Self::TOPIC_INVALID,
            Refusal::TooLarge { .. } | Refusal::HeadersTooLarge { .. } => Self::QUOTA_EXCEEDED,
            _ if refusal.is_lack_of_room() => Self::QUOTA_EXCEEDED,
            // Nothing else gets this code, so a program need not read the reason string.
            Refusal::TooLate(_) => Self::UNSPECIFIED,
            Refusal::Denied(_) => Self::NOT_AUTHORIZED,
            _ => Self::IMPLEMENTATION_SPECIFIC,
        }
    }

    /// Among the codes that SUBACK allows.
    pub(crate) fn for_subscription(refusal: &Refusal) -> Self {
        match refusal {
            Refusal::BadAddress { .. } | Refusal::NoSuchQueue(_) => Self::FILTER_INVALID,
            Refusal::DiskFull | Refusal::TooMany { .. } => Self::QUOTA_EXCEEDED,
            Refusal::Denied(_) => Self::NOT_AUTHORIZED,
            _ => Self::IMPLEMENTATION_SPECIFIC,
        }
    }

    pub(crate) fn for_login(denial: LoginError) -> Self {
        match denial {
            LoginError::BadCredentials | LoginError::BadToken(_) => Self::BAD_CREDENTIALS,
            LoginError::KeysUnavailable | LoginError::NoLeader => Self::SERVER_UNAVAILABLE,
            LoginError::Anonymous => Self::NOT_AUTHORIZED,
        }
    }

    pub(crate) fn for_topic_subscription(error: SubscribeError) -> Self {
        match error {
            SubscribeError::TooMany => Self::QUOTA_EXCEEDED,
            SubscribeError::BadFilter(_) => Self::FILTER_INVALID,
        }
    }
}

/// Why the broker ends a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ProtocolError {
    pub reason: ReasonCode,
    pub detail: &'static str,
}

impl ProtocolError {
    pub const fn new(reason: ReasonCode, detail: &'static str) -> Self {
        Self { reason, detail }
    }

    pub(crate) const fn malformed(detail: &'static str) -> Self {
        Self::new(ReasonCode::MALFORMED_PACKET, detail)
    }

    pub(crate) const fn protocol(detail: &'static str) -> Self {
        Self::new(ReasonCode::PROTOCOL_ERROR, detail)
    }

    pub(crate) fn unless(self, condition: bool) -> Result<(), Self> {
        if condition { Ok(()) } else { Err(self) }
    }

    pub(crate) fn when(self, condition: bool) -> Result<(), Self> {
        self.unless(!condition)
    }
}
