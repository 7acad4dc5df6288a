//! Writes files that hold keys, which only their owner may read.

use std::{
    fs::DirBuilder,
    io::{self, Write},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use tempfile::NamedTempFile;

/// Why a file was not written.
#[derive(Debug, thiserror::Error)]
pub(crate) enum PrivateFileError {
    #[error("{} exists, and may belong to a key in use; choose another --directory", .path.display())]
    Exists { path: PathBuf },
    #[error("cannot write {}: {source}", .path.display())]
    Write { path: PathBuf, source: io::Error },
}

/// Fails if one of the `paths` exists.
pub(crate) fn check_absent<'a>(paths: impl IntoIterator<Item = &'a Path>) -> Result<(), PrivateFileError> {
    match paths.into_iter().find(|path| path.exists()) {
        Some(path) => Err(PrivateFileError::Exists { path: path.into() }),
        None => Ok(()),
    }
}

/// Creates each file with its content. If one of them exists, it writes none.
pub(crate) fn create_all(files: &[(&Path, &str)]) -> Result<(), PrivateFileError> {
    check_absent(files.iter().map(|(path, _)| *path))?;
    for (path, content) in files {
        let created = staged(path, content.as_bytes()).and_then(|file| Ok(file.persist_noclobber(path)?));
        created.map_err(|source| PrivateFileError::Write { path: path.into(), source })?;
    }
    Ok(())
}

/// Creates or replaces a file in one step, so that no reader sees half of it.
pub(crate) fn replace(path: &Path, content: &[u8]) -> Result<(), PrivateFileError> {
    let replaced = staged(path, content).and_then(|file| Ok(file.persist(path)?));
    replaced.map(drop).map_err(|source| PrivateFileError::Write { path: path.into(), source })
}

/// Writes `content` to a temporary file beside `path`, in a directory that it creates if that is missing.
fn staged(path: &Path, content: &[u8]) -> io::Result<NamedTempFile> {
    let directory = path.parent().unwrap_or(path);
    DirBuilder::new().recursive(true).mode(0o700).create(directory)?;
    let mut file = NamedTempFile::new_in(directory)?;
    file.write_all(content)?;
    file.as_file().sync_all()?;
    Ok(file)
}
