//! Creates the files beside a database so that whoever can use the database can use them.
//!
//! SQLite gives `-wal`, `-shm` and `-journal` the database's mode, but the user and group of whoever makes them. If a
//! drain makes them, the application can no longer write. Mending the files afterwards leaves a moment in which the
//! application fails, and the failure is lasting if the drain is killed then. Making the files beforehand does not
//! help, as the last connection to close removes them. So SQLite's `open` is replaced by a function that prepares a new
//! file under another name, and then moves it into place.

use std::cell::Cell;
use std::ffi::{CStr, OsStr, c_char, c_int};
use std::fs::{File, Permissions};
use std::io::{self, ErrorKind};
use std::os::fd::IntoRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::Path;
use std::process::Command;
use std::sync::OnceLock;

use rusqlite::ffi;
use rustix::fs::{Access, AtFlags, CWD, Mode, OFlags};

use super::acl::Acl;

const SUFFIXES: [&str; 3] = ["-wal", "-shm", "-journal"];

type Open = unsafe extern "C" fn(*const c_char, c_int, c_int) -> c_int;

static SQLITES_OPEN: OnceLock<Option<Open>> = OnceLock::new();

thread_local! {
    /// The reason for the last failure. SQLite itself reports only that a file could not be opened.
    static FAILURE: Cell<Option<String>> = const { Cell::new(None) };
}

/// Makes every connection of this process create its files through [`create`]. Returns whether SQLite allows that.
pub(super) fn take_over_creation() -> bool {
    // SAFETY: The default VFS lives as long as the process. Its "open" has the type `Open`, and is passed as a pointer
    // to a function of no arguments. rowtap opens no connection before this has returned.
    let replace = || unsafe {
        let vfs = ffi::sqlite3_vfs_find(c"unix".as_ptr());
        let (get, set) = (vfs.as_ref()?.xGetSystemCall?, vfs.as_ref()?.xSetSystemCall?);
        let original = std::mem::transmute::<unsafe extern "C" fn(), Open>(get(vfs, c"open".as_ptr())?);
        let replacement = std::mem::transmute::<Open, unsafe extern "C" fn()>(open);
        (set(vfs, c"open".as_ptr(), Some(replacement)) == ffi::SQLITE_OK).then_some(original)
    };
    SQLITES_OPEN.get_or_init(replace).is_some()
}

/// Why SQLite last failed to create a file on this thread.
pub(super) fn take_failure() -> Option<String> {
    FAILURE.take()
}

unsafe extern "C" fn open(name: *const c_char, flags: c_int, mode: c_int) -> c_int {
    // SAFETY: SQLite passes a C string that outlives the call, and its own `open` takes these arguments.
    let original = |flags| SQLITES_OPEN.wait().map_or(-1, |original| unsafe { original(name, flags, mode) });
    let bytes = unsafe { CStr::from_ptr(name) }.to_bytes();

    let as_path = |bytes| Path::new(OsStr::from_bytes(bytes));
    let database = SUFFIXES.iter().find_map(|suffix| bytes.strip_suffix(suffix.as_bytes())).map(as_path);
    let existing = flags & !OFlags::CREATE.bits().cast_signed();
    let Some(database) = database.filter(|database| flags != existing && database.is_file()) else {
        return original(flags);
    };
    // Another connection may create and remove the file meanwhile.
    for _ in 0..100 {
        let opened = original(existing);
        if opened >= 0 || io::Error::last_os_error().kind() != ErrorKind::NotFound {
            return opened;
        }
        match create(as_path(bytes), database) {
            // Closing a descriptor of the file would drop this process's locks on it, so SQLite gets this very descriptor.
            Ok(file) => return file.into_raw_fd(),
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            Err(error) => {
                FAILURE.set(Some(format!("cannot create \"{}\": {error}", as_path(bytes).display())));
                break;
            }
        }
    }
    original(existing)
}

/// Creates `path`, which has the rights of `database` from its first moment. Fails if the file exists, or
/// cannot have those rights.
pub(super) fn create(path: &Path, database: &Path) -> io::Result<File> {
    let folder = path.parent().unwrap_or(Path::new("."));
    let theirs = database.metadata()?;
    let acl = Acl::of(database);
    let (user, group) = (rustix::process::geteuid(), rustix::process::getegid());
    let mode = Permissions::from_mode(theirs.mode() & 0o777);
    let unwritable = |error: io::Error| match error.kind() {
        ErrorKind::PermissionDenied => io::Error::other("rowtap needs to write to the database's folder"),
        _ => error,
    };
    if (user.as_raw(), group.as_raw()) == (theirs.uid(), theirs.gid()) && acl.is_none() {
        let file = File::options().read(true).write(true).create_new(true).open(path).map_err(unwritable)?;
        // Some file systems keep no mode.
        _ = file.set_permissions(mode);
        return Ok(file);
    }

    let refuse = |cause: &str, remedy: &str| {
        let owner = theirs.uid();
        Err(io::Error::other(format!(
            "the application could not use it, as {cause}; run rowtap as the database's owner (user {owner}), or {remedy}"
        )))
    };
    if !user.is_root() && user.as_raw() != theirs.uid() {
        if rustix::fs::accessat(CWD, database, Access::WRITE_OK, AtFlags::EACCESS).is_err() {
            return refuse("this user may only read the database", "let this user write to it");
        } else if Mode::from_bits_truncate(folder.metadata()?.mode() as _).contains(Mode::SVTX) {
            return refuse("the folder has the sticky bit", "move the database to a folder without it");
        }
    }
    let new = tempfile::Builder::new().prefix(".rowtap-").tempfile_in(folder).map_err(unwritable)?;
    // Only root can give a file away, and only a member can give it to a group.
    _ = fchown(new.as_file(), user.is_root().then_some(theirs.uid()), Some(theirs.gid()));
    _ = new.as_file().set_permissions(mode);

    let ours = new.as_file().metadata()?;
    let (same_owner, same_group) = (ours.uid() == theirs.uid(), ours.gid() == theirs.gid());
    let has_acl = acl.is_some();
    if has_acl || !same_owner || !same_group {
        let acl = acl.unwrap_or(Acl::of_mode(theirs.mode()));
        let acl = acl.naming((!same_owner).then_some(theirs.uid()), (!same_group).then_some(theirs.gid()));
        if !acl.give_to(new.as_file()) {
            let (of_group, of_others) = (theirs.mode() >> 3 & 6, theirs.mode() & 6);
            let owner_writes = same_owner || theirs.uid() == 0 || of_others == 6;
            if has_acl {
                return refuse("it cannot have the database's ACL", "grant access by group instead");
            } else if !same_group && of_group != of_others {
                return refuse(
                    "it cannot have the database's group",
                    &format!("add this user to group {}", theirs.gid()),
                );
            } else if !owner_writes && !is_member(theirs.uid(), theirs.gid()) {
                return refuse("its owner is not in its group", &format!("add that user to group {}", theirs.gid()));
            }
        }
    }
    new.persist_noclobber(path).map_err(|failed| failed.error)
}

/// Asks `id`, which knows every source of accounts that the system has.
fn is_member(user: u32, group: u32) -> bool {
    let groups = Command::new("id").args(["-G", &user.to_string()]).output().map(|output| output.stdout);
    String::from_utf8_lossy(&groups.unwrap_or_default()).split_whitespace().any(|id| id.parse() == Ok(group))
}
