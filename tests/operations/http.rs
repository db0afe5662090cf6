//! REST back ends, and plain HTTP requests to a listener's handlers.

use std::{
    collections::VecDeque,
    sync::atomic::{AtomicU32, Ordering},
    time::Duration,
};

use tidesync::{Dial, Http};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
};

use super::*;

/// A server that gives scripted answers, and then `200 {}`. An empty answer closes the connection.
struct BackEnd {
    url: String,
    requests: Arc<Mutex<Vec<String>>>,
}

impl BackEnd {
    async fn answering(script: &[&'static str]) -> Self {
        Self::on(TcpListener::bind("127.0.0.1:0").await.unwrap(), script)
    }

    fn on(listener: TcpListener, script: &[&'static str]) -> Self {
        let url = format!("http://{}", listener.local_addr().unwrap());
        let requests = Arc::<Mutex<Vec<String>>>::default();
        let (log, mut script) = (
            requests.clone(),
            VecDeque::from_iter(script.iter().copied()),
        );
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let mut stream = BufReader::new(stream);
                let request = read_message(&mut stream).await;
                log.lock().unwrap().push(request);
                let status = script.pop_front().unwrap_or("200 OK");
                if !status.is_empty() {
                    let rest = "connection: close\r\ncontent-length: 2\r\n\r\n{}";
                    let _ = stream
                        .write_all(format!("HTTP/1.1 {status}\r\n{rest}").as_bytes())
                        .await;
                }
            }
        });
        Self { url, requests }
    }

    fn requests(&self) -> Vec<String> {
        self.requests.lock().unwrap().clone()
    }
}

async fn read_message(stream: &mut BufReader<TcpStream>) -> String {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") && stream.read_line(&mut head).await.unwrap() > 0 {}
    let mut body = vec![0; header(&head, "content-length").map_or(0, |n| n.parse().unwrap())];
    stream.read_exact(&mut body).await.unwrap();
    head + &String::from_utf8(body).unwrap()
}

fn header<'a>(message: &'a str, name: &str) -> Option<&'a str> {
    (message.lines()).find_map(|line| line.strip_prefix(name)?.strip_prefix(": "))
}

#[tokio::test]
async fn each_kind_has_its_method_and_every_resend_its_key() {
    let back_end = BackEnd::answering(&["", "500 Oops", "409 Conflict", "429 Slow"]).await;
    let folder = Folder::new();
    let a = folder.open("a").await;
    let create = send(&a, Operation::create("/orders?draft=1").json(&["milk"])).await;
    send(&a, Operation::update("orders", "a/b c?").bytes("raw")).await;
    send(&a, Operation::delete("orders", 7)).await;
    sync(&a, &format!("{}/v1/", back_end.url)).await;

    let requests = back_end.requests();
    for request in &requests[..5] {
        assert!(request.starts_with("POST /v1/orders?draft=1 ") && request.ends_with("[\"milk\"]"));
        assert_eq!(header(request, "content-type"), Some("application/json"));
        assert_eq!(
            header(request, "idempotency-key"),
            Some(&*create.key().to_string())
        );
    }
    assert!(
        requests[5].starts_with("PATCH /v1/orders/a%2Fb%20c%3F ") && requests[5].ends_with("raw")
    );
    assert!(requests[6].starts_with("DELETE /v1/orders/7 "));
    assert_eq!((requests.len(), create.reply().await), (7, Ok(json!({}))));
}

#[tokio::test]
async fn statuses_are_sorted_into_their_kinds() {
    let folder = Folder::new();
    let later = "503 Busy\r\nretry-after: 1000";
    let at_a_date = "500 Oops\r\nretry-after: Fri, 01 Jan 2100 00:00:00 GMT";
    for (number, (answer, is_dead, attempts)) in [
        ("400 Bad", true, 1),
        ("403 No", true, 1),
        ("422 Bad", true, 1),
        ("501 Never", true, 1),
        ("505 Never", true, 1),
        ("408 Slow\r\nretry-after: 1000", false, 1),
        ("425 Early\r\nretry-after: 1000", false, 1),
        ("307 Moved\r\nlocation: /elsewhere", true, 1),
        (later, false, 0),
        (at_a_date, false, 1),
    ]
    .into_iter()
    .enumerate()
    {
        let (back_end, a) = (
            BackEnd::answering(&[answer]).await,
            folder.open(&number.to_string()).await,
        );
        send(&a, order(1)).await;
        let outcome = a
            .sync_once(&back_end.url, Default::default())
            .await
            .unwrap();
        match outcome {
            tidesync::SyncOutcome::RetryAfter { wait, .. } => {
                assert!(!is_dead && wait.as_secs() > 900)
            }
            other => assert!(
                is_dead && format!("{other:?}").contains(&answer[..3]),
                "{other:?}"
            ),
        }
        assert_eq!(a.outbox(1).await.unwrap()[0].attempts, attempts, "{answer}");
        assert_eq!(back_end.requests().len(), 1);
    }
}

