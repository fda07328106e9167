//! What an ETL job asks for between drains.

use anyhow::{Result, ensure};
use itertools::Itertools;

use crate::bookkeeping::{Capture, Consumer, Format, Subscription};
use crate::dialect::{Source, Transact};
use crate::model::TableName;

/// Has the next drain of `consumer`, or of each, send the named tables whole. Returns their names.
pub fn resend(source: &mut dyn Source, tables: &[String], consumer: Option<&str>) -> Result<Vec<TableName>> {
    Format::require(source)?;
    let captures = Capture::load(source, None)?;
    let mut chosen = super::installed(source, captures, tables)?;
    let writes = match consumer {
        None => chosen.iter().map(Capture::request_resend).collect_vec(),
        Some(name) => {
            let own = own_tables(source, name, &mut chosen)?.1;
            own.iter().map(|subscription| subscription.request_resend(false)).collect()
        }
    };
    source.transact(|source| source.write(&writes))?;
    Ok(chosen.into_iter().map(|capture| capture.settings.table).collect())
}

/// Narrows `captures` to those of the consumer, and returns its subscription to each.
fn own_tables(
    source: &mut dyn Source,
    name: &str,
    captures: &mut Vec<Capture>,
) -> Result<(Consumer, Vec<Subscription>)> {
    let consumer = Consumer::require(source, name)?;
    let (mut all, named) = (Subscription::of(source, &consumer.name)?, captures.iter().map(Capture::name).join(", "));
    captures.retain(|capture| all.contains_key(&capture.id));
    ensure!(!captures.is_empty() || all.is_empty(), "the consumer {} does not have {named}", consumer.name);
    Ok((consumer, captures.iter().filter_map(|capture| all.remove(&capture.id)).collect()))
}

/// Removes a consumer, or only its claim on `tables`, and purges what stayed for its sake. Returns those tables.
pub fn drop_consumer(source: &mut dyn Source, name: &str, tables: &[String]) -> Result<Vec<TableName>> {
    Format::require(source)?;
    Consumer::exclude_drains(source, &Consumer::parse_name(name)?)?;
    let mut captures = Capture::load(source, None)?;
    if !tables.is_empty() {
        captures = super::installed(source, captures, tables)?;
    }
    let (mut consumer, subscriptions) = own_tables(source, name, &mut captures)?;
    let settled = tables.is_empty() || consumer.open_entry(source)?.is_none();
    ensure!(settled, "the consumer's last drain was cut short; drain once more first");
    let present = source.own_tables()?;
    for (capture, subscription) in captures.iter_mut().zip(subscriptions) {
        capture.change_tables.retain(|change_table| present.contains(&change_table.stem()));
        source.transact(|state_store| subscription.cancel(state_store, capture))?;
    }
    let (names, kept) = (Capture::names(source)?, Subscription::of(source, &consumer.name)?);
    consumer.wanted = Some(kept.keys().filter_map(|id| names.get(id)).map(TableName::to_string).collect());
    let writes = if tables.is_empty() { consumer.delete().into() } else { vec![consumer.enrol(false)] };
    source.transact(|state_store| state_store.write(&writes))?;
    Ok(captures.into_iter().map(|capture| capture.settings.table).collect())
}

/// Removes a new consumer as if it had never been, unless any batch of it may have arrived. Returns whether it did.
pub(crate) fn withdraw(source: &mut dyn Source, consumer: &Consumer) -> Result<bool> {
    if consumer.open_entry(source)?.is_some() || !Consumer::positions(source, &consumer.name, None)?.is_empty() {
        return Ok(false);
    }
    let (own, captures) = (Subscription::of(source, &consumer.name)?, Capture::load(source, None)?);
    consumer.transact(source, |state_store| {
        for (capture, subscription) in captures.iter().filter_map(|capture| Some((capture, own.get(&capture.id)?))) {
            subscription.cancel(state_store, capture)?;
            if !subscription.later && Subscription::to(state_store, Some(&[capture.id]))?.is_empty() {
                state_store.write(&[Consumer::forget_first(capture.id)])?;
            }
        }
        state_store.write(&consumer.delete())
    })?;
    Ok(true)
}
