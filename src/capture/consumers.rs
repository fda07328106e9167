//! Requests that change a consumer between drains: to send tables again, or to drop the consumer.

use anyhow::{Result, ensure};
use itertools::Itertools;

use crate::bookkeeping::{Capture, Consumer, Format, Subscription};
use crate::dialect::{Inspector, Purger, Source, StateStore, Transact};
use crate::model::TableName;

/// Asks for a new snapshot of the named tables, for `consumer` or else for every consumer. Returns the tables.
pub fn resend(source: &mut dyn Inspector, tables: &[String], consumer: Option<&str>) -> Result<Vec<TableName>> {
    Format::require(source)?;
    let captures = Capture::load(source, None)?;
    let mut chosen = super::installed(source, captures, tables)?;
    let writes = match consumer {
        None => chosen.iter().map(Capture::request_resend).collect_vec(),
        Some(name) => {
            let consumer = Consumer::require(source, name)?;
            let own = subscriptions(source, &consumer, &mut chosen)?;
            own.iter().map(|subscription| subscription.request_resend(false)).collect()
        }
    };
    source.transact(|source| source.write(&writes))?;
    Ok(chosen.into_iter().map(|capture| capture.settings.table).collect())
}

/// Narrows `captures` to those that `consumer` subscribes to, and returns its subscription to each.
fn subscriptions(
    source: &mut dyn StateStore,
    consumer: &Consumer,
    captures: &mut Vec<Capture>,
) -> Result<Vec<Subscription>> {
    let mut all = Subscription::of(source, &consumer.name)?;
    let named = captures.iter().map(|capture| format!("\"{}\"", capture.name())).join(", ");
    captures.retain(|capture| all.contains_key(&capture.id));
    ensure!(
        !captures.is_empty() || all.is_empty(),
        "the consumer \"{}\" does not subscribe to {named}; name a table that it drains",
        consumer.name
    );
    Ok(captures.iter().filter_map(|capture| all.remove(&capture.id)).collect())
}

/// Removes a consumer, or only its subscriptions to `tables`, and purges the changes that were kept for it alone.
/// Returns the tables that it no longer subscribes to.
pub fn drop_consumer(source: &mut dyn Source, name: &str, tables: &[String]) -> Result<Vec<TableName>> {
    Format::require(source)?;
    Consumer::exclude_drains(source, &Consumer::parse_name(name)?)?;
    let mut captures = Capture::load(source, None)?;
    if !tables.is_empty() {
        captures = super::installed(source, captures, tables)?;
    }
    let mut consumer = Consumer::require(source, name)?;
    let subscriptions = subscriptions(source, &consumer, &mut captures)?;
    let settled = tables.is_empty() || consumer.open_entry(source)?.is_none();
    ensure!(
        settled,
        "the last drain of the consumer \"{name}\" was interrupted in a batch; drain once more, then try again"
    );
    let present = source.own_tables()?;
    for (capture, subscription) in captures.iter_mut().zip(subscriptions) {
        capture.change_tables.retain(|change_table| present.contains(&change_table.stem()));
        source.transact(|state_store| subscription.cancel(state_store, capture))?;
    }
    let names = Capture::names(source)?;
    let kept = Subscription::of(source, &consumer.name)?;
    consumer.wanted = Some(kept.keys().filter_map(|id| names.get(id)).map(TableName::to_string).collect());
    let writes = if tables.is_empty() { consumer.delete().into() } else { vec![consumer.enrol(false)] };
    source.transact(|state_store| state_store.write(&writes))?;
    Ok(captures.into_iter().map(|capture| capture.settings.table).collect())
}

/// Removes a new consumer without a trace, unless a batch may have reached its destination. Returns whether the
/// consumer was removed.
pub(crate) fn withdraw(source: &mut dyn Purger, consumer: &Consumer) -> Result<bool> {
    if consumer.open_entry(source)?.is_some() || !Consumer::positions(source, &consumer.name, None)?.is_empty() {
        return Ok(false);
    }
    let own = Subscription::of(source, &consumer.name)?;
    let captures = Capture::load(source, None)?;
    consumer.transact(source, |state_store| {
        for capture in &captures {
            let Some(subscription) = own.get(&capture.id) else { continue };
            subscription.cancel(state_store, capture)?;
            if !subscription.later && Subscription::to(state_store, Some(&[capture.id]))?.is_empty() {
                state_store.write(&[Consumer::forget_first(capture.id)])?;
            }
        }
        state_store.write(&consumer.delete())
    })?;
    Ok(true)
}
