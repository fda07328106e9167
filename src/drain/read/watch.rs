//! Waits for changes, at as little cost to the source as its engine allows.

use std::time::{Duration, Instant};

use anyhow::Result;
use itertools::Itertools;

use crate::bookkeeping::{Capture, Format, Subscription};
use crate::dialect::Source;
use crate::drain::{Options, Summary};
use crate::fault::Passing;
use crate::model::Acknowledged;

/// While nothing comes, the source is asked less and less often, until asking takes a hundredth of the time.
const SHORTEST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

/// A look this slow has read past many dead rows, as a pass does twice more. Passes are then spaced so that this takes
/// a quarter of the time.
const COSTLY_LOOK: Duration = Duration::from_millis(250);
const LONGEST_REST: Duration = Duration::from_secs(30);

pub(crate) enum Wake {
    Changes,
    /// It is time to look at every table, or `install` has run.
    FullPass,
    Stop,
}

pub(crate) struct Watch {
    consumer: String,
    /// Tables in trouble are left out until the next full pass.
    captures: Vec<Capture>,
    /// None was.
    pub whole: bool,
    last_id: i64,
    /// As it was before the last look.
    stamp: Option<String>,
    /// The least time between passes, if looking for changes has become costly.
    pub rest: Duration,
}

impl Watch {
    pub fn new(source: &mut dyn Source, consumer: &str, wanted: &[i64], last_pass: &Summary) -> Result<Self> {
        let (last_id, mut captures) = (Format::read(source)?.last_id, Capture::load(source, Some(wanted))?);
        let troubled = last_pass.attention.keys().chain(last_pass.unfinished.keys()).collect_vec();
        let is = |capture: &Capture, name: &crate::model::TableName| {
            capture.name().name == name.name
                && capture.name().schema.iter().all(|schema| Some(schema) == name.schema.as_ref())
        };
        captures.retain(|capture| !troubled.iter().any(|name| is(capture, name)));
        Ok(Self {
            consumer: consumer.to_owned(),
            captures,
            whole: troubled.is_empty(),
            last_id,
            stamp: None,
            rest: Duration::ZERO,
        })
    }

    /// The captures that have changes, or `None` if they are no longer as they were.
    pub fn occupied(&self, source: &mut dyn Source) -> Result<Option<Vec<i64>>> {
        if Format::read(source)?.last_id != self.last_id {
            return Ok(None);
        }
        let subscriptions = Subscription::of(source, &self.consumer)?;
        let held =
            self.captures.iter().flat_map(|capture| capture.trusted().map(|held| (capture.id, held))).collect_vec();
        let unacknowledged = held.iter().map(|(id, held)| {
            (*held, subscriptions.get(id).map_or(Acknowledged::NOTHING, |own| own.acknowledged(held)))
        });
        let answers = source.occupied(&unacknowledged.collect_vec())?;
        Ok(Some(held.iter().zip(answers).filter(|(_, occupied)| *occupied).map(|((id, _), _)| *id).dedup().collect()))
    }

    pub fn wait(&mut self, source: &mut dyn Source, options: &Options, full_pass_due: Instant) -> Result<Wake> {
        let began = Instant::now();
        while !options.must_stop() {
            let asked = Instant::now();
            if asked >= full_pass_due {
                return Ok(Wake::FullPass);
            }
            let stamp = source.data_version()?;
            let mut pause = SHORTEST_PAUSE;
            if stamp.is_none() || stamp != self.stamp {
                self.stamp = stamp;
                match self.occupied(source) {
                    Ok(Some(captures)) if captures.is_empty() => {
                        pause = pause.max((asked.elapsed() * 100).min(began.elapsed() / 4))
                    }
                    Ok(Some(_)) => {
                        let cost = Some(asked.elapsed()).filter(|cost| *cost >= COSTLY_LOOK);
                        self.rest = cost.map_or(Duration::ZERO, |cost| LONGEST_REST.min(cost * 12));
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
