//! Kafka, on librdkafka's mock cluster, read back with kcat.

use std::collections::BTreeSet;
use std::process::Command;

use rdkafka::mocking::MockCluster;
use rdkafka::producer::DefaultProducerContext;
use rdkafka::types::RDKafkaRespErr;
use serde_json::Value;

use crate::crash::{AtLeastOnce, torment};
use crate::database::Database;
use crate::replay::Event;
use crate::rowtap::Outcome;
use crate::server::SQLITE;

crate::tests! {
    SQLITE => [
        keys_tombstones_and_truncates,
        keys_tombstones_and_truncates_on_a_real_broker,
        a_topic_gets_every_change_under_stable_numbers,
        nothing_is_purged_until_every_message_is_acknowledged,
    ],
}

fn cluster(topics: &[&str]) -> MockCluster<'static, DefaultProducerContext> {
    let cluster = MockCluster::new(3).unwrap();
    topics.iter().for_each(|topic| cluster.create_topic(topic, 3, 3).unwrap());
    cluster
}

/// Each message's partition, key and value, in the order of its partition.
fn messages(brokers: &str, topic: &str) -> Vec<(String, String, String)> {
    let mut kcat = Command::new(crate::variable("kcat").unwrap());
    kcat.args(["-C", "-e", "-q", "-Z", "-X", "fetch.wait.max.ms=10", "-b", brokers, "-t", topic, "-f", "%p\t%k\t%s\n"]);
    let lines = Outcome::of(&mut kcat).exits(0).stdout;
    lines
        .lines()
        .map(|line| itertools::Itertools::collect_tuple(line.split('\t').map(str::to_owned)).unwrap())
        .collect()
}

fn keys_tombstones_and_truncates(db: &mut Database) {
    let cluster = cluster(&[&format!("{}.t", db.name)]);
    check_messages(db, &cluster.bootstrap_servers());
}

/// The broker makes topics on demand, with three partitions.
fn keys_tombstones_and_truncates_on_a_real_broker(db: &mut Database) {
    check_messages(db, crate::variable("kafka_url").unwrap().trim_start_matches("kafka://"));
}

fn check_messages(db: &mut Database, brokers: &str) {
    db.sql("create table t(id integer primary key, v int); insert into t values (1, 0), (2, 0)");
    db.rowtap("install t").exits(0);
    let drain = format!("drain --to kafka://{brokers}/{} --format debezium", db.name);
    db.rowtap(&drain).exits(0);
    db.sql("update t set v = 1 where id = 1; delete from t where id = 1");
    db.rowtap("resend t").exits(0);
    db.rowtap(&drain).exits(0);
    let messages = messages(brokers, &format!("{}.t", db.name));
    let of = |key: &'static str| messages.iter().filter(move |message| message.1 == key);
    let op = |value: &str| {
        serde_json::from_str::<Value>(value)
            .map_or("tombstone".into(), |value| value["op"].as_str().unwrap().to_owned())
    };
    assert_eq!(of(r#"{"id":1}"#).map(|message| op(&message.2)).collect::<Vec<_>>(), ["r", "u", "d", "tombstone"]);
    assert_eq!(of(r#"{"_rowtap":"truncate"}"#).map(|message| &message.0).collect::<BTreeSet<_>>().len(), 3);
    let partition = &of(r#"{"id":2}"#).next().unwrap().0;
    let beside = messages.iter().filter(|message| message.0 == *partition && message.1 != r#"{"id":1}"#);
    assert_eq!(beside.map(|message| op(&message.2)).collect::<Vec<_>>(), ["r", "t", "r"]);
}

fn a_topic_gets_every_change_under_stable_numbers(db: &mut Database) {
    let (cluster, mut oracle) = (cluster(&["accounts", "notes"]), AtLeastOnce::default());
    let brokers = cluster.bootstrap_servers();
    torment(db, &format!("kafka://{brokers}"), 22, |_, _| {});
    let values = ["accounts", "notes"].iter().flat_map(|topic| messages(&brokers, topic));
    let mut events: Vec<Event> = values.map(|message| serde_json::from_str(&message.2).unwrap()).collect();
    events.sort_by_key(|event| (event.batch, event.seq));
    oracle.take(events, &db.rowtap(&format!("drain --to kafka://{brokers}")));
    oracle.conclude(db);
}

fn nothing_is_purged_until_every_message_is_acknowledged(db: &mut Database) {
    let cluster = cluster(&["t"]);
    let drain = format!(
        "drain --to 'kafka://{}?message.timeout.ms=2000&topic.metadata.propagation.max.ms=100",
        cluster.bootstrap_servers()
    );
    db.sql("create table t(id integer primary key, v blob)");
    db.rowtap("install t").exits(0);
    db.rowtap(&format!("{drain}&sasl.pasword=test-password'")).exits(2).says(r#""sasl.pasword" is unknown"#);
    db.rowtap(&format!("{drain}'")).exits(0);
    let pending = |db: &Database| db.status()["tables"][0]["pending"].as_u64().unwrap();

    db.fill("t", 0..30, "null");
    (0..3).for_each(|partition| cluster.partition_leader("t", partition, Some(partition + 1)).unwrap());
    cluster.broker_down(2).unwrap();
    db.rowtap(&format!("{drain}'")).exits(75).says("nothing was purged");
    assert_eq!(pending(db), 30);
    cluster.partition_leader("t", 1, Some(1)).unwrap();
    db.rowtap(&format!("{drain}'")).exits(0);
    cluster.broker_up(2).unwrap();
    assert_eq!(
        messages(&cluster.bootstrap_servers(), "t").iter().map(|message| &message.1).collect::<BTreeSet<_>>().len(),
        30
    );

    db.sql("insert into t values (-1, zeroblob(1000000))");
    db.rowtap(&format!("{drain}'")).exits(1).says(r#"too large for the topic "t""#).says("message.max.bytes");
    cluster.topic_error("t", RDKafkaRespErr::RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART).unwrap();
    db.rowtap(&format!("{drain}&message.max.bytes=3000000'")).exits(1).says(r#"there is no topic "t""#);
    assert_eq!(pending(db), 1);
}
