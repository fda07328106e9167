//! Waits for changes, at as little cost to the source as its engine allows.

use std::time::{Duration, Instant};

use anyhow::Result;
use itertools::Itertools;

use crate::bookkeeping::{Capture, Format, Subscription};
use crate::dialect::Purger;
use crate::drain::{Options, Summary};
use crate::fault::Passing;
use crate::model::Acknowledged;

/// While nothing comes, the source is asked less and less often, until asking takes a hundredth of the time.
const SHORTEST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

/// A look for changes that is this slow has read past many dead rows. A pass reads past them twice more, so passes are
/// then spaced until those three reads take a quarter of the time.
const COSTLY_LOOK: Duration = Duration::from_millis(250);
const LONGEST_INTERVAL: Duration = Duration::from_secs(30);

pub(crate) enum Wake {
    Changes,
    /// It is time to look at every table, or `install` has run.
    FullPass,
    Stop,
}

pub(crate) struct Watch {
    consumer: String,
    /// The captures to watch. Those in trouble are left out until the next full pass.
    captures: Vec<Capture>,
    /// No table has been left out.
    pub covers_every_table: bool,
    /// The last id that `install` had drawn. It differs once `install` has run again.
    last_id: i64,
    /// The source's data version from before the last look for changes.
    data_version: Option<String>,
    /// The least time between passes, if looking for changes has become costly.
    pub least_interval: Duration,
}

impl Watch {
    pub fn new(source: &mut dyn Purger, consumer: &str, captures: &[i64], last_pass: &Summary) -> Result<Self> {
        let (last_id, mut captures) = (Format::read(source)?.last_id, Capture::load(source, Some(captures))?);
        let troubled = last_pass.attention.keys().chain(last_pass.unfinished.keys()).collect_vec();
        let is = |capture: &Capture, name: &crate::model::TableName| {
            capture.name().name == name.name
                && capture.name().schema.iter().all(|schema| Some(schema) == name.schema.as_ref())
        };
        captures.retain(|capture| !troubled.iter().any(|name| is(capture, name)));
        Ok(Self {
            consumer: consumer.to_owned(),
            captures,
            covers_every_table: troubled.is_empty(),
            last_id,
            data_version: None,
            least_interval: Duration::ZERO,
        })
    }

    /// The captures that have changes, or `None` if `install` has run since the watch began.
    pub fn occupied(&self, source: &mut dyn Purger) -> Result<Option<Vec<i64>>> {
        if Format::read(source)?.last_id != self.last_id {
            return Ok(None);
        }
        let subscriptions = Subscription::of(source, &self.consumer)?;
        let change_table = self
            .captures
            .iter()
            .flat_map(|capture| capture.trusted().map(|change_table| (capture.id, change_table)))
            .collect_vec();
        let unacknowledged = change_table.iter().map(|(id, change_table)| {
            (*change_table, subscriptions.get(id).map_or(Acknowledged::NOTHING, |own| own.acknowledged(change_table)))
        });
        let answers = source.occupied(&unacknowledged.collect_vec())?;
        Ok(Some(
            change_table
                .iter()
                .zip(answers)
                .filter(|(_, occupied)| *occupied)
                .map(|((id, _), _)| *id)
                .dedup()
                .collect(),
        ))
    }

    pub fn wait(&mut self, source: &mut dyn Purger, options: &Options, full_pass_due: Instant) -> Result<Wake> {
        let began = Instant::now();
        while !options.must_stop() {
            let asked = Instant::now();
            if asked >= full_pass_due {
                return Ok(Wake::FullPass);
            }
            let data_version = source.data_version()?;
            let mut pause = SHORTEST_PAUSE;
            if data_version.is_none() || data_version != self.data_version {
                self.data_version = data_version;
                match self.occupied(source) {
                    Ok(Some(captures)) if captures.is_empty() => {
                        pause = pause.max((asked.elapsed() * 100).min(began.elapsed() / 4))
                    }
                    Ok(Some(_)) => {
                        let cost = Some(asked.elapsed()).filter(|cost| *cost >= COSTLY_LOOK);
                        self.least_interval = cost.map_or(Duration::ZERO, |cost| LONGEST_INTERVAL.min(cost * 12));
                        return Ok(Wake::Changes);
                    }
                    Err(error) if Passing::is_unreachable(&error) => return Err(error),
                    // A change table may be gone, which a full pass will explain.
                    Ok(None) | Err(_) => {
                        return Ok(if options.sleep(SHORTEST_PAUSE * 10) { Wake::FullPass } else { Wake::Stop });
                    }
                }
            }
            options.sleep(pause.min(LONGEST_PAUSE));
        }
        Ok(Wake::Stop)
    }
}
