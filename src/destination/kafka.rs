//! Kafka: one topic a table, keyed by the row's key. Delivery is at least once.

use std::sync::Mutex;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use percent_encoding::percent_decode_str;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::producer::{BaseProducer, BaseRecord, DeliveryResult, Producer, ProducerContext, PurgeConfig};
use rdkafka::{ClientConfig, ClientContext, Message};
use xxhash_rust::xxh3::xxh3_64;

use super::{Destination, Origin, Receipt};
use crate::fault::{Passing, crash_point, usage};
use crate::format::{Compression, Encoding, Format, jsonl};
use crate::model::{Batch, Op, Part, TableName};

/// The key of a truncate's message. No row has this key, and a compacted topic refuses a message with no key.
const TRUNCATE_KEY: &str = r#"{"_rowtap":"truncate"}"#;

const METADATA_TIMEOUT: Duration = Duration::from_secs(10);

/// Settings that the user cannot change, because delivery in order and at least once depends on them.
const FIXED: [(&str, &str); 3] =
    [("enable.idempotence", "true"), ("acks", "all"), ("delivery.report.only.error", "true")];

const DEFAULTS: [(&str, &str); 5] = [
    ("client.id", "rowtap"),
    ("partitioner", "murmur2_random"),
    ("message.timeout.ms", "120000"),
    ("queue.buffering.max.kbytes", "32768"),
    ("topic.metadata.propagation.max.ms", "5000"),
];

/// Topics on a Kafka cluster.
pub struct Kafka {
    config: ClientConfig,
    prefix: String,
    encoding: Encoding,
    producer: Option<BaseProducer<Reports>>,
}

#[derive(Default)]
struct Reports {
    /// The topic and the error of the first message that failed.
    failure: Mutex<Option<(String, KafkaError)>>,
    /// The last error that the client reported about the brokers.
    broker_error: Mutex<String>,
}

impl ClientContext for Reports {
    fn error(&self, error: KafkaError, reason: &str) {
        if error.rdkafka_error_code() != Some(Code::AllBrokersDown)
            && let Ok(mut broker_error) = self.broker_error.lock()
        {
            reason.clone_into(&mut broker_error);
        }
    }
}

impl ProducerContext for Reports {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        if let Err((error, message)) = result
            && let Ok(mut failure) = self.failure.lock()
        {
            failure.get_or_insert_with(|| (message.topic().to_owned(), error.clone()));
        }
    }
}

impl Kafka {
    /// From `kafka://BROKER,BROKER/PREFIX?SETTING=VALUE`. `properties` are further settings, one a line.
    pub fn new(url: &str, properties: &str, encoding: Encoding) -> Result<Self> {
        ensure!(!encoding.is_flat(), "Kafka takes --format jsonl or debezium");
        let rest = url.split_once("://").map_or("", |(_, rest)| rest);
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (brokers, prefix) = rest.trim_end_matches('/').split_once('/').unwrap_or((rest.trim_end_matches('/'), ""));
        let plain = !brokers.is_empty() && !brokers.contains('@') && prefix.chars().all(|c| c == '.' || is_legal(c));
        ensure!(
            plain && prefix.len() <= 100,
            "give kafka://HOST:PORT/PREFIX, with letters, digits, dots, - or _ in PREFIX"
        );

        let mut config: ClientConfig =
            DEFAULTS.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect();
        config.set("bootstrap.servers", brokers);
        codec(encoding.compression)?;
        let lines = properties.trim_start_matches('\u{feff}').lines().map(|line| line.trim().to_owned());
        let parameters = query.split('&').map(|pair| percent_decode_str(pair).decode_utf8_lossy().into_owned());
        for setting in lines.chain(parameters).filter(|line| !line.is_empty() && !line.starts_with('#')) {
            let (name, value) = setting.split_once('=').context("a Kafka setting is NAME=VALUE")?;
            config.set(name.trim(), value.trim());
        }
        for (name, value) in FIXED {
            config.set(name, value);
        }
        Ok(Self { config, prefix: prefix.to_owned(), encoding, producer: None })
    }

    /// `prefix.schema.table`. A name that had to be altered ends in a hash, so that no two tables share a topic.
    fn topic(&self, table: &TableName) -> String {
        let parts = || table.schema.iter().chain([&table.name]);
        let legal =
            |part: &String| part.chars().take(64).map(|c| if is_legal(c) { c } else { '_' }).collect::<String>();
        let mut topic = parts().map(legal).fold(self.prefix.clone(), |topic, part| format!("{topic}.{part}"));
        if parts().any(|part| legal(part) != *part) {
            topic += &format!("-{:08x}", xxh3_64(table.to_string().as_bytes()) as u32);
        }
        topic.trim_start_matches('.').to_owned()
    }

    fn producer(&self) -> Result<&BaseProducer<Reports>> {
        self.producer.as_ref().context("the producer is not open")
    }

