//! The SQLite VFS in front of a [`Disk`]. Temporary files go to the system's own.
//!
//! All that is unsafe here rests on SQLite's contract for a VFS: its pointers are valid for the
//! sizes that it gives, and it calls a file's methods only between `open` and `close`.

use std::{
    ffi::{CStr, c_char, c_int, c_void},
    ptr::{null, null_mut},
    slice,
    sync::{Mutex, Once, Weak},
};

use rusqlite::{Connection, OpenFlags, ffi::*};

use crate::{Call, Disk, File, State};

const NAME: &CStr = c"testdisk";

/// A database's path is its disk's place in this list.
static DISKS: Mutex<Vec<Weak<Mutex<State>>>> = Mutex::new(Vec::new());

pub(crate) fn connect(disk: &Disk) -> rusqlite::Result<Connection> {
    static REGISTER: Once = Once::new();
    REGISTER.call_once(register);
    let path = {
        let mut disks = DISKS.lock().expect("no holder panics");
        disks.push(std::sync::Arc::downgrade(&disk.0));
        (disks.len() - 1).to_string()
    };
    Connection::open_with_flags_and_vfs(path, OpenFlags::default(), NAME)
}

fn register() {
    unsafe {
        let system = *sqlite3_vfs_find(null());
        let vfs = sqlite3_vfs {
            szOsFile: system.szOsFile.max(size_of::<Handle>() as c_int),
            zName: NAME.as_ptr(),
            xOpen: Some(open),
            xDelete: Some(delete),
            xAccess: Some(access),
            xFullPathname: Some(full_path),
            ..system
        };
        assert_eq!(sqlite3_vfs_register(Box::leak(vfs.into()), 0), SQLITE_OK);
    }
}

unsafe fn find(path: *const c_char) -> Option<(Disk, File)> {
    let path = unsafe { CStr::from_ptr(path) }.to_str().ok()?;
    File::ALL.into_iter().find_map(|file| {
        let place: usize = path.strip_suffix(file.suffix())?.parse().ok()?;
        let state = DISKS.lock().ok()?.get(place)?.upgrade()?;
        Some((Disk(state), file))
    })
}

/// An open file, in memory that SQLite provides.
#[repr(C)]
struct Handle {
    base: sqlite3_file,
    disk: Disk,
    file: File,
    /// The log's index, which need not be shared with one connection, nor outlive it.
    regions: Vec<Vec<u64>>,
}

unsafe fn handle<'a>(file: *mut sqlite3_file) -> &'a mut Handle {
    unsafe { &mut *file.cast() }
}

unsafe fn call(file: *mut sqlite3_file, call: Call, error: c_int) -> c_int {
    let Handle { disk, file, .. } = unsafe { handle(file) };
    if disk.call(*file, call) {
        SQLITE_OK
    } else {
        error
    }
}

static METHODS: sqlite3_io_methods = sqlite3_io_methods {
    iVersion: 2,
    xClose: Some(close),
    xRead: Some(read),
    xWrite: Some(write),
    xTruncate: Some(truncate),
    xSync: Some(sync),
    xFileSize: Some(file_size),
    xLock: Some(succeed),
    xUnlock: Some(succeed),
    xCheckReservedLock: Some(is_reserved),
    xFileControl: Some(control),
    xSectorSize: None,
    xDeviceCharacteristics: Some(characteristics),
    xShmMap: Some(map_region),
    xShmLock: Some(lock_region),
    xShmBarrier: Some(barrier),
    xShmUnmap: Some(unmap_regions),
    xFetch: None,
    xUnfetch: None,
};

unsafe extern "C" fn open(
    _: *mut sqlite3_vfs,
    path: sqlite3_filename,
    into: *mut sqlite3_file,
    flags: c_int,
    flags_out: *mut c_int,
) -> c_int {
    unsafe {
        if path.is_null() {
            let system = sqlite3_vfs_find(null());
            let open = (*system).xOpen.expect("every VFS opens files");
            return open(system, path, into, flags, flags_out);
        }
        let Some((disk, file)) = find(path) else {
            (*into).pMethods = null();
            return SQLITE_CANTOPEN;
        };
        into.cast::<Handle>().write(Handle {
            base: sqlite3_file { pMethods: &METHODS },
            disk,
            file,
            regions: Vec::new(),
        });
        if !flags_out.is_null() {
            *flags_out = flags;
        }
    }
    SQLITE_OK
}

