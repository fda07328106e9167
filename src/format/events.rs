//! What the JSON formats have in common, so that files and Kafka can use either.

use crate::model::Event;

/// Writes the events of one part, each as one JSON object.
pub trait Events {
    fn write(&mut self, out: &mut Vec<u8>, seq: u64, event: &Event);

    /// Appends the key of the event that was written last. Returns false if that event has no key.
    #[cfg_attr(not(feature = "kafka"), allow(dead_code))]
    fn key(&self, out: &mut Vec<u8>) -> bool;
}
