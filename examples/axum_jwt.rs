//! A relay as one route of an axum app, which lets in whoever has the app's JWT.
//!
//! `cargo run --example axum_jwt` starts the app, syncs two devices through it, and exits.

use std::time::{Duration, SystemTime};

use anyhow::Result;
use axum::{Router, routing::get, serve::ListenerExt};
use jsonwebtoken::{DecodingKey, EncodingKey, Header, Validation, get_current_timestamp};
use serde::{Deserialize, Serialize};
use tidesync::{Denial, Dial, Level, Listen, Replica, Rights, Space, SyncLimits, Uuid};

#[derive(Serialize, Deserialize)]
struct Claims {
    sub: String,
    exp: u64,
    team: Space,
}

/// A user may write the team's space, until the token expires.
fn check(token: &str, key: &DecodingKey) -> Result<Rights, Denial> {
    let decoded = jsonwebtoken::decode(token, key, &Validation::default());
    let Claims { sub, exp, team } = decoded
        .map_err(|error| Denial::SignIn(error.to_string()))?
        .claims;
    let end = SystemTime::UNIX_EPOCH + Duration::from_secs(exp);
    Ok(Rights::of(sub).grant(Level::Write, team).until(end))
}

/// What the app's sign-in page would give out.
fn issue(user: &str, team: &str, key: &EncodingKey) -> Result<String> {
    let claims = Claims {
        sub: user.into(),
        exp: get_current_timestamp() + 3600,
        team: team.parse()?,
    };
    Ok(jsonwebtoken::encode(&Header::default(), &claims, key)?)
}

#[tokio::main]
async fn main() -> Result<()> {
    let (folder, secret) = (
        tempfile::tempdir()?,
        [Uuid::new_v4().into_bytes(), Uuid::new_v4().into_bytes()].concat(),
    );
    let (signing, verifying) = (
        EncodingKey::from_secret(&secret)?,
        DecodingKey::from_secret(&secret)?,
    );

    let server = Replica::open(folder.path().join("relay.db")).await?;
    let listen = (Listen::default().all_spaces())
        .authenticate(move |token| std::future::ready(check(&token, &verifying)));
    let app = Router::new()
        .route("/", get("the rest of the app"))
        .nest_service("/sync", server.relay(listen)?);
    let port = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("ws://{}/sync", port.local_addr()?);
    // Without this, the system holds small messages back.
    let port = port.tap_io(|stream| drop(stream.set_nodelay(true)));
    tokio::spawn(axum::serve(port, app).into_future());

    let sync = async |device: &Replica, token: String| {
        let dial = Dial::new(&url).spaces(["design"]).token(token);
        device.sync_once(dial, SyncLimits::default()).await
    };
    let laptop = Replica::open(folder.path().join("laptop.db")).await?;
    laptop
        .doc("design/plan")
        .await?
        .edit(|d| d.put("/title", "Launch"))
        .await?;
    println!(
        "a forged token: {:?}",
        sync(&laptop, "forged".into()).await?
    );
    println!(
        "another team's: {:?}",
        sync(&laptop, issue("user-1", "sales", &signing)?).await?
    );
    println!(
        "the right one: {:?}",
        sync(&laptop, issue("user-1", "design", &signing)?).await?
    );

    let phone = Replica::open(folder.path().join("phone.db")).await?;
    sync(&phone, issue("user-2", "design", &signing)?).await?;
    println!(
        "a colleague reads: {:?}",
        phone.find("design/plan").await?.get("/title").await?
    );
    Ok(())
}
