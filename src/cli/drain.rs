//! `rowtap drain`: its flags, its signals, and the summary that it prints.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use anyhow::Result;
use clap::Args;
use humantime::parse_duration;
use indicatif::HumanCount;
use rowtap::drain::{Options, Summary, drain};
use rowtap::model::Op;
use signal_hook::consts::{SIGINT, SIGTERM};

use super::destination::{Chosen, CopyArgs, StreamArgs};
use super::terminal::{Watcher, columns, count, logs_json, say};
use super::{Config, Exit, SourceArgs};

/// How long a drain that must stop may go on with its batch. Abandoning it is as safe as finishing it.
const GRACE: Duration = Duration::from_secs(8);

const EXAMPLES: &str = "\
Examples:
  rowtap drain --to changes/
  rowtap drain --to postgres://etl@warehouse/dwh --mode history --consumer dwh
  rowtap drain --to s3://lake/shop --format parquet --consumer lake --max-time 10m
  rowtap drain --to kafka://broker:9092/shop --format debezium --follow
  rowtap drain --exec 'gzip > \"$ROWTAP_BATCH.gz\"'";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Drain {
    /// Where to deliver: a directory, a database's URL, sqlite:PATH, s3://BUCKET/PREFIX, kafka://BROKER/PREFIX, or -
    /// for standard output
    #[arg(long, env = "ROWTAP_TO", hide_env_values = true, value_name = "DEST", conflicts_with = "exec")]
    to: Option<String>,
    /// The consumer to deliver for, which its first drain creates. Each consumer receives every change to the tables
    /// that it subscribes to. By default, the only consumer in rowtap.toml, or else "default"
    #[arg(long, env = "ROWTAP_CONSUMER", value_name = "NAME")]
    consumer: Option<String>,
    /// Drain only this table, or the tables that match this pattern. May be repeated
    #[arg(long = "table", value_name = "TABLE")]
    tables: Vec<String>,
    /// The maximum number of events in one batch. By default 50000, or 1000000 for Parquet files
    #[arg(long, value_name = "EVENTS")]
    batch_size: Option<NonZeroUsize>,
    /// Keep draining until SIGTERM or Ctrl-C, and reconnect if a connection is lost
    #[arg(long)]
    follow: bool,
    /// With --follow, the minimum time between two checks for new changes, such as 5s
    #[arg(long, value_name = "TIME", value_parser = parse_duration, requires = "follow")]
    interval: Option<Duration>,
    /// Stop after this long, such as 10m, and exit 75 if work is left
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    max_time: Option<Duration>,
    /// Treat a connection as lost if its server sends nothing for this long. 0s waits for ever
    #[arg(long, value_name = "TIME", value_parser = parse_duration, default_value = "5m")]
    timeout: Duration,
    #[command(flatten)]
    source: SourceArgs,
    #[command(flatten)]
    stream: StreamArgs,
    #[command(flatten)]
    copy: CopyArgs,
}

impl Drain {
    pub(super) fn run(self, mut config: Config) -> Result<Exit> {
        let address = self.source.address(&config)?;
        let (consumer, file) = config.take_consumer(self.consumer)?;
        let started = Instant::now();
        let timeout = Some(self.timeout).filter(|timeout| !timeout.is_zero());
        let chosen = Chosen { to: self.to, file: &file, folder: &config.folder };
        let adopt = self.copy.adopt;
        let unchosen = chosen.unchosen(&self.stream);
        let mut destination = chosen.destination(self.copy, self.stream, timeout)?;
        let options = Options {
            consumer,
            tables: if self.tables.is_empty() { file.tables } else { self.tables },
            batch_size: self.batch_size.or(file.batch_size).map(NonZeroUsize::get),
            follow: self.follow,
            interval: self.interval,
            timeout,
            deadline: self.max_time.and_then(|time| started.checked_add(time)),
            stop: Arc::default(),
            adopt,
            unchosen,
            declared: config.tables,
        };
        stop_on_signals(&options)?;
        let mut watcher = Watcher::default();
        let summary = drain(&address, &mut *destination, &options, &mut |progress| watcher.show(progress, report));
        drop(watcher);
        let summary = summary?;
        report(&summary);
        if !logs_json() && summary.events() > 0 {
            let (events, batches) = (count(summary.events(), "event"), count(summary.batches, "batch"));
            say(format!("delivered {events} in {batches}, {:.2} s", started.elapsed().as_secs_f64()));
        }
        Ok(if options.follow && options.stop.load(Ordering::Relaxed) {
            Exit::Done
        } else if summary.cut_short || !summary.unfinished.is_empty() {
            Exit::TryAgain
        } else if summary.attention.is_empty() {
            Exit::Done
        } else {
            Exit::Attention
        })
    }
}

/// Makes SIGTERM and SIGINT stop the drain, and ends the process if an unresponsive server keeps the drain from
/// stopping.
fn stop_on_signals(options: &Options) -> Result<()> {
    let stop = options.stop.clone();
    let Options { deadline, follow, .. } = *options;
    for signal in [SIGTERM, SIGINT] {
        signal_hook::flag::register(signal, stop.clone())?;
    }
    std::thread::spawn(move || {
        while !stop.load(Ordering::Relaxed) && deadline.is_none_or(|deadline| Instant::now() < deadline) {
            std::thread::sleep(Duration::from_millis(250));
        }
        std::thread::sleep(GRACE);
        say("abandoned the batch that was under way; the next drain will finish it");
        std::process::exit(if follow && stop.load(Ordering::Relaxed) { Exit::Done } else { Exit::TryAgain } as i32);
    });
    Ok(())
}

fn report(summary: &Summary) {
    let ops = [Op::Snapshot, Op::Insert, Op::Update, Op::Delete, Op::Truncate];
    let counts =
        summary.delivered.iter().map(|(table, counts)| (table, ops.map(|op| counts.get(&op).copied().unwrap_or(0))));
    if logs_json() {
        for (table, [snapshot, insert, update, delete, truncate]) in counts {
            tracing::info!(%table, snapshot, insert, update, delete, truncate, "delivered");
        }
        let (events, batches, seconds) = (summary.events(), summary.batches, summary.seconds);
        tracing::info!(
            events,
            batches,
            seconds.reading,
            seconds.writing,
            seconds.purging,
            complete = summary.is_complete(),
            "drained"
        );
    } else if summary.delivered.is_empty() {
        say(if summary.is_complete() { "no changes" } else { "no changes delivered" });
    } else {
        let head = ["table"].into_iter().chain(ops.map(Op::name)).map(str::to_owned).collect();
        let rows = counts.map(|(table, counts)| {
            [table.to_string()].into_iter().chain(counts.map(|count| HumanCount(count).to_string())).collect()
        });
        columns(&[head].into_iter().chain(rows).collect::<Vec<_>>(), 1..6).into_iter().for_each(say);
    }
    summary.gaps.iter().for_each(|gap| say(format!("warning: {gap}")));
    summary.attention.iter().for_each(|(table, reason)| say(format!("attention: {table}: {reason}")));
    summary.unfinished.iter().for_each(|(table, reason)| say(format!("unfinished: {table}: {reason}; drain again")));
    if summary.cut_short {
        say("unfinished: the drain was stopped with work left; drain again");
    }
}
