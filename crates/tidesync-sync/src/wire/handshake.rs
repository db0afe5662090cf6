//! The first message each way: automerge-repo's `join` and `peer`, with one more field that
//! offers this protocol. Stock peers ignore that field, and are then spoken to in their own.

use serde::{Deserialize, Serialize};

use super::{
    Route, WireError, printable,
    stock::{checked_id, to_cbor},
};

const VERSION: u32 = 1;
const STOCK_VERSION: &str = "1";

/// What each side tells the other of itself.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Hello {
    version: u32,
    /// The largest change that the sender accepts.
    #[serde(default)]
    pub change_bytes_max: u64,
}

impl Hello {
    /// This release's greeting.
    pub fn new(change_bytes_max: usize) -> Self {
        Self {
            version: VERSION,
            change_bytes_max: change_bytes_max as u64,
        }
    }
}

/// What the peer speaks.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Protocol {
    /// It is a replica, with this greeting.
    Tidesync(Hello),
    /// It is automerge-repo or samod.
    Stock(Route),
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Greeting {
    r#type: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    sender_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    target_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    supported_protocol_versions: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    selected_protocol_version: Option<String>,
    #[serde(skip_deserializing, skip_serializing_if = "Option::is_none")]
    peer_metadata: Option<Metadata>,
    #[serde(skip_serializing_if = "Option::is_none")]
    message: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tidesync: Option<Hello>,
    /// Whom the listener takes the dialler for.
    #[serde(skip_serializing_if = "Option::is_none")]
    subject: Option<String>,
    /// The error is about the token.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    needs_sign_in: bool,
}

/// automerge-repo tells an app the heads of a peer only if it has a storage id. Unless that is
/// ephemeral it also saves them, and they would outlive a store that is restored or wiped.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
struct Metadata {
    storage_id: String,
    is_ephemeral: bool,
}

impl Greeting {
    fn decode(bytes: &[u8], expected_type: &str, peer_id: &str) -> Result<Decoded, WireError> {
        let greeting: Self = ciborium::from_reader(bytes)
            .map_err(|_| WireError::Malformed("the handshake is not CBOR".into()))?;
        let selected = greeting.selected_protocol_version.map(|one| vec![one]);
        let versions = greeting.supported_protocol_versions.or(selected);
        let refusal = match (greeting.message, greeting.tidesync) {
            (Some(message), _) if greeting.needs_sign_in => {
                return Err(WireError::SignIn(printable(&message)));
            }
            (Some(message), _) if greeting.r#type == "error" => printable(&message),
            _ if greeting.r#type != expected_type => {
                return Err(WireError::OutOfOrder("the handshake must come first"));
            }
            (_, Some(Hello { version, .. })) if version != VERSION => {
                format!("tidesync protocol {version} was offered, and {VERSION} is needed")
            }
            (_, None) if versions.is_some_and(|all| all.iter().all(|v| v != STOCK_VERSION)) => {
                format!("version {STOCK_VERSION} of automerge-repo's protocol is needed")
            }
            (_, hello) => {
                let route = Route {
                    ours: peer_id.into(),
                    theirs: checked_id(greeting.sender_id, "sender")?,
                };
                return Ok(Decoded {
                    hello,
                    route,
                    subject: greeting.subject,
                });
            }
        };
        Err(WireError::Handshake(refusal))
    }
}

struct Decoded {
    hello: Option<Hello>,
    route: Route,
    subject: Option<String>,
}

impl From<Decoded> for Protocol {
    fn from(Decoded { hello, route, .. }: Decoded) -> Self {
        hello.map_or(Self::Stock(route), Self::Tidesync)
    }
}

/// The dialler's first message. Its id must be a new one: automerge-repo's server would go on
/// from what it sent under an old one, whether or not that arrived.
pub fn join(peer_id: &str, hello: Hello) -> Vec<u8> {
    to_cbor(&Greeting {
        r#type: "join".into(),
        sender_id: Some(peer_id.into()),
        supported_protocol_versions: Some(vec![STOCK_VERSION.into()]),
        tidesync: Some(hello),
        ..Greeting::default()
    })
}

/// Reads a `join`, and gives what the dialler speaks and the listener's reply.
pub fn answer(
    join: &[u8],
    peer_id: &str,
    hello: Hello,
    subject: Option<&str>,
) -> Result<(Protocol, Vec<u8>), WireError> {
    let join = Greeting::decode(join, "join", peer_id)?;
    let reply = Greeting {
        r#type: "peer".into(),
        sender_id: Some(peer_id.into()),
        target_id: Some(join.route.theirs.clone()),
        selected_protocol_version: Some(STOCK_VERSION.into()),
        peer_metadata: join.hello.is_none().then(|| Metadata {
            storage_id: peer_id.into(),
            is_ephemeral: true,
        }),
        tidesync: join.hello.map(|_| hello),
        subject: join.hello.and(subject).map(str::to_owned),
        ..Greeting::default()
    };
    Ok((join.into(), to_cbor(&reply)))
}

/// Reads the listener's reply to a `join` under this id: what it speaks, and who has signed in.
pub fn read_answer(reply: &[u8], peer_id: &str) -> Result<(Protocol, Option<String>), WireError> {
    let mut reply = Greeting::decode(reply, "peer", peer_id)?;
    let subject = reply.subject.take();
    Ok((reply.into(), subject))
}

/// Says why a connection is about to close, to a peer that may not read a close frame.
pub fn refusal(reason: &str, needs_sign_in: bool) -> Vec<u8> {
    to_cbor(&Greeting {
        r#type: "error".into(),
        message: Some(reason.into()),
        needs_sign_in,
        ..Greeting::default()
    })
}
