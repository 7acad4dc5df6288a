//! A backup's file: one JSON object, with a line for each record and a checksum at the end.
//!
//! Neither the writer nor the reader makes a tree of more than one record. No error repeats the JSON parser's words,
//! since they could quote a tenant's secrets.

use std::{
    collections::BTreeSet,
    io::{self, Write},
};

use data_encoding::HEXLOWER;
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json, value::RawValue};
use sha2::{Digest, Sha256};

use super::{
    kind::RecordKind,
    record::{self, RecordKey},
};
use crate::{
    base::document::text,
    lease::{LeaseNamespace, dns},
    record::format::NewerFormat,
};

/// The format of the files that this release writes. The records in them have format numbers of their own.
const FILE_FORMAT: u32 = 1;
/// The size of the largest file. A restore holds its text in memory.
pub(crate) const MAX_BACKUP_BYTES: u64 = 4 << 30;

/// Why a file is not restored. The text continues a sentence about the file.
#[derive(Debug, PartialEq, thiserror::Error)]
pub(crate) enum ReadError {
    #[error("it is larger than the limit of {} GiB; name a file that `leasehold backup` wrote", MAX_BACKUP_BYTES >> 30)]
    TooLarge,
    #[error("it is not whole UTF-8 or UTF-16 text; unpack or decrypt it, or use another copy")]
    NotText,
    #[error("it is cut short; use another copy, or an earlier backup")]
    Truncated,
    #[error("it is damaged at line {line}, column {column}; use another copy, or an earlier backup")]
    Damaged { line: usize, column: usize },
    #[error("it has no format number, so `leasehold backup` did not write it; restore it with the tool that did")]
    NoBackup,
    #[error("it has format {0}, and this release reads up to {FILE_FORMAT}; restore it with the newer release")]
    NewerFile(u32),
    #[error("its {record} is from a newer release: {cause}")]
    NewerRecord { record: RecordKey, cause: NewerFormat },
    #[error("its `manifestNamespace` is not the name of a namespace; correct it, or use another copy")]
    InvalidNamespace,
    #[error("item {0} of its `records` is not a record of Leasehold's with a valid name; use another copy")]
    NoRecord(usize),
    #[error("it has the {0} twice; use another copy, or an earlier backup")]
    Repeated(RecordKey),
    #[error("its records do not match its checksum; use another copy, or set `sha256` to null if you edited them")]
    Changed,
}

impl ReadError {
    /// The error for a fault that the JSON parser has found in `text`.
    fn in_json(error: &serde_json::Error, text: &str) -> Self {
        let line = error.line();
        let column = error.column();
        // The parser takes a number that is cut short for a wrong one.
        let is_at_end = text.split('\n').skip(line.saturating_sub(1)).map(str::len).eq([column]);
        if error.is_eof() || (error.is_syntax() && is_at_end) {
            Self::Truncated
        } else {
            Self::Damaged { line, column }
        }
    }
}

/// Why a backup's text could not be written.
#[derive(Debug, thiserror::Error)]
pub(crate) enum WriteError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(
        "the records take more than the {} GiB that `restore` reads; back them up with kubectl or Velero",
        MAX_BACKUP_BYTES >> 30
    )]
    TooLarge,
}

/// The SHA-256 of records as compact JSON with sorted keys, so that it outlasts a change of layout or encoding.
#[derive(Default)]
struct Checksum(Sha256);

impl Checksum {
    /// Adds the record that `text` holds, and gives it. The writer also goes by the text, because parsing can round a
    /// number.
    fn add(&mut self, text: &str) -> Result<Value, serde_json::Error> {
        let mut record: Value = serde_json::from_str(text)?;
        record.sort_all_objects();
        self.0.update(record.to_string());
        Ok(record)
    }

    fn finish(self) -> String {
        HEXLOWER.encode(&self.0.finalize())
    }
}

/// Writes a backup one record at a time. Until [`Self::finish`], what it has written reads as cut short.
pub(crate) struct BackupWriter<W> {
    output: W,
    checksum: Checksum,
    is_empty: bool,
    written_bytes: u64,
}

impl<W: Write> BackupWriter<W> {
    /// Writes what comes before the records.
    pub fn start(output: W, manifest_namespace: &str, created_at: Timestamp) -> Result<Self, WriteError> {
        let mut writer = Self { output, checksum: Checksum::default(), is_empty: true, written_bytes: 0 };
        let namespace = json!(manifest_namespace);
        writer.write(&format!(
            r#"{{"format":{FILE_FORMAT},"createdAt":"{created_at}","manifestNamespace":{namespace},"records":["#
        ))?;
        Ok(writer)
    }

