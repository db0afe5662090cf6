//! The connection to the other terminal, and the switch that takes it down.

use tidesync::{Connection, Listener, Replica, Result, Status};

pub(crate) struct Link {
    replica: Replica,
    role: Role,
    pub(crate) is_on: bool,
    pub(crate) status: Option<Status>,
}

enum Role {
    Host(String, Option<Listener>),
    Guest(String),
}

impl Link {
    /// Dials a `ws://` URL, or listens at any other address.
    pub(crate) async fn open(replica: &Replica, address: &str) -> Result<Self> {
        let role = if address.starts_with("ws://") {
            replica.connect(address)?;
            Role::Guest(address.to_owned())
        } else {
            let listener = replica.listen(address).await?;
            Role::Host(listener.address().to_string(), Some(listener))
        };
        Ok(Self {
            replica: replica.clone(),
            role,
            is_on: true,
            status: None,
        })
    }

    pub(crate) async fn toggle(&mut self) -> Result<()> {
        match &mut self.role {
            Role::Guest(_) if self.is_on => self.replica.pause(),
            Role::Guest(_) => self.replica.resume(),
            Role::Host(address, listener) => match listener.take() {
                Some(listener) => listener.close().await,
                None => *listener = Some(self.replica.listen(address.as_str()).await?),
            },
        }
        self.is_on = !self.is_on;
        Ok(())
    }

    pub(crate) fn is_connected(&self) -> bool {
        self.status.as_ref().is_some_and(|status| {
            let mut remotes = status.remotes.iter();
            status.peers > 0 || remotes.any(|remote| remote.connection == Connection::Online)
        })
    }

    pub(crate) fn describe(&self) -> String {
        match &self.role {
            _ if !self.is_on => "offline".into(),
            _ if self.is_connected() => "online".into(),
            Role::Host(address, _) => format!("join with: todo NAME ws://{address}"),
            Role::Guest(url) => format!("looking for {url}"),
        }
    }
}
