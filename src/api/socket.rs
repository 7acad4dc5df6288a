//! Binds the operator API's Unix socket, under a lock that keeps a second daemon off its path.

use std::{
    fs::{self, DirBuilder, File, Permissions, TryLockError},
    io::{self, Read, Write},
    os::unix::{
        fs::{DirBuilderExt, FileTypeExt, OpenOptionsExt, PermissionsExt},
        net::UnixStream,
    },
    path::{Path, PathBuf},
};

use tokio::net::{UnixListener, UnixSocket};

use crate::base::request_id::new_request_id;

const MAX_IDENTITY_BYTES: u64 = 64;
const LISTEN_BACKLOG: u32 = 1024;

/// Why a Unix socket cannot be bound.
#[derive(Debug, thiserror::Error)]
pub(crate) enum SocketError {
    #[error("a file that is not a socket is in the way; choose another path")]
    NotASocket,
    #[error("another daemon is listening there; stop it, or choose another path with --listen")]
    InUse,
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// Holds a socket's path for this process, and removes the socket when dropped.
pub(crate) struct SocketLock {
    path: PathBuf,
    _lock_file: File,
    /// This replica's name in the election. It stays in the lock file, so that a daemon that crashed and is started
    /// again leads at once: holding the lock proves that the earlier one is dead.
    pub identity: String,
}

impl Drop for SocketLock {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

/// Listens on `path`, for its owner alone. A socket that a dead daemon left there is replaced.
pub(super) fn bind(path: &Path) -> Result<(UnixListener, SocketLock), SocketError> {
    if let Some(directory) = path.parent() {
        DirBuilder::new().recursive(true).mode(0o700).create(directory)?;
    }
    let existing = fs::symlink_metadata(path).ok();
    if existing.as_ref().is_some_and(|file| !file.file_type().is_socket()) {
        return Err(SocketError::NotASocket);
    }
    let mut lock_file = lock(path)?;
    if existing.is_some() {
        if UnixStream::connect(path).is_ok() {
            return Err(SocketError::InUse);
        }
        fs::remove_file(path)?;
    }
    let identity = read_or_create_identity(&mut lock_file)?;

    // Until it listens, no one can connect, whatever the umask has made of its mode.
    let socket = UnixSocket::new_stream()?;
    socket.bind(path)?;
    fs::set_permissions(path, Permissions::from_mode(0o600))?;
    let listener = socket.listen(LISTEN_BACKLOG)?;
    Ok((listener, SocketLock { path: path.into(), _lock_file: lock_file, identity }))
}

/// Opens and locks the lock file that lies beside the socket.
fn lock(socket_path: &Path) -> Result<File, SocketError> {
    let path = socket_path.with_added_extension("lock");
    let file = File::options().read(true).append(true).create(true).mode(0o600).open(path)?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => Err(SocketError::InUse),
        Err(TryLockError::Error(error)) => Err(error.into()),
    }
}

fn read_or_create_identity(lock_file: &mut File) -> io::Result<String> {
    let mut identity = String::new();
    (&*lock_file).take(MAX_IDENTITY_BYTES).read_to_string(&mut identity)?;
    if identity.is_empty() {
        identity = new_request_id();
        lock_file.write_all(identity.as_bytes())?;
    }
    Ok(identity)
}
