//! The CONNECT packet, which also says how to read all the others.

use super::properties::{AUTHENTICATION_DATA, AUTHENTICATION_METHOD, AllowedProperties};
use super::wire::{self, Reader};
use super::{Properties, ProtocolError, Qos, ReasonCode, Version, is_topic_name};

/// Mosquitto sets this bit in the protocol level of a bridge.
const BRIDGE: u8 = 0x80;

const RESERVED: u8 = 0x01;
const CLEAN_START: u8 = 0x02;
const WILL: u8 = 0x04;
const WILL_QOS: u8 = 0x18;
const WILL_RETAIN: u8 = 0x20;
const PASSWORD: u8 = 0x40;
const USER_NAME: u8 = 0x80;

#[derive(Debug, PartialEq, Eq)]
pub struct Connect<'a> {
    pub version: Version,
    pub is_bridge: bool,
    pub clean_start: bool,
    pub keep_alive_secs: u16,
    pub properties: Properties<'a>,
    pub client_id: &'a str,
    pub will: Option<Will<'a>>,
    pub user_name: Option<&'a str>,
    pub password: Option<Password<'a>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Password<'a>(pub &'a [u8]);

impl std::fmt::Debug for Password<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Password")
    }
}

#[derive(Debug, PartialEq, Eq)]
pub struct Will<'a> {
    pub properties: Properties<'a>,
    pub topic: &'a str,
    pub payload: &'a [u8],
    pub qos: Qos,
    pub retain: bool,
}

impl<'a> Connect<'a> {
    /// The version alone, which decides the form of a refusal when the rest is at fault.
    pub(crate) fn version(body: &[u8]) -> Result<Version, ProtocolError> {
        read_version(&mut Reader(body)).map(|(version, _)| version)
    }

    pub fn decode(body: &'a [u8]) -> Result<Self, ProtocolError> {
        let mut reader = Reader(body);
        let (version, is_bridge) = read_version(&mut reader)?;
        let flags = reader.u8()?;
        let unused = if flags & WILL == 0 { RESERVED | WILL_QOS | WILL_RETAIN } else { RESERVED };
        // MQTT 3.1 does not say what these bits have to be.
        let flags = if version == Version::V31 { flags & !unused } else { flags };
        let has = |flag: u8| flags & flag != 0;
        ProtocolError::malformed("CONNECT's reserved flag is set").when(has(RESERVED))?;
        ProtocolError::malformed("will flags are set without a will")
            .when(!has(WILL) && has(WILL_QOS | WILL_RETAIN))?;
        ProtocolError::malformed("a password has no user name")
            .when(version != Version::V5 && has(PASSWORD) && !has(USER_NAME))?;
        let connect = Self {
            version,
            is_bridge,
            clean_start: has(CLEAN_START),
            keep_alive_secs: reader.u16()?,
            properties: Properties::read(&mut reader, version, AllowedProperties::CONNECT)?,
            client_id: reader.text()?,
            will: has(WILL).then(|| read_will(&mut reader, version, flags)).transpose()?,
            user_name: has(USER_NAME).then(|| reader.text()).transpose()?,
            password: has(PASSWORD).then(|| reader.binary().map(Password)).transpose()?,
        };
        reader.finish()?;
        ProtocolError::protocol("authentication data has no method")
            .when(connect.properties.has(AUTHENTICATION_DATA) && !connect.properties.has(AUTHENTICATION_METHOD))?;
        Ok(connect)
    }
}

fn read_version(reader: &mut Reader<'_>) -> Result<(Version, bool), ProtocolError> {
    let (name, level) = (reader.binary()?, reader.u8()?);
    let version = match (name, level & !BRIDGE) {
        (b"MQIsdp", 3) => Ok(Version::V31),
        (b"MQTT", 4) => Ok(Version::V311),
        (b"MQTT", 5) => Ok(Version::V5),
        (b"MQTT" | b"MQIsdp", _) => {
            Err(ProtocolError::new(ReasonCode::UNSUPPORTED_VERSION, "the version is not 3.1, 3.1.1 or 5"))
        }
        _ => Err(ProtocolError::malformed("the protocol's name is not MQTT")),
    };
    Ok((version?, level & BRIDGE != 0))
}

fn read_will<'a>(reader: &mut Reader<'a>, version: Version, flags: u8) -> Result<Will<'a>, ProtocolError> {
    let will = Will {
        qos: wire::qos(flags >> 3).ok_or(ProtocolError::malformed("the will's QoS is 3"))?,
        retain: flags & WILL_RETAIN != 0,
        properties: Properties::read(reader, version, AllowedProperties::WILL)?,
        topic: reader.text()?,
        payload: reader.binary()?,
    };
    ProtocolError::new(ReasonCode::TOPIC_INVALID, "the will's topic is empty or has a wildcard")
        .unless(is_topic_name(will.topic))?;
    Ok(will)
}