#[tokio::test]
async fn a_token_is_asked_for_at_each_send_and_never_stored() {
    let folder = Folder::new();
    let (back_end, a) = (
        BackEnd::answering(&[&["401 Who"; 8][..], &["407 Who", "511 Who"]].concat()).await,
        folder.open("a").await,
    );
    let receipt = send(&a, order(1)).await;
    let (asked, signed_in) = (AtomicU32::new(0), Arc::new(AtomicU32::new(0)));
    let session = signed_in.clone();
    let api = Http::new(&back_end.url)
        .unwrap()
        .quoted_keys()
        .headers(move || {
            std::future::ready(match session.load(Ordering::SeqCst) {
                0 => Err("no one has signed in"),
                _ => Ok([(
                    "authorization",
                    format!("secret-{}", asked.fetch_add(1, Ordering::SeqCst)),
                )]),
            })
        });
    a.connect(api).unwrap();
    status_where(&a, |status| status.remotes[0].needs_sign_in).await;
    signed_in.store(1, Ordering::SeqCst);
    soon(receipt.outcome()).await.unwrap();
    status_where(&a, |status| {
        status.synced && !status.remotes[0].needs_sign_in
    })
    .await;

    let last = back_end.requests().pop().unwrap();
    assert_eq!(header(&last, "authorization"), Some("secret-10"));
    assert_eq!(
        header(&last, "idempotency-key"),
        Some(&*format!("\"{}\"", receipt.key()))
    );
    for file in std::fs::read_dir(folder.path()).unwrap() {
        let bytes = std::fs::read(file.unwrap().path()).unwrap();
        assert!(!bytes.windows(6).any(|window| window == b"secret"));
    }
}

#[tokio::test]
async fn an_unknown_outcome_past_the_key_window_is_a_dead_letter_and_an_outage_is_not() {
    let folder = Folder::new();
    let ((port, url), a) = (closed_port(), folder.open("a").await);
    let receipt = send(&a, order(1)).await;
    let forgetful = Http::new(&url.replace("ws:", "http:"))
        .unwrap()
        .key_window(Duration::ZERO);
    a.connect(Dial::from(forgetful)).unwrap();
    status_where(&a, |s| {
        s.last_error
            .as_ref()
            .is_some_and(|e| e.contains("cannot connect"))
    })
    .await;

    let back_end = BackEnd::on(port.listen(8).unwrap(), &["429 Slow", ""]);
    assert!(refusal(&receipt).await.contains("may or may not have run"));
    assert_eq!(back_end.requests().len(), 2);
    a.retry(receipt.key()).await.unwrap();
    soon(receipt.outcome()).await.unwrap();
}

#[tokio::test]
async fn a_refusal_is_a_known_outcome_and_quotes_no_secret_url() {
    let (folder, back_end) = (Folder::new(), BackEnd::answering(&["404 Where"]).await);
    let a = folder.open("a").await;
    let receipt = send(&a, Operation::create("orders/17/cancel")).await;
    let api = Http::new(&format!("{}/?key=secret", back_end.url)).unwrap();
    a.connect(api.trailing_slash().key_window(Duration::ZERO))
        .unwrap();
    assert_eq!(refusal(&receipt).await, "the server answered 404 Not Found");
    a.retry(receipt.key()).await.unwrap();
    soon(receipt.outcome()).await.unwrap();
    let request = back_end.requests().remove(1);
    assert!(request.starts_with("POST /orders/17/cancel/?key=secret "));
    assert_eq!(header(&request, "content-length"), Some("0"));
}

#[tokio::test]
async fn a_token_that_never_comes_uses_no_attempt() {
    let (folder, back_end) = (Folder::new(), BackEnd::answering(&[]).await);
    let a = folder.open_with("a", Config::default()).await;
    send(&a, order(1)).await;
    let never = std::future::pending::<Result<[(String, String); 0], String>>;
    a.connect(Http::new(&back_end.url).unwrap().headers(never))
        .unwrap();
    status_where(&a, |status| status.remotes[0].needs_sign_in).await;
    assert_eq!(a.outbox(1).await.unwrap()[0].attempts, 0);
}

#[tokio::test]
async fn a_crash_does_not_hide_that_a_request_has_left() {
    let folder = Folder::new();
    let silent = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", silent.local_addr().unwrap());
    folder
        .run("a", &["send", "orders", "1", "--lane", "side"])
        .await
        .ok();
    let mut sender = folder.start("a", &["sync", &url]);
    let mut request = BufReader::new(soon(silent.accept()).await.unwrap().0);
    let key = header(&read_message(&mut request).await, "idempotency-key").map(str::parse);
    sender.kill().await;

    let (back_end, a) = (BackEnd::on(silent, &[]), folder.open("a").await);
    let receipt = a.operation(key.unwrap().unwrap()).await.unwrap().unwrap();
    a.connect(Http::new(&url).unwrap().key_window(Duration::ZERO))
        .unwrap();
    assert!(refusal(&receipt).await.contains("may or may not have run"));
    assert_eq!(back_end.requests().len(), 0);
}

