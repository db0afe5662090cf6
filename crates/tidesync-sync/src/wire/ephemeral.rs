//! Ephemeral messages, and what they mean to presence.
//!
//! automerge-repo's `Presence` class wraps its messages in a marker, and those stand for a
//! member's state. Any other is a one-off message. Both are CBOR there, and JSON here.

use bytes::Bytes;
use ciborium::Value as Cbor;
use serde::de::IgnoredAny;
use serde_json::{Value as Json, json};

use super::stock::to_cbor;
use crate::presence::{Notice, SIGNAL_BYTES_MAX, Signal};

const MARKER: &str = "__presence";

/// A session with this prefix is a member's, whose name follows. So a notice that has been through
/// a stock server is still recognised, and does not go round for ever.
const MEMBER_PREFIX: &str = "tidesync:";

/// JavaScript's numbers hold whole ones up to here.
const WHOLE_MAX: f64 = (1u64 << 53) as f64;

/// A message for whoever has a document open now. It is passed on under its first sender's id.
#[derive(Debug, Clone)]
pub(crate) struct Ephemeral {
    pub(crate) sender: String,
    pub(super) session: String,
    /// Receivers drop a count that is not above the session's last.
    pub(super) count: u64,
    pub(super) data: Bytes,
}

impl Ephemeral {
    /// automerge-repo throws on a message that is not CBOR.
    pub(super) fn is_cbor(&self) -> bool {
        ciborium::from_reader::<IgnoredAny, _>(&*self.data).is_ok()
    }

    /// The name of the member who speaks.
    pub(crate) fn member(&self) -> &str {
        (self.session.strip_prefix(MEMBER_PREFIX)).unwrap_or(&self.sender)
    }

    /// What it says of a member who was in a state, unless presence cannot carry that.
    pub(crate) fn notice(&self, state: Option<&str>) -> Option<Notice> {
        let data = Some(&*self.data).filter(|data| data.len() <= SIGNAL_BYTES_MAX)?;
        let message = to_json(ciborium::from_reader(data).ok()?)?;
        let said = &message[MARKER];
        let signal = match said["type"].as_str() {
            Some("snapshot") => Signal::State(Some(said["state"].to_string())),
            Some("update") => {
                let state = state.and_then(|state| serde_json::from_str(state).ok());
                let mut channels: serde_json::Map<_, _> = state.unwrap_or_default();
                channels.insert(said["channel"].as_str()?.into(), said["value"].clone());
                Signal::State(Some(Json::Object(channels).to_string()))
            }
            Some("heartbeat") => Signal::State(state.map(str::to_owned)),
            Some("goodbye") => Signal::Left,
            _ => Signal::Message(message.to_string()),
        };
        let is_members = self.session.starts_with(MEMBER_PREFIX);
        let notice = Notice {
            member: self.member().into(),
            count: if is_members {
                self.count / 2
            } else {
                self.count
            },
            signal,
        };
        Some(notice).filter(Notice::is_within_limits)
    }

    /// A notice as a stock peer understands it. To that, a member with no state has gone.
    pub(crate) fn of_notice(sender: &str, notice: &Notice) -> Option<Self> {
        let parse = |json: &str| serde_json::from_str::<Json>(json).ok();
        let message = match &notice.signal {
            Signal::Message(message) => parse(message)?,
            Signal::State(Some(state)) => {
                json!({MARKER: {"type": "snapshot", "state": parse(state)?}})
            }
            Signal::State(None) | Signal::Left => json!({MARKER: {"type": "goodbye"}}),
        };
        // Leaving has no count of its own.
        let has_left = u64::from(notice.signal == Signal::Left);
        Some(Self {
            sender: sender.into(),
            session: format!("{MEMBER_PREFIX}{}", notice.member),
            count: notice.count.saturating_mul(2).saturating_add(has_left),
            data: to_cbor(&from_json(message)).into(),
        })
    }
}

/// JavaScript writes large whole numbers as floats, and a date as a tagged number.
fn to_json(cbor: Cbor) -> Option<Json> {
    let field = |(key, value): (Cbor, Cbor)| Some((key.into_text().ok()?, to_json(value)?));
    Some(match cbor {
        Cbor::Float(n) if n.fract() == 0.0 && n.abs() <= WHOLE_MAX => (n as i64).into(),
        Cbor::Tag(_, inner) => to_json(*inner)?,
        Cbor::Array(items) => items.into_iter().map(to_json).collect::<Option<_>>()?,
        Cbor::Map(fields) => Json::Object(fields.into_iter().map(field).collect::<Option<_>>()?),
        other => serde_json::to_value(other).ok()?,
    })
}

/// An integer of eight bytes would reach JavaScript as a `BigInt`.
fn from_json(json: Json) -> Cbor {
    let is_wide = |n: &f64| (f64::from(u32::MAX)..=WHOLE_MAX).contains(&n.abs());
    let field = |(key, value): (String, Json)| (key.into(), from_json(value));
    match json {
        Json::Array(items) => Cbor::Array(items.into_iter().map(from_json).collect()),
        Json::Object(fields) => Cbor::Map(fields.into_iter().map(field).collect()),
        other => match other.as_f64().filter(is_wide) {
            Some(n) => Cbor::Float(n),
            None => Cbor::serialized(&other).unwrap_or(Cbor::Null),
        },
    }
}
