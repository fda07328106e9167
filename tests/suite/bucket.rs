//! Object storage, on the server that `ROWTAP_TEST_S3_URL` names as `http://KEY:SECRET@HOST:PORT/BUCKET`.

use std::collections::BTreeMap;

use futures_util::TryStreamExt;
use object_store::aws::AmazonS3Builder;
use object_store::{ObjectStore, ObjectStoreExt};
use url::Url;

use crate::crash::{AtLeastOnce, torment};
use crate::database::Database;
use crate::restores::{Backup, clone};
use crate::rowtap::{Outcome, load};
use crate::server::{POSTGRES, SQLITE};
use crate::upgrade::released;

crate::tests! {
    [SQLITE, POSTGRES].concat() => [a_bucket_gets_every_change_under_stable_names],
    SQLITE => [an_upload_that_is_killed_halfway_is_made_again, a_wrong_bucket_or_key_takes_nothing, a_prefix_notices_a_restore_and_refuses_others, a_prefix_keeps_its_format_after_an_upgrade],
}

/// Points the database's commands at the server, and returns the URL of a prefix of its own.
fn prepare(db: &mut Database) -> String {
    let url = Url::parse(&crate::variable("s3_url").unwrap()).unwrap();
    db.environment = vec![
        ("AWS_ENDPOINT_URL", url.origin().ascii_serialization()),
        ("AWS_ACCESS_KEY_ID", url.username().into()),
        ("AWS_SECRET_ACCESS_KEY", url.password().unwrap().into()),
    ];
    format!("s3:/{}/{}", url.path(), db.name)
}

/// Takes out all but the marker, by their paths under the prefix.
fn objects(db: &Database, url: &str) -> BTreeMap<String, Vec<u8>> {
    let configured = |builder: AmazonS3Builder, (name, value): &(&str, String)| {
        builder.with_config(name.to_lowercase().parse().unwrap(), value)
    };
    let store = db
        .environment
        .iter()
        .fold(AmazonS3Builder::new(), configured)
        .with_url(url)
        .with_allow_http(true)
        .build()
        .unwrap();
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
        let mut objects = BTreeMap::new();
        let listed = store.list(Some(&db.name.as_str().into())).try_collect::<Vec<_>>().await.unwrap();
        for object in listed.iter().filter(|object| object.location.filename() != Some(".rowtap")) {
            let bytes = store.get(&object.location).await.unwrap().bytes().await.unwrap();
            objects.insert(object.location.as_ref().split_once('/').unwrap().1.to_owned(), bytes.into());
            store.delete(&object.location).await.unwrap();
        }
        objects
    })
}

/// Moves the objects into the directory `bucket`, and returns their paths.
fn download(db: &Database, url: &str) -> Vec<String> {
    let objects = objects(db, url);
    for (path, bytes) in &objects {
        let path = db.path("bucket").join(path);
        std::fs::create_dir_all(path.parent().unwrap()).and_then(|()| std::fs::write(path, bytes)).unwrap();
    }
    objects.into_keys().collect()
}

fn a_bucket_gets_every_change_under_stable_names(db: &mut Database) {
    let (url, mut oracle) = (prepare(db), AtLeastOnce::default());
    torment(db, &url, 22, |db, outcome| {
        download(db, &url);
        oracle.take(load(&db.path("bucket")), outcome);
    });
    oracle.conclude(db);
}

fn an_upload_that_is_killed_halfway_is_made_again(db: &mut Database) {
    let url = prepare(db);
    db.sql(r#"create table "odd name"(id integer primary key, v blob)"#);
    db.rowtap("install --all").exits(0);
    db.rowtap(&format!("drain --to {url}")).exits(0);
    db.fill(r#""odd name""#, 0..10, "randomblob(1000000)");
    let killed = |step| Outcome::of(db.command(&format!("drain --to {url}")).env("ROWTAP_CRASH_AT", step)).exit;
    assert_eq!((killed("uploaded-part"), download(db, &url)), (None, vec![]));
    assert_eq!(killed("published-file"), None);
    let first = download(db, &url);
    db.rowtap(&format!("drain --to {url}")).exits(0);
    assert!(first[0].starts_with("odd%20name/") && download(db, &url).contains(&first[0]));
    assert_eq!(load(&db.path("bucket")).len(), 10);
}

fn a_wrong_bucket_or_key_takes_nothing(db: &mut Database) {
    let url = prepare(db);
    db.sql("create table t(id int); insert into t values (1)");
    db.rowtap("install t").exits(0);
    db.rowtap("drain --to s3://absent/x").exits(1).says("check the bucket");
    let with = |name, value: &str| Outcome::of(db.command(&format!("drain --to {url}")).env(name, value));
    with("AWS_SECRET_ACCESS_KEY", "wrong-test-password").exits(1).says("AWS_ variables");
    let closed = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    with("AWS_ENDPOINT_URL", &format!("http://{closed}")).exits(75);
    assert_eq!(db.status()["consumers"], serde_json::json!([]));
}

fn a_prefix_notices_a_restore_and_refuses_others(db: &mut Database) {
    let url = prepare(db);
    db.sql("create table t(id int primary key); insert into t values (1)");
    db.rowtap("install t").exits(0);
    let drain = |db: &Database, day, flags| db.rowtap(&format!("drain --to {url}/{day} {flags}"));
    let delivered = |db: &Database, day| {
        drain(db, day, "").exits(0);
        download(db, &url);
        load(&db.path("bucket").join(day)).into_iter().map(|event| event.op).collect::<Vec<_>>().join(" ")
    };
    let before_the_consumer = Backup::of(db);
    assert_eq!(delivered(db, "monday"), "snapshot");
    for (mut backup, day) in [(Backup::of(db), "wednesday"), (before_the_consumer, "tuesday")] {
        db.sql("insert into t values (2)");
        let killed =
            Outcome::of(db.command(&format!("drain --to {url}/tuesday")).env("ROWTAP_CRASH_AT", "published-marker"));
        assert_eq!((killed.exit, delivered(db, "tuesday")), (None, "insert".into()));
        backup.restore(db);
        assert_eq!(delivered(db, day), "truncate snapshot");
    }

    drain(db, "tuesday", "--consumer other").exits(1).says("--consumer default");
    drain(db, "tuesday", "--format csv").exits(1).says("holds jsonl, not csv");
    db.rowtap("status").exits(0).says(&format!("{url}/tuesday"));
    let mut clone = clone(db);
    clone.environment = db.environment.clone();
    drain(&clone, "tuesday", "").exits(1).says("is a clone");
    drain(&clone, "tuesday", "--adopt").exits(0).says("no changes");
    drain(db, "tuesday", "").exits(1).says("was adopted by");
}

fn a_prefix_keeps_its_format_after_an_upgrade(db: &mut Database) {
    let url = prepare(db);
    db.sql("create table t(id int primary key)");
    released(db, |db| {
        db.rowtap("install t").exits(0);
        db.sql("insert into t values (1)");
        db.rowtap(&format!("drain --to {url} --format debezium --compression gzip")).exits(0);
    });
    db.rowtap(&format!("drain --to {url}")).exits(0).says("no changes");
    db.rowtap("status").exits(0).says("as debezium with gzip");
}