#[tokio::test]
async fn handlers_answer_plain_http_requests() {
    let handlers = (Handlers::default().on_async("hang", |_| std::future::pending()))
        .on("echo", |r, _| {
            Reply::json(&(r.kind, &r.endpoint, &r.object))
        })
        .on("busy", |_, _| {
            Err(Failure::busy("later").after(Duration::from_secs(7)))
        });
    let folder = Folder::new();
    let shop = Shop::open_with(
        &folder,
        Config {
            change_bytes_max: 100,
            ..quick()
        },
        handlers,
    )
    .await;
    let start = async |line: &str, headers: &str, body: &str| {
        let mut stream = TcpStream::connect(&shop.url["ws://".len()..])
            .await
            .unwrap();
        let request = format!(
            "{line} HTTP/1.1\r\n{headers}content-length: {}\r\n\r\n{body}",
            body.len()
        );
        stream.write_all(request.as_bytes()).await.unwrap();
        BufReader::new(stream)
    };
    let key = |key: &str| format!("Idempotency-Key: {key}\r\n");
    for (line, headers, body, status, answer) in [
        ("POST /orders", key("one"), "1", 200, "\r\n\r\n1"),
        ("POST /orders/", key("\"one\""), "1", 200, "\r\n\r\n1"),
        ("POST /orders", key("one"), "2", 422, "used before"),
        ("POST /orders", key("two"), "{", 422, "does not fit"),
        ("POST /orders", String::new(), "3", 400, "Idempotency-Key"),
        (
            "POST /orders",
            key("two") + "Origin: https://example.com\r\n",
            "3",
            403,
            "origin",
        ),
        (
            "POST /orders",
            key("two"),
            &"3".repeat(101),
            413,
            "limit of 100",
        ),
        ("POST /nowhere", key("two"), "3", 404, "no handler"),
        ("GET /orders", key("two"), "", 405, "a POST"),
        ("POST /busy", key("two"), "", 503, "retry-after: 7"),
        (
            "PATCH /echo/a%2Fb?x=1",
            key("two"),
            "",
            200,
            r#"["update","echo?x=1","a/b"]"#,
        ),
    ] {
        let response = soon(read_message(&mut start(line, &headers, body).await)).await;
        let is_right =
            response.starts_with(&format!("HTTP/1.1 {status}")) && response.contains(answer);
        assert!(is_right, "{line}: {response}");
    }
    assert_eq!(shop.orders().await, json!([1]));

    let mut running = Vec::new();
    eventually(async || {
        running.push(start("POST /hang", &key("three"), "").await);
        let answer = read_message(running.last_mut().unwrap());
        let answer = tokio::time::timeout(Duration::from_millis(200), answer).await;
        answer.is_ok_and(|answer| answer.starts_with("HTTP/1.1 409"))
    })
    .await;
}

#[tokio::test]
async fn the_command_line_queues_offline_and_delivers_by_http_or_websocket() {
    let folder = Folder::new();
    let payload = r#"{"z": 1.50, "a": 12345678901234567890123}"#;
    let key = folder.run("a", &["send", "/orders", payload]).await.ok();
    folder
        .run("nowhere", &["send", "/orders", "{oops"])
        .await
        .fails(1, "not JSON");
    assert!(!folder.db("nowhere").exists());
    assert_eq!(
        folder.run("a", &["status", "--json"]).await.json()["pending"],
        1
    );
    assert!(
        folder
            .run("a", &["queue", "list"])
            .await
            .ok()
            .contains("create /orders")
    );

    let (_port, closed) = closed_port();
    let offline = ["sync", &closed.replace("ws:", "http:"), "--timeout", "0.3"];
    folder.run("a", &offline).await.fails(75, "cannot connect");
    let back_end = BackEnd::answering(&["400 Bad"]).await;
    folder
        .run("a", &["sync", &back_end.url])
        .await
        .fails(3, "400 Bad Request: {}");
    assert_eq!(
        folder.run("a", &["queue", "export", key.trim()]).await.ok(),
        payload
    );
    folder.run("a", &["queue", "retry", "--all"]).await.ok();
    folder.run("a", &["sync", &back_end.url]).await.ok();
    let request = back_end.requests().pop().unwrap();
    assert!(
        request.starts_with("POST /orders ") && request.ends_with(payload),
        "{request}"
    );
    assert_eq!(header(&request, "idempotency-key"), Some(key.trim()));

    let shop = Shop::open(&folder).await;
    for url in [shop.url.clone(), shop.url.replace("ws:", "http:")] {
        let send = ["send", "orders", "-", "--key", "tap"];
        folder
            .run_with(&url[..2], &send, "\u{feff}\"milk\"\r\n")
            .await
            .ok();
        folder.run(&url[..2], &["sync", &url]).await.ok();
    }
    assert_eq!(shop.orders().await, json!(["milk"]));
}
