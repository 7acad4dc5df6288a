//! The API's Unix socket.

use std::{
    fs::{self, DirBuilder, File, Permissions, TryLockError},
    io::{self, Read, Write},
    os::unix::fs::{DirBuilderExt, FileTypeExt, OpenOptionsExt, PermissionsExt},
    path::{Path, PathBuf},
};

use tokio::net::UnixListener;

use crate::base::request_id::new_request_id;

/// Holds a socket's path for this process, and removes the socket when dropped.
pub(crate) struct Claim {
    path: PathBuf,
    _lock: File,
    /// Our name in the election. It stays in the lock file, so that a daemon that crashed and is started
    /// again leads at once: holding the lock proves that the earlier one is dead.
    pub identity: String,
}

impl Drop for Claim {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

/// Listens on `path`, for its owner alone. A socket that a dead daemon left there is replaced.
pub(super) fn bind(path: &Path) -> io::Result<(UnixListener, Claim)> {
    if let Some(directory) = path.parent() {
        DirBuilder::new().recursive(true).mode(0o700).create(directory)?;
    }
    let is_socket = fs::symlink_metadata(path).ok().map(|found| found.file_type().is_socket());
    if is_socket == Some(false) {
        return Err(io::Error::other("a file that is not a socket is in the way; choose another path"));
    }
    let mut lock =
        File::options().read(true).append(true).create(true).mode(0o600).open(path.with_added_extension("lock"))?;
    let in_use =
        || io::Error::other("another daemon is listening there; stop it, or choose another path with --listen");
    lock.try_lock().map_err(|error| match error {
        TryLockError::WouldBlock => in_use(),
        TryLockError::Error(error) => error,
    })?;
    if is_socket == Some(true) {
        if std::os::unix::net::UnixStream::connect(path).is_ok() {
            return Err(in_use());
        }
        fs::remove_file(path)?;
    }
    let mut identity = String::new();
    if (&lock).take(64).read_to_string(&mut identity)? == 0 {
        identity = new_request_id();
        lock.write_all(identity.as_bytes())?;
    }

    // Until it listens, no one can connect, whatever the umask has made of its mode.
    let socket = tokio::net::UnixSocket::new_stream()?;
    socket.bind(path)?;
    fs::set_permissions(path, Permissions::from_mode(0o600))?;
    Ok((socket.listen(1024)?, Claim { path: path.into(), _lock: lock, identity }))
}
