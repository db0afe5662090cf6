//! Unsent operations on one object become one, and the server cannot tell.

use std::collections::BTreeMap;

use proptest::prelude::*;
use tidesync::{Dial, Executor, Kind, MergeRule, Outcome, Payload, Request};

use super::*;

/// An executor that answers each request with its number, and keeps them all.
#[derive(Clone, Default)]
struct Recorder(Arc<Mutex<Vec<Request>>>);

impl Executor for Recorder {
    async fn execute(&self, request: Request) -> Result<Option<Payload>, Failure> {
        let mut requests = self.0.lock().unwrap();
        requests.push(request);
        Ok(Some(Payload::from_json(&requests.len())?))
    }
}

/// What a replica's queue comes to: each request's kind, object and payload.
async fn drain(replica: &Replica) -> Vec<(Kind, Option<String>, Json)> {
    let recorder = Recorder::default();
    let remote = replica.connect(Dial::executor(recorder.clone())).unwrap();
    soon(remote.synced()).await.unwrap();
    remote.disconnect();
    let requests = std::mem::take(&mut *recorder.0.lock().unwrap()).into_iter();
    requests
        .map(|r| (r.kind, r.object, r.payload.json().unwrap()))
        .collect()
}

fn operation(kind: Kind, object: &str, fields: Json) -> Operation {
    match kind {
        Kind::Create => order(fields).object(object),
        Kind::Update => Operation::update("orders", object).json(&fields),
        Kind::Delete => Operation::delete("orders", object).json(&fields),
    }
}

#[tokio::test]
async fn the_four_merges_happen_and_every_receipt_tells_the_truth() {
    use Kind::*;
    let (folder, mut receipts) = (Folder::new(), Vec::new());
    let a = folder.open("a").await;
    for (kind, object, fields) in [
        (Create, "a", json!({"name": "x", "size": 1})),
        (Update, "b", json!({"name": "y", "size": 1})),
        (Update, "c", json!({"size": 1})),
        (Create, "d", json!({"size": 1})),
        (Update, "a", json!({"size": 2})),
        (Update, "b", json!({"size": 2})),
        (Delete, "c", Json::Null),
        (Delete, "d", Json::Null),
    ] {
        receipts.push(send(&a, operation(kind, object, fields)).await);
    }
    assert_eq!(a.status().await.unwrap().pending, 3);
    let expected = [
        (Create, Some("a".into()), json!({"name": "x", "size": 2})),
        (Update, Some("b".into()), json!({"name": "y", "size": 2})),
        (Delete, Some("c".into()), Json::Null),
    ];
    assert_eq!(drain(&a).await, expected);
    for (receipt, reply) in receipts.iter().zip([1, 2, 0, 0, 1, 2, 3, 0]) {
        match reply {
            0 => assert_eq!(receipt.outcome().await, Ok(Outcome::Cancelled)),
            _ => assert_eq!(receipt.reply().await, Ok(reply)),
        }
    }
}

#[tokio::test]
async fn operations_on_one_name_at_two_endpoints_stay_two_and_keep_their_marks() {
    let (folder, recorder) = (Folder::new(), Recorder::default());
    let a = folder.open("a").await;
    let now = || std::time::UNIX_EPOCH.elapsed().unwrap();
    let before = now();
    send(&a, order(1).object(7)).await;
    send(&a, Operation::delete("users", 7)).await;
    let queueing = before..=now();
    let remote = a.connect(Dial::executor(recorder.clone())).unwrap();
    soon(remote.synced()).await.unwrap();
    let [create, delete] = &recorder.0.lock().unwrap()[..] else {
        panic!("they did not both arrive")
    };
    assert_eq!((&*create.endpoint, &*delete.endpoint), ("orders", "users"));
    assert!(create.id != delete.id && create.id != create.key);
    assert!(queueing.contains(&create.queued_at) && queueing.contains(&delete.queued_at));
}