    fn explain(&self, topic: &str, error: &KafkaError) -> anyhow::Error {
        let broker_error = self.producer.as_ref().map_or(String::new(), |producer| {
            producer.poll(Duration::from_millis(50));
            producer.context().broker_error.lock().map(|broker_error| broker_error.clone()).unwrap_or_default()
        });
        match error.rdkafka_error_code() {
            Some(Code::MessageSizeTooLarge | Code::MessageBatchTooLarge) => anyhow!(
                "an event is too large for the topic \"{topic}\", so nothing was purged; raise the topic's \
                 max.message.bytes and add message.max.bytes=BYTES to the URL, or exclude the large column"
            ),
            Some(Code::UnknownTopic | Code::UnknownTopicOrPartition | Code::UnknownPartition) => {
                anyhow!("there is no topic \"{topic}\", so nothing was purged; create the topic")
            }
            Some(Code::TopicAuthorizationFailed | Code::ClusterAuthorizationFailed | Code::InvalidRecord) => {
                anyhow!("Kafka refused a message for the topic \"{topic}\", so nothing was purged ({error})")
            }
            _ if broker_error.contains("SASL") || broker_error.contains("SSL") => {
                anyhow!("cannot log in to Kafka: {broker_error}")
            }
            _ => Passing::Unreachable(format!("cannot reach Kafka, so nothing was purged ({error}; {broker_error})"))
                .into(),
        }
    }

    fn partitions(&self, topic: &str) -> Result<i32> {
        // A topic that the broker creates on demand has no leader for a moment.
        for tries_left in (0..20).rev() {
            let metadata = self.producer()?.client().fetch_metadata(Some(topic), METADATA_TIMEOUT);
            let metadata = metadata.map_err(|error| self.explain(topic, &error))?;
            let found = metadata.topics().first().context("Kafka returned no metadata for the topic")?;
            match found.error() {
                None => return Ok(found.partitions().len() as i32),
                Some(error) if tries_left == 0 => {
                    return Err(self.explain(topic, &KafkaError::MetadataFetch(error.into())));
                }
                Some(_) => std::thread::sleep(Duration::from_millis(100)),
            }
        }
        bail!("Kafka returned no metadata for the topic \"{topic}\"")
    }

    fn send(&self, mut record: BaseRecord<'_, [u8], [u8]>) -> Result<()> {
        loop {
            match self.producer()?.send(record) {
                Ok(()) => return Ok(()),
                Err((KafkaError::MessageProduction(Code::QueueFull), unsent)) => record = unsent,
                Err((error, unsent)) => return Err(self.explain(unsent.topic, &error)),
            }
            self.await_reports()?;
        }
    }

    fn await_reports(&self) -> Result<()> {
        self.producer()?.poll(Duration::from_millis(1));
        let failure = self.producer()?.context().failure.lock().ok().and_then(|mut failure| failure.take());
        failure.map_or(Ok(()), |(topic, error)| Err(self.explain(&topic, &error)))
    }

    /// Sends every event, and waits until the brokers have acknowledged them all.
    fn deliver(&self, batch: &Batch) -> Result<()> {
        for (first, part) in batch.numbered_parts() {
            self.produce(batch, part, first)?;
        }
        crash_point("published-file");
        while self.producer()?.in_flight_count() > 0 {
            self.await_reports()?;
        }
        self.await_reports()
    }

    fn produce(&self, batch: &Batch, part: &Part, first: u64) -> Result<()> {
        let topic = self.topic(&part.stream.table);
        let mut events = jsonl::events(self.encoding.format, batch, part);
        let mut key = Vec::new();
        let mut value = Vec::new();
        for (seq, event) in (first..).zip(&part.events) {
            key.clear();
            value.clear();
            events.write(&mut value, seq, event);
            let record = || BaseRecord::to(&topic).payload(&value[..]);
            if event.op == Op::Truncate {
                let send = |partition| self.send(record().key(TRUNCATE_KEY.as_bytes()).partition(partition));
                (0..self.partitions(&topic)?).try_for_each(send)?;
            } else if events.key(&mut key) {
                self.send(record().key(&key[..]))?;
                if event.op == Op::Delete && self.encoding.format == Format::Debezium {
                    self.send(BaseRecord::to(&topic).key(&key[..]))?;
                }
            } else {
                // Only one partition keeps the order of rows that have no key.
                self.send(record().partition(0))?;
            }
        }
        Ok(())
    }
}

fn codec(compression: Compression) -> Result<&'static str> {
    match compression {
        Compression::None => Ok("lz4"),
        Compression::Gzip => Ok("gzip"),
        Compression::Zstd => bail!("Kafka takes --compression gzip; without it, messages are compressed with lz4"),
    }
}

fn is_legal(c: char) -> bool {
    c.is_ascii_alphanumeric() || matches!(c, '_' | '-')
}

impl Destination for Kafka {
    fn place(&self) -> String {
        "Kafka".into()
    }

    fn encoding(&mut self) -> Option<&mut Encoding> {
        Some(&mut self.encoding)
    }

    fn open(&mut self, _origin: &Origin) -> Result<Option<i64>> {
        let mut config = self.config.clone();
        // The user's own setting wins, under either of its names.
        if ["compression.type", "compression.codec"].iter().all(|name| config.get(name).is_none()) {
            config.set("compression.type", codec(self.encoding.compression)?);
        }
        // The error would repeat the value, which may be a password.
        let producer = config.create_with_context(Reports::default()).map_err(|error| match error {
            KafkaError::ClientConfig(_, _, name, _) => {
                usage(format!("the Kafka setting \"{name}\" is unknown, or its value is not valid"))
            }
            other => other.into(),
        });
        self.producer = Some(producer?);
        let cluster = self.producer()?.client().fetch_metadata(None, METADATA_TIMEOUT);
        cluster.map(|_| None).map_err(|error| self.explain("", &error))
    }

    fn commit(&mut self, batch: &Batch, _receipt: &Receipt) -> Result<()> {
        let sent = self.deliver(batch);
        if sent.is_err() {
            self.producer()?.purge(PurgeConfig::default().queue().inflight());
        }
        sent
    }
}
