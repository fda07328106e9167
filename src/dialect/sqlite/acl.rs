//! POSIX access control lists, in the form in which Linux takes them as an extended attribute.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::Path;

use rustix::fs::XattrFlags;

const ATTRIBUTE: &str = "system.posix_acl_access";
const VERSION: [u8; 4] = 2_u32.to_le_bytes();
const LARGEST_ATTRIBUTE: usize = 1 << 16;

/// A tag and an id. The kernel wants entries in this order.
type Subject = (u16, u32);

const NO_ID: u32 = u32::MAX;
const OWNER: Subject = (0x01, NO_ID);
const NAMED_USER: u16 = 0x02;
const OWNING_GROUP: Subject = (0x04, NO_ID);
const NAMED_GROUP: u16 = 0x08;
const MASK: Subject = (0x10, NO_ID);
const OTHERS: Subject = (0x20, NO_ID);

/// The read, write and execute bits of each subject.
pub(super) struct Acl(BTreeMap<Subject, u16>);

impl Acl {
    /// `None` if the file has only a mode.
    pub fn of(path: &Path) -> Option<Self> {
        let mut bytes = vec![0; LARGEST_ATTRIBUTE];
        let length = rustix::fs::getxattr(path, ATTRIBUTE, &mut bytes[..]).ok()?;
        let entry = |&[t0, t1, r0, r1, id @ ..]: &[u8; 8]| {
            ((u16::from_le_bytes([t0, t1]), u32::from_le_bytes(id)), u16::from_le_bytes([r0, r1]))
        };
        Some(Self(bytes[..length].strip_prefix(&VERSION)?.as_chunks().0.iter().map(entry).collect()))
    }

    pub fn of_mode(mode: u32) -> Self {
        let [owner, group, others] = [6, 3, 0].map(|shift| (mode >> shift & 7) as u16);
        Self([(OWNER, owner), (OWNING_GROUP, group), (MASK, group), (OTHERS, others)].into())
    }

    /// The same rights for a file with another owner or group. The original `owner` and `group` get named entries.
    pub fn naming(mut self, owner: Option<u32>, group: Option<u32>) -> Self {
        let [of_owner, of_group, of_others] =
            [OWNER, OWNING_GROUP, OTHERS].map(|subject| self.0.get(&subject).copied().unwrap_or(0));
        self.0.extend(owner.map(|owner| ((NAMED_USER, owner), of_owner)));
        if let Some(group) = group {
            *self.0.entry((NAMED_GROUP, group)).or_default() |= of_group;
            self.0.insert(OWNING_GROUP, of_others);
        }
        self
    }

    /// Returns whether the file system accepted the list.
    pub fn give_to(&self, file: &File) -> bool {
        let mut bytes = VERSION.to_vec();
        for ((tag, id), rights) in &self.0 {
            bytes.extend([&tag.to_le_bytes()[..], &rights.to_le_bytes(), &id.to_le_bytes()].concat());
        }
        cfg!(target_os = "linux") && rustix::fs::fsetxattr(file, ATTRIBUTE, &bytes, XattrFlags::empty()).is_ok()
    }
}