#[tokio::test]
async fn nothing_merges_where_a_server_could_tell() {
    use Kind::*;
    let folder = Folder::new();
    let a = folder.open("a").await;
    let queued = [
        (Update, "task", json!({"list": "new"})),
        (Delete, "old", Json::Null),
        (Update, "task", json!({"title": "x"})),
        (Create, "note", json!({"tags": {"a": 1}})),
        (Update, "note", json!({"tags": {"a": null}})),
    ];
    for (kind, object, fields) in queued.clone() {
        send(&a, operation(kind, object, fields)).await;
    }
    let expected = queued.map(|(kind, object, fields)| (kind, Some(object.into()), fields));
    assert_eq!(drain(&a).await, expected);
}

#[tokio::test]
async fn a_second_users_update_does_not_merge_into_the_firsts() {
    let (folder, recorder) = (Folder::new(), Recorder::default());
    let a = folder.open("a").await;
    let dial = |name| Dial::executor(recorder.clone()).identity(name);
    a.pause();
    for name in ["first", "second"] {
        a.connect(dial(name)).unwrap();
        send(&a, operation(Kind::Update, "me", json!({name: 1}))).await;
    }
    assert_eq!(a.status().await.unwrap().pending, 2);
}

#[tokio::test]
async fn a_delete_runs_after_two_creates_and_revives_no_cancelled_update() {
    use Kind::*;
    let folder = Folder::new();
    let a = folder.open("a").await;
    let update = send(&a, operation(Update, "a", json!({}))).await;
    for (kind, object) in [(Delete, "a"), (Create, "b"), (Create, "b"), (Delete, "b")] {
        send(&a, operation(kind, object, json!({}))).await;
    }
    assert_eq!(update.outcome().await, Ok(Outcome::Cancelled));
    a.forget_operation(update.key()).await.unwrap();
    let kinds = drain(&a).await.into_iter().map(|(kind, ..)| kind);
    assert_eq!(Vec::from_iter(kinds), [Delete, Create, Create, Delete]);
    assert_eq!(
        folder.count("a", "SELECT count(*) FROM finished_operations"),
        4
    );
}

#[tokio::test]
async fn an_app_can_give_its_own_rule() {
    let add = |a: &Request, b: &Request| {
        Payload::from_json(&(a.json::<i64>().ok()? + b.json::<i64>().ok()?)).ok()
    };
    let (folder, merge) = (Folder::new(), MergeRule::new(add));
    let a = folder.open_with("a", Config { merge, ..quick() }).await;
    for amount in 1..=4 {
        send(&a, operation(Kind::Update, "total", json!(amount))).await;
    }
    assert_eq!(
        drain(&a).await,
        [(Kind::Update, Some("total".into()), json!(10))]
    );
}

#[tokio::test]
async fn what_may_have_been_sent_does_not_merge() {
    let folder = Folder::new();
    let (shop, a) = (Shop::open(&folder).await, folder.open("a").await);
    let update = |size| operation(Kind::Update, "x", json!({"size": size}));
    send(&a, update(1)).await;
    close(a).await;

    let (a, proxy) = (folder.open("a").await, proxy::Proxy::to(&shop.url).await);
    send(&a, update(2)).await;
    proxy.set_rule(|_, message| match message {
        tidesync_sync::wire::Message::Verdict { .. } => proxy::Step::Hold,
        _ => proxy::Step::Pass,
    });
    let remote = a.connect(&proxy.url).unwrap();
    eventually(async || shop.orders().await != json!([])).await;
    remote.disconnect();
    send(&a, update(3)).await;
    sync(&a, &shop.url).await;
    assert_eq!(
        shop.orders().await,
        json!([{"size": 1}, {"size": 2}, {"size": 3}])
    );
}

#[tokio::test]
async fn a_copy_from_before_a_merge_repeats_nothing() {
    let handlers = Handlers::default().on("kinds", |request, sql| {
        sql.execute(
            "INSERT INTO orders VALUES (?)",
            [json!(request.kind).to_string()],
        )?;
        Ok(Reply::default())
    });
    let folder = Folder::new();
    let shop = Shop::open_with(&folder, quick(), handlers).await;
    for (original, copy, copy_is_first) in [("a", "b", false), ("c", "d", true)] {
        let replica = folder.open(original).await;
        send(
            &replica,
            Operation::create("kinds").object("x").json(&json!({})),
        )
        .await;
        folder
            .sql(original)
            .execute("VACUUM INTO ?", [folder.db(copy).to_str()])
            .unwrap();
        send(&replica, Operation::update("kinds", "x").json(&json!({}))).await;
        let copy = folder.open(copy).await;
        for next in if copy_is_first {
            [&copy, &replica]
        } else {
            [&replica, &copy]
        } {
            sync(next, &shop.url).await;
        }
    }
    assert_eq!(shop.orders().await, json!(["create", "create", "update"]));
}

