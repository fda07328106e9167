//! Tells a database from its clones.
//!
//! A clone has everything that is stored in the original, so no stored id can tell them apart. The address cannot do it
//! alone, since one server has many host names and poolers. Nor can the server, since a restart or a failover replaces
//! it. So a database counts as the same if either its server or its address is the same as last time.

use std::path::PathBuf;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::Address;
use crate::dialect::{Connection, Fingerprint};

/// Which database a source was at one time. Every field but `place` and `file` is a hash.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Identity {
    /// Its address, for people.
    pub place: String,
    /// The machine that rowtap ran on, if the address means another database on each, as `localhost` does.
    machine: Option<String>,
    instance: String,
    lineage: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    file: Option<String>,
}

impl Identity {
    pub fn of(address: &Address, source: &mut dyn Connection) -> Result<Self> {
        let Fingerprint { instance, lineage } = source.fingerprint()?;
        // Unlike a host name, this does not change from one container to the next.
        let machine = std::fs::read_to_string("/etc/machine-id").ok().filter(|id| !id.trim().is_empty());
        let is_local = address.is_local()?;
        Ok(Self {
            place: address.place()?,
            machine: machine.filter(|_| is_local).map(|id| digest(id.trim())),
            instance: digest(&instance),
            lineage: digest(&lineage),
            file: address.file().map(|path| path.canonicalize()).transpose()?.map(|path| path.display().to_string()),
        })
    }

    /// Whether the database that was `self` is the one that is `now`.
    pub fn continues_as(&self, now: &Identity) -> bool {
        let is_gone = |file: &String| PathBuf::from(file).try_exists().is_ok_and(|exists| !exists);
        let on_this_machine = self.machine.is_some() && self.machine == now.machine;
        let was_moved = on_this_machine && now.file.is_some() && self.file.as_ref().is_some_and(is_gone);
        self.instance == now.instance || self.address() == now.address() || was_moved
    }

    /// A text that is equal for two identities if they have the same address and the same lineage.
    pub fn address(&self) -> String {
        format!("{} {} {}", self.place, self.machine.as_deref().unwrap_or_default(), self.lineage)
    }
}

pub(crate) fn digest(text: &str) -> String {
    format!("{:016x}", xxh3_64(text.as_bytes()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn identity([place, machine, instance, lineage]: [&str; 4]) -> Identity {
        let machine = Some(machine.to_owned()).filter(|machine| !machine.is_empty());
        Identity { place: place.into(), machine, instance: instance.into(), lineage: lineage.into(), file: None }
    }

    #[test]
    fn a_database_is_the_same_if_its_server_or_its_address_is() {
        for (what, then, now, same) in [
            ("a pooler", ["db", "", "run 1", "a"], ["pooler", "", "run 1", "a"], true),
            ("a restart, or a failover behind one name", ["db", "", "run 1", "a"], ["db", "", "run 2", "a"], true),
            ("a physical replica under its own name", ["db", "", "run 1", "a"], ["replica", "", "run 2", "a"], false),
            ("a dump in another cluster under that name", ["db", "", "run 1", "a"], ["db", "", "run 2", "b"], false),
            ("a clone on another machine", ["localhost", "x", "run 1", "a"], ["localhost", "y", "run 2", "a"], false),
            ("a tunnel from another machine", ["localhost", "x", "run 1", "a"], ["localhost", "y", "run 1", "a"], true),
        ] {
            assert_eq!(identity(then).continues_as(&identity(now)), same, "{what}");
        }
    }

    #[test]
    fn a_file_that_left_its_path_was_moved_and_one_that_stayed_was_cloned() {
        let original = tempfile::NamedTempFile::new().unwrap();
        let then =
            Identity { file: Some(original.path().display().to_string()), ..identity(["a", "x", "inode 1", ""]) };
        let on = |machine| Identity { file: Some("b".into()), ..identity(["b", machine, "inode 2", ""]) };
        assert!(!then.continues_as(&on("x")));
        original.close().unwrap();
        assert!(then.continues_as(&on("x")) && !then.continues_as(&on("y")));
    }
}
