//! Plain HTTP requests to a listener's handlers, as Stripe and the IETF draft define them.

use std::time::{Duration, SystemTime};

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::{
    Method, StatusCode,
    body::Body,
    header::{CONTENT_TYPE, HeaderMap, HeaderValue, RETRY_AFTER, WWW_AUTHENTICATE},
    http::request::Parts,
};
use percent_encoding::percent_decode_str;
use tidesync_sync::{
    Access, ConnId,
    operations::{Handlers, Kind, Payload, Request},
    wire::Verdict,
};
use tokio::{
    sync::oneshot,
    time::{Instant, timeout},
};
use uuid::Uuid;

use super::Context;
use crate::operations::key_from;

const KEY_BYTES_MAX: usize = 255;

/// A body up to this size is taken however many large ones are arriving.
const FREE_BYTES: usize = 1 << 20;

/// A body has one heartbeat timeout to arrive in, and a second more for each so many bytes that
/// have. So a trickle holds no connection for long, and a large body still fits a slow link.
const BYTES_PER_SECOND_MIN: u64 = 32 << 10;

pub(super) type Response = hyper::Response<Full<Bytes>>;

/// A request that did not run, as an RFC 9457 problem.
pub(super) struct Problem(pub(super) StatusCode, pub(super) String);

impl From<Problem> for Response {
    fn from(Problem(status, detail): Problem) -> Self {
        let title = status.canonical_reason();
        let body = serde_json::json!({"title": title, "status": status.as_u16(), "detail": detail});
        let mut response = respond(status, "application/problem+json", body.to_string().into());
        if status == StatusCode::UNAUTHORIZED {
            (response.headers_mut()).insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        response
    }
}

pub(super) fn respond(status: StatusCode, media: &'static str, body: Bytes) -> Response {
    let mut response = Response::new(Full::new(body));
    *response.status_mut() = status;
    (response.headers_mut()).insert(CONTENT_TYPE, HeaderValue::from_static(media));
    response
}

/// The operation that a request stands for.
pub(super) async fn parse(
    context: &Context,
    handlers: &Handlers,
    http: hyper::Request<impl Body<Data = Bytes> + Unpin>,
) -> Result<Request, Problem> {
    let (head, body) = http.into_parts();
    let mut request = address(&head, handlers)?;
    request.key = key(&head.headers)?;
    let body = read(context, body).await?;
    let media = head
        .headers
        .get(CONTENT_TYPE)
        .and_then(|media| media.to_str().ok());
    request.payload = match media.is_some_and(|media| media.to_ascii_lowercase().contains("json")) {
        true => Payload::from_json_text(body),
        false => Payload::from_bytes(body),
    };
    Ok(request)
}

pub(super) async fn run(
    context: &Context,
    (handlers, access): (&Handlers, Access),
    request: Request,
) -> Result<Response, Problem> {
    let (conn, handlers) = (ConnId(context.next_id()), handlers.clone());
    let (answer, answered) = oneshot::channel();
    context.engine.tell(move |engine| {
        match engine.node.submit(conn, (handlers, access), request) {
            true => drop(engine.submitted.insert(conn, answer)),
            false => drop(answer.send(None)),
        }
    });
    let closing = || Some(Verdict::Later("shutting down".into(), None));
    match answered.await.unwrap_or_else(|_| closing()) {
        Some(verdict) => Ok(answer_with(verdict)),
        None => Err(Problem(
            StatusCode::CONFLICT,
            "a request with this key is still running".into(),
        )),
    }
}

/// An operation with the kind, endpoint and object that a method and a path name.
fn address(head: &Parts, handlers: &Handlers) -> Result<Request, Problem> {
    let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let path = head.uri.path().trim_matches('/');
    let (above, last) = path.rsplit_once('/').unwrap_or(("", path));
    let (endpoint, object) = match head.method != Method::POST && handlers.contains(&decode(above))
    {
        true => (decode(above), Some(decode(last))),
        false => (decode(path), None),
    };
    let kind = match head.method {
        _ if !handlers.contains(&endpoint) => {
            return Err(Problem(
                StatusCode::NOT_FOUND,
                "no handler has this path".into(),
            ));
        }
        Method::POST => Kind::Create,
        Method::PATCH => Kind::Update,
        Method::DELETE => Kind::Delete,
        _ => {
            let allowed = "an operation is a POST, a PATCH or a DELETE";
            return Err(Problem(StatusCode::METHOD_NOT_ALLOWED, allowed.into()));
        }
    };
    // A token is no part of the operation, and must not reach its handler's logs.
    let pairs = head
        .uri
        .query()
        .into_iter()
        .flat_map(|query| query.split('&'));
    let query = Vec::from_iter(pairs.filter(|pair| !pair.starts_with("token="))).join("&");
    Ok(Request {
        id: Uuid::new_v4(),
        kind,
        endpoint: if query.is_empty() {
            endpoint
        } else {
            format!("{endpoint}?{query}")
        },
        object,
        queued_at: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(),
        ..Request::default()
    })
}

fn key(headers: &HeaderMap) -> Result<Uuid, Problem> {
    let mut values = headers.get_all("idempotency-key").iter();
    let only = values.next().filter(|_| values.next().is_none());
    let text = only
        .and_then(|value| value.to_str().ok())
        .map(|text| text.trim_matches('"'));
    let needed =
        format!("one Idempotency-Key header of up to {KEY_BYTES_MAX} characters is needed");
    let key = text.filter(|text| (1..=KEY_BYTES_MAX).contains(&text.len()));
    key.map(key_from)
        .ok_or(Problem(StatusCode::BAD_REQUEST, needed))
}

async fn read(
    context: &Context,
    mut body: impl Body<Data = Bytes> + Unpin,
) -> Result<Vec<u8>, Problem> {
    let (limit, mut bytes, mut charges) = (context.config.change_bytes_max, Vec::new(), Vec::new());
    let (patience, began) = (context.config.heartbeat_timeout, Instant::now());
    loop {
        if (bytes.len() as u64).saturating_add(body.size_hint().lower()) > limit as u64 {
            let cause = format!("the body is over the limit of {limit} bytes");
            return Err(Problem(StatusCode::PAYLOAD_TOO_LARGE, cause));
        } else if bytes.len() > FREE_BYTES && context.unfinished.is_full() {
            let cause = "too much is arriving at once";
            return Err(Problem(StatusCode::SERVICE_UNAVAILABLE, cause.into()));
        }
        let earned = Duration::from_millis(bytes.len() as u64 * 1000 / BYTES_PER_SECOND_MIN);
        let left = patience.saturating_sub(began.elapsed().saturating_sub(earned));
        let chunk = match timeout(left, body.frame()).await {
            Ok(Some(Ok(frame))) => frame.into_data().unwrap_or_default(),
            Ok(None) => return Ok(bytes),
            _ => {
                return Err(Problem(
                    StatusCode::REQUEST_TIMEOUT,
                    "the body stopped short, or came too slowly".into(),
                ));
            }
        };
        charges.push(context.unfinished.charge(chunk.len().max(64)));
        bytes.extend_from_slice(&chunk);
    }
}

fn answer_with(verdict: Verdict) -> Response {
    let (status, detail, wait) = match verdict {
        Verdict::Ran(reply) => {
            let reply = reply.unwrap_or_default();
            let media = if reply.is_json() {
                "application/json"
            } else {
                "application/octet-stream"
            };
            let status = if reply.bytes().is_empty() {
                StatusCode::NO_CONTENT
            } else {
                StatusCode::OK
            };
            return respond(status, media, reply.bytes().clone());
        }
        Verdict::Refused(reason) => (StatusCode::UNPROCESSABLE_ENTITY, reason, None),
        Verdict::Retry(reason, wait) => (StatusCode::INTERNAL_SERVER_ERROR, reason, wait),
        Verdict::Later(reason, wait) => (StatusCode::SERVICE_UNAVAILABLE, reason, wait),
        Verdict::Away(reason) => (StatusCode::SERVICE_UNAVAILABLE, reason, None),
        Verdict::SignIn(reason) => (StatusCode::UNAUTHORIZED, reason, None),
        Verdict::Skipped => (StatusCode::SERVICE_UNAVAILABLE, String::new(), None),
    };
    let mut response = Response::from(Problem(status, detail));
    let seconds = wait.map(|wait| HeaderValue::from(wait.as_secs_f64().ceil() as u64));
    response
        .headers_mut()
        .extend(seconds.map(|seconds| (RETRY_AFTER, seconds)));
    response
}