/// A server, which either merges nested objects or replaces them.
#[derive(Debug, Default, PartialEq)]
struct Model {
    objects: BTreeMap<String, Json>,
    /// What the objects were at each operation that concerns none.
    reports: Vec<BTreeMap<String, Json>>,
}

impl Model {
    fn after(requests: &[(Kind, Option<String>, Json)], merges_nested: bool) -> Self {
        let mut model = Self::default();
        for (kind, object, fields) in requests {
            let Some(object) = object else {
                model.reports.push(model.objects.clone());
                continue;
            };
            let old = model.objects.remove(object);
            assert_eq!(old.is_none(), *kind == Kind::Create, "{kind:?} of {object}");
            if *kind != Kind::Delete {
                let mut new = old.unwrap_or(json!({}));
                patch(&mut new, fields, if merges_nested { 9 } else { 1 });
                model.objects.insert(object.clone(), new);
            }
        }
        model
    }
}

fn patch(target: &mut Json, fields: &Json, depth: u8) {
    match fields.as_object().filter(|_| depth > 0) {
        Some(fields) => {
            if !target.is_object() {
                *target = json!({});
            }
            (fields.iter()).for_each(|(name, value)| patch(&mut target[name], value, depth - 1));
        }
        None => *target = fields.clone(),
    }
}

fn fields() -> impl Strategy<Value = Json> {
    let object =
        |value| prop::collection::btree_map("[abc]", value, 0..3).prop_map(|map| json!(map));
    let leaf = prop_oneof![Just(Json::Null), (0..9).prop_map(Json::from)];
    object(leaf.prop_recursive(2, 6, 2, object).boxed())
}

/// An object or none, whether to delete it, its fields, and an earlier step to wait for.
type Step = (Option<u8>, bool, Json, Option<prop::sample::Index>);

async fn check_merged_queue(steps: Vec<Step>) {
    let folder = Folder::new();
    let a = folder.open("a").await;
    let (mut asked, mut receipts, mut waits) =
        (Vec::new(), Vec::<OperationReceipt>::new(), Vec::new());
    for (object, deletes, fields, after) in steps {
        let object = object.map(|number| number.to_string());
        let objects = Model::after(&asked, false).objects;
        let kind = match object
            .as_ref()
            .is_some_and(|object| objects.contains_key(object))
        {
            true if deletes => Kind::Delete,
            true => Kind::Update,
            false => Kind::Create,
        };
        let mut next = match &object {
            Some(object) => operation(kind, object, fields.clone()),
            None => order(fields.clone()),
        };
        if let Some(needed) = after
            .filter(|_| !asked.is_empty())
            .map(|i| i.index(asked.len()))
            && a.finished_operations(99)
                .await
                .unwrap()
                .iter()
                .all(|f| f.key != receipts[needed].key())
        {
            waits.push((needed, asked.len()));
            next = next.after(&receipts[needed]);
        }
        receipts.push(a.send_pipelined(next).await.unwrap());
        asked.push((kind, object, fields));
    }
    let sent = drain(&a).await;
    for merges_nested in [false, true] {
        assert_eq!(
            Model::after(&sent, merges_nested),
            Model::after(&asked, merges_nested)
        );
    }
    for (needed, dependent) in waits {
        let needed: usize = receipts[needed].reply().await.unwrap();
        if let Ok(dependent) = receipts[dependent].reply::<usize>().await {
            assert!(needed < dependent);
        }
    }
}

proptest! {
    #![proptest_config(tidesync_testkit::seeded(200))]

    #[test]
    fn a_merged_queue_leaves_a_server_as_the_unmerged_one_would(
        steps in prop::collection::vec(
            (prop::option::weighted(0.9, 0..3u8), prop::bool::weighted(0.2), fields(), prop::option::weighted(0.15, any::<prop::sample::Index>())),
            1..24,
        )
    ) {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(check_merged_queue(steps));
    }
}
