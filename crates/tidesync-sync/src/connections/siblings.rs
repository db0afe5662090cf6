//! Which spaces of a shared database the sessions need.

use tidesync_doc::{DocRef, Space};

use super::{Connection, Connections};
use crate::{
    ConnId,
    session::Session,
    wire::{Frame, Message},
};

impl Connection {
    fn space_names(&self) -> Vec<Space> {
        match &self.session {
            Session::Listener(listener) => listener.space_names().cloned().collect(),
            Session::Stock(stock) => vec![stock.space().clone()],
            Session::Dialler(_) => Vec::new(),
        }
    }
}

impl Connections {
    pub(crate) fn spaces_in_use(&self) -> impl Iterator<Item = Space> {
        self.all.values().flat_map(Connection::space_names)
    }

    /// Notes the spaces and documents that a frame is going to need.
    pub(crate) fn foresee(
        &self,
        conn: ConnId,
        frame: &Frame,
        spaces: &mut impl Extend<Space>,
        docs: &mut Vec<DocRef>,
    ) {
        let Some(Session::Listener(listener)) = self.all.get(&conn).map(|it| &it.session) else {
            return;
        };
        for message in &frame.messages {
            match message {
                Message::Entry(entry) => docs.extend(listener.doc_at(entry.channel, entry.id)),
                Message::Fetch { channel, id, .. } => docs.extend(listener.doc_at(*channel, *id)),
                Message::Subscribe { space, .. } if listener.serves(space) => {
                    spaces.extend([space.clone()])
                }
                _ => {}
            }
        }
    }
}