    pub fn add(&mut self, record: &Value) -> Result<(), WriteError> {
        let text = record.to_string();
        self.checksum.add(&text).map_err(io::Error::other)?;
        self.write(if self.is_empty { "\n" } else { ",\n" })?;
        self.is_empty = false;
        self.write(&text)
    }

    /// Writes the checksum, and flushes the output.
    pub fn finish(mut self) -> Result<(), WriteError> {
        let checksum = std::mem::take(&mut self.checksum).finish();
        self.write(&format!("\n],\"sha256\":\"{checksum}\"}}\n"))?;
        Ok(self.output.flush()?)
    }

    fn write(&mut self, text: &str) -> Result<(), WriteError> {
        self.written_bytes += text.len() as u64;
        if self.written_bytes > MAX_BACKUP_BYTES {
            return Err(WriteError::TooLarge);
        }
        Ok(self.output.write_all(text.as_bytes())?)
    }
}

/// The one field that every format has, so that it can be read when the rest cannot.
#[derive(Deserialize)]
struct Header {
    format: Option<u32>,
}

/// A file of format 1, whose records are still text.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct FileJson<'a> {
    created_at: Timestamp,
    manifest_namespace: String,
    #[serde(borrow)]
    records: Vec<&'a RawValue>,
    /// Null in a file that was edited on purpose. The key itself must be there.
    #[serde(deserialize_with = "Option::deserialize")]
    sha256: Option<String>,
}

/// A file that has been checked from end to end.
pub(crate) struct Backup<'a> {
    pub created_at: Timestamp,
    /// The namespace that the records were in.
    pub manifest_namespace: String,
    pub records: Vec<SavedRecord<'a>>,
}

/// One record of a [`Backup`].
pub(crate) struct SavedRecord<'a> {
    pub key: RecordKey,
    /// The namespace of the lease that it belongs to, if it is a lease's.
    pub lease: Option<LeaseNamespace>,
    json: &'a RawValue,
}

impl SavedRecord<'_> {
    /// The object that restores it in `manifest_namespace`.
    pub fn object(&self, manifest_namespace: &str) -> Value {
        // It has been parsed once already.
        record::to_restored(serde_json::from_str(self.json.get()).unwrap_or_default(), manifest_namespace)
    }
}

/// Decodes a file's bytes into the text that [`Backup::read`] takes.
pub(crate) fn decode(bytes: &[u8]) -> Result<String, ReadError> {
    if bytes.len() as u64 > MAX_BACKUP_BYTES {
        return Err(ReadError::TooLarge);
    }
    text::decode_any_size(bytes).ok_or(ReadError::NotText)
}

impl<'a> Backup<'a> {
    /// Reads a file, or refuses it whole.
    pub fn read(text: &'a str) -> Result<Self, ReadError> {
        let refuse = |error| ReadError::in_json(&error, text);
        match serde_json::from_str::<Header>(text).map_err(refuse)?.format {
            None | Some(0) => return Err(ReadError::NoBackup),
            Some(format) if format > FILE_FORMAT => return Err(ReadError::NewerFile(format)),
            Some(_) => {}
        }
        let FileJson { created_at, manifest_namespace, records, sha256 } =
            serde_json::from_str(text).map_err(refuse)?;
        if !dns::is_label(&manifest_namespace) {
            return Err(ReadError::InvalidNamespace);
        }

        let mut checksum = Checksum::default();
        let mut keys = BTreeSet::new();
        let mut saved = Vec::new();
        for (position, json) in (1..).zip(records) {
            let object = checksum.add(json.get()).map_err(|_| ReadError::NoRecord(position))?;
            let key = key_of(&object).ok_or(ReadError::NoRecord(position))?;
            if let Err(cause) = record::check_format(key.kind, &object) {
                return Err(ReadError::NewerRecord { record: key, cause });
            }
            if !keys.insert(key.clone()) {
                return Err(ReadError::Repeated(key));
            }
            saved.push(SavedRecord { lease: key.lease(&object), key, json });
        }
        if sha256.is_some_and(|stated| stated != checksum.finish()) {
            return Err(ReadError::Changed);
        }
        Ok(Self { created_at, manifest_namespace, records: saved })
    }
}

/// The key of `object`, unless it is no record or has a name that no object can have.
fn key_of(object: &Value) -> Option<RecordKey> {
    let key = RecordKey::new(RecordKind::of(object)?, object);
    dns::is_subdomain(&key.name).then_some(key)
}