unsafe extern "C" fn delete(_: *mut sqlite3_vfs, path: *const c_char, _: c_int) -> c_int {
    match unsafe { find(path) } {
        Some((disk, file)) if disk.call(file, Call::Delete) => SQLITE_OK,
        _ => SQLITE_IOERR_DELETE,
    }
}

/// As with SQLite's VFS for Unix, an empty file does not exist.
unsafe extern "C" fn access(
    _: *mut sqlite3_vfs,
    path: *const c_char,
    _: c_int,
    exists: *mut c_int,
) -> c_int {
    unsafe { *exists = (find(path).is_some_and(|(disk, file)| disk.length(file) > 0)).into() };
    SQLITE_OK
}

unsafe extern "C" fn full_path(
    _: *mut sqlite3_vfs,
    path: *const c_char,
    room: c_int,
    into: *mut c_char,
) -> c_int {
    unsafe { sqlite3_snprintf(room, into, c"%s".as_ptr(), path) };
    SQLITE_OK
}

unsafe extern "C" fn close(file: *mut sqlite3_file) -> c_int {
    unsafe { file.cast::<Handle>().drop_in_place() };
    SQLITE_OK
}

unsafe extern "C" fn read(
    file: *mut sqlite3_file,
    into: *mut c_void,
    length: c_int,
    offset: i64,
) -> c_int {
    let Handle { disk, file, .. } = unsafe { handle(file) };
    let into = unsafe {
        // SQLite wants zeros past the end of a file, and a slice wants memory that was set.
        into.write_bytes(0, length as usize);
        slice::from_raw_parts_mut(into.cast(), length as usize)
    };
    match disk.read(*file, offset as usize, into) {
        true => SQLITE_OK,
        false => SQLITE_IOERR_SHORT_READ,
    }
}

unsafe extern "C" fn write(
    file: *mut sqlite3_file,
    bytes: *const c_void,
    length: c_int,
    offset: i64,
) -> c_int {
    unsafe {
        let bytes = slice::from_raw_parts(bytes.cast(), length as usize).to_vec();
        let write = Call::Write(offset as usize, bytes);
        call(file, write, SQLITE_IOERR_WRITE)
    }
}

unsafe extern "C" fn truncate(file: *mut sqlite3_file, length: i64) -> c_int {
    unsafe { call(file, Call::Truncate(length as usize), SQLITE_IOERR_TRUNCATE) }
}

unsafe extern "C" fn sync(file: *mut sqlite3_file, _: c_int) -> c_int {
    unsafe { call(file, Call::Sync, SQLITE_IOERR_FSYNC) }
}

unsafe extern "C" fn file_size(file: *mut sqlite3_file, size: *mut i64) -> c_int {
    unsafe {
        let Handle { disk, file, .. } = handle(file);
        *size = disk.length(*file) as i64;
    }
    SQLITE_OK
}

extern "C" fn succeed(_: *mut sqlite3_file, _: c_int) -> c_int {
    SQLITE_OK
}

unsafe extern "C" fn is_reserved(_: *mut sqlite3_file, by_another: *mut c_int) -> c_int {
    unsafe { *by_another = 0 };
    SQLITE_OK
}

extern "C" fn control(_: *mut sqlite3_file, _: c_int, _: *mut c_void) -> c_int {
    SQLITE_NOTFOUND
}

extern "C" fn characteristics(_: *mut sqlite3_file) -> c_int {
    SQLITE_IOCAP_POWERSAFE_OVERWRITE | SQLITE_IOCAP_SUBPAGE_READ
}

unsafe extern "C" fn map_region(
    file: *mut sqlite3_file,
    number: c_int,
    bytes: c_int,
    may_extend: c_int,
    address: *mut *mut c_void,
) -> c_int {
    let regions = unsafe { &mut handle(file).regions };
    while may_extend != 0 && regions.len() <= number as usize {
        regions.push(vec![0; bytes as usize / size_of::<u64>()]);
    }
    let region = regions.get_mut(number as usize);
    unsafe { *address = region.map_or(null_mut(), |region| region.as_mut_ptr().cast()) };
    SQLITE_OK
}

extern "C" fn lock_region(_: *mut sqlite3_file, _: c_int, _: c_int, _: c_int) -> c_int {
    SQLITE_OK
}

extern "C" fn barrier(_: *mut sqlite3_file) {}

unsafe extern "C" fn unmap_regions(file: *mut sqlite3_file, _: c_int) -> c_int {
    unsafe { handle(file) }.regions.clear();
    SQLITE_OK
}
