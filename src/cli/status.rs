//! `rowtap status`, and its text form.

use std::time::Duration;

use anyhow::Result;
use clap::{Args, ValueEnum};
use indicatif::{HumanBytes, HumanCount, HumanDuration};
use rowtap::bookkeeping::Run;
use rowtap::capture::{self, ConsumerStatus, Lag, TableStatus};

use super::terminal::{columns, count, plain, print, say};
use super::{Config, Exit, SourceArgs, prometheus};

const EXAMPLES: &str = "\
Examples:
  rowtap status --runs 10
  rowtap status --max-lag 15m --max-backlog 1000000
  rowtap status --format prometheus > rowtap.prom";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Status {
    /// How the status is printed
    #[arg(long, value_enum, default_value_t = Format::Text)]
    format: Format,
    /// How many of each consumer's latest drains to show. The source keeps the last 50
    #[arg(long, value_name = "N", default_value_t = 1)]
    runs: usize,
    /// Exit 3 if a change has been pending for longer than this, such as 15m
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    max_lag: Option<Duration>,
    /// Exit 3 if more than this many changes are pending, over all tables
    #[arg(long, value_name = "CHANGES")]
    max_backlog: Option<u64>,
    #[command(flatten)]
    source: SourceArgs,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    /// Tables for people to read
    Text,
    /// One JSON object
    Json,
    /// Gauges in Prometheus's text format
    Prometheus,
}

impl Status {
    pub(super) fn run(self, config: &Config) -> Result<Exit> {
        let mut status = capture::Status::read(&mut *self.source.connect(config)?)?;
        status.consumers.iter_mut().for_each(|consumer| consumer.runs.truncate(self.runs));
        print(&match self.format {
            Format::Text => text(&status),
            Format::Json => serde_json::to_string(&status)? + "\n",
            Format::Prometheus => prometheus::text(&status),
        })?;
        let pending = status.tables.iter().map(|table| table.lag.pending).sum();
        let late = |table: &&TableStatus| {
            self.max_lag.zip(table.lag.age_seconds).is_some_and(|(most, age)| age.unsigned_abs() >= most.as_secs())
        };
        let late = status
            .tables
            .iter()
            .filter(late)
            .map(|table| format!("table \"{}\" has had a change pending for {}", table.table, age(&table.lag)));
        let large = self
            .max_backlog
            .filter(|most| pending > *most)
            .map(|_| format!("the backlog is {}", count(pending, "change")));
        let alerts: Vec<_> = late.chain(large).collect();
        for alert in &alerts {
            say(format!("attention: {alert}"));
        }
        let broken = status.tables.iter().any(|table| table.attention.is_some())
            || status.consumers.iter().any(|consumer| !consumer.rejected.is_empty());
        Ok(if broken || !alerts.is_empty() { Exit::Attention } else { Exit::Done })
    }
}

fn text(status: &capture::Status) -> String {
    let table = |head: &[&str], rows: Vec<Vec<String>>, numbers| {
        let head = head.iter().map(|name| name.to_string()).collect();
        (!rows.is_empty()).then(|| columns(&[vec![head], rows].concat(), numbers).join("\n"))
    };
    let runs =
        status.consumers.iter().flat_map(|consumer| consumer.runs.iter().map(|run| run_row(&consumer.name, run)));
    let mut notes: Vec<_> = status.warnings.iter().map(|warning| format!("warning: {warning}")).collect();
    for TableStatus { table, attention, slow, .. } in &status.tables {
        notes.extend(attention.iter().map(|reason| format!("attention: {table}: {reason}")));
        notes.extend(slow.then(|| {
            format!(
                "note: the columns of table \"{table}\" have changed; every change is still captured, but writes are \
                 slower until you run `rowtap install`"
            )
        }));
    }
    for ConsumerStatus { name, rejected, straggling, runs, .. } in &status.consumers {
        notes.extend(
            rejected.iter().map(|(table, reason)| format!("attention: {table}, for the consumer \"{name}\": {reason}")),
        );
        notes.extend(
            runs.iter().flat_map(|run| &run.gaps).map(|gap| format!("note: for the consumer \"{name}\", {gap}")),
        );
        notes.extend(straggling.iter().map(|note| format!("note: {note}")));
        notes.extend(
            runs.first()
                .and_then(|run| run.error.as_ref())
                .map(|error| format!("note: the last drain of \"{name}\" failed: {error}")),
        );
    }
    notes.extend(status.consumers.is_empty().then(|| "no drain has run yet".into()));
    let sections = [
        table(&["table", "health", "pending", "oldest", "size"], status.tables.iter().map(table_row).collect(), 2..5),
        table(
            &["consumer", "tables", "pending", "oldest", "delivers to"],
            status.consumers.iter().map(consumer_row).collect(),
            1..4,
        ),
        table(
            &["run of", "ended (UTC)", "outcome", "delivered", "reading", "writing", "purging"],
            runs.collect(),
            3..7,
        ),
        (!notes.is_empty()).then(|| notes.iter().map(|note| plain(note)).collect::<Vec<_>>().join("\n")),
    ];
    sections.into_iter().flatten().collect::<Vec<_>>().join("\n\n") + "\n"
}

fn pending(lag: &Lag) -> String {
    format!("{}{}", if lag.estimated { "about " } else { "" }, HumanCount(lag.pending))
}

fn age(lag: &Lag) -> String {
    lag.age_seconds.map_or("-".into(), |seconds| HumanDuration(Duration::from_secs(seconds.unsigned_abs())).to_string())
}

fn table_row(status: &TableStatus) -> Vec<String> {
    let health = match status {
        TableStatus { attention: Some(_), .. } => "attention",
        TableStatus { snapshot_due: true, .. } => "ok, snapshot due",
        TableStatus { slow: true, .. } => "ok, writes slower",
        _ => "ok",
    };
    vec![
        status.table.to_string(),
        health.into(),
        pending(&status.lag),
        age(&status.lag),
        HumanBytes(status.bytes).to_string(),
    ]
}

fn consumer_row(status: &ConsumerStatus) -> Vec<String> {
    let place = status.path.as_ref().unwrap_or(&status.destination);
    vec![
        status.name.clone(),
        status.tables.to_string(),
        pending(&status.lag),
        age(&status.lag),
        status.encoding.map_or(place.clone(), |encoding| format!("{place}, as {encoding}")),
    ]
}

fn run_row(consumer: &str, run: &Run) -> Vec<String> {
    let ended = run.ended.format("%F %T").to_string();
    let outcome = format!("{:?}", run.outcome).to_lowercase();
    let seconds =
        [run.seconds.reading, run.seconds.writing, run.seconds.purging].map(|seconds| format!("{seconds:.2} s"));
    [consumer.to_owned(), ended, outcome, count(run.events, "event")].into_iter().chain(seconds).collect()
}
