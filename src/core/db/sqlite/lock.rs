//! Locks on a database's file, taken through a connection that has not read it yet.
//!
//! A descriptor of our own would not do: closing it would drop the locks of all this process's connections.

use rusqlite::{Connection, ffi};
use std::ffi::c_int;

/// Released when it is dropped.
pub struct Lock<'c> {
    file: *mut ffi::sqlite3_file,
    methods: &'c ffi::sqlite3_io_methods,
}

impl<'c> Lock<'c> {
    /// What every connection to a database in WAL mode holds for as long as it is open.
    pub fn shared(connection: &'c Connection) -> Option<Self> {
        let mut file: *mut ffi::sqlite3_file = std::ptr::null_mut();
        // SAFETY: the file and its methods last as long as the connection.
        let methods = unsafe {
            let place = (&raw mut file).cast();
            ffi::sqlite3_file_control(connection.handle(), c"main".as_ptr(), ffi::SQLITE_FCNTL_FILE_POINTER, place);
            file.as_ref()?.pMethods.as_ref()?
        };
        Self { file, methods }.raise(ffi::SQLITE_LOCK_SHARED)
    }

    pub fn exclusive(connection: &'c Connection) -> Option<Self> {
        Self::shared(connection)?.raise(ffi::SQLITE_LOCK_EXCLUSIVE)
    }

    fn raise(self, level: c_int) -> Option<Self> {
        // SAFETY: the file is open, and only this thread uses its connection.
        (unsafe { self.methods.xLock?(self.file, level) } == ffi::SQLITE_OK).then_some(self)
    }

    /// The header's byte 19 is 2 in WAL mode.
    pub fn is_in_wal_mode(&self) -> bool {
        let mut version = 0_u8;
        // SAFETY: as above, and it writes one byte.
        self.methods.xRead.map(|read| unsafe { read(self.file, (&raw mut version).cast(), 1, 19) });
        version == 2
    }

    pub fn keep_until_closed(self) {
        std::mem::forget(self);
    }
}

impl Drop for Lock<'_> {
    fn drop(&mut self) {
        // SAFETY: as above.
        self.methods.xUnlock.map(|unlock| unsafe { unlock(self.file, ffi::SQLITE_LOCK_NONE) });
    }
}
