//! Brings a stored format up to date. The source's state store and a copy's registry each have a list of migrations, in
//! which migration n makes version n from version n - 1. Version 0 means that nothing is stored yet.

/// The migrations that follow the `stored` version, each with the version that it makes.
pub(crate) fn due<M>(migrations: impl IntoIterator<Item = M>, stored: i64) -> impl Iterator<Item = (i64, M)> {
    (1..).zip(migrations).filter(move |(version, _)| *version > stored)
}
