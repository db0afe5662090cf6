//! The first message each way: automerge-repo's `join` and `peer`, with one more field that
//! offers this protocol. Stock peers ignore that field.

use serde::{Deserialize, Serialize};

use super::{WireError, printable};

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

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Greeting {
    r#type: String,
    sender_id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    target_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    supported_protocol_versions: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    selected_protocol_version: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    message: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tidesync: Option<Hello>,
}

impl Greeting {
    fn encode(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        // Neither this type nor a `Vec` can make serialising fail.
        let _ = ciborium::into_writer(self, &mut bytes);
        bytes
    }

    fn decode(bytes: &[u8], expected_type: &str) -> Result<(Self, Hello), WireError> {
        let greeting: Self = ciborium::from_reader(bytes)
            .map_err(|_| WireError::Malformed("the handshake is not CBOR".into()))?;
        let refusal = match (&greeting.message, greeting.tidesync) {
            (Some(message), _) if greeting.r#type == "error" => printable(message),
            _ if greeting.r#type != expected_type => {
                return Err(WireError::OutOfOrder("the handshake must come first"));
            }
            (_, Some(hello)) if hello.version == VERSION => return Ok((greeting, hello)),
            (_, Some(Hello { version, .. })) => {
                format!("tidesync protocol {version} was offered, and {VERSION} is needed")
            }
            (_, None) => "both ends must speak the tidesync protocol".into(),
        };
        Err(WireError::Handshake(refusal))
    }
}

/// The dialler's first message.
pub fn join(peer_id: &str, hello: Hello) -> Vec<u8> {
    let greeting = Greeting {
        r#type: "join".into(),
        sender_id: peer_id.into(),
        supported_protocol_versions: Some(vec![STOCK_VERSION.into()]),
        tidesync: Some(hello),
        ..Greeting::default()
    };
    greeting.encode()
}

/// Reads a `join`, and gives the dialler's greeting and the listener's reply.
pub fn answer(join: &[u8], peer_id: &str, hello: Hello) -> Result<(Hello, Vec<u8>), WireError> {
    let (join, theirs) = Greeting::decode(join, "join")?;
    let greeting = Greeting {
        r#type: "peer".into(),
        sender_id: peer_id.into(),
        target_id: Some(join.sender_id),
        selected_protocol_version: Some(STOCK_VERSION.into()),
        tidesync: Some(hello),
        ..Greeting::default()
    };
    Ok((theirs, greeting.encode()))
}

/// Reads the listener's reply.
pub fn read_answer(reply: &[u8]) -> Result<Hello, WireError> {
    Greeting::decode(reply, "peer").map(|(_, hello)| hello)
}
