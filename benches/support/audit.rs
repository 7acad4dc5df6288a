//! The daemon's writes, by the API server's audit log. Unlike a scrape of its metrics, this costs the daemon nothing.

use std::{
    fs::File,
    io::{BufRead, BufReader, Seek, SeekFrom},
    path::Path,
};

use jiff::Timestamp;
use serde_json::Value;

/// A request by which the daemon changed something, or tried to.
pub struct Write {
    /// The plural name of the object's kind.
    pub resource: String,
    pub namespace: String,
    pub ended: Timestamp,
}

impl Write {
    /// Reads a line of the log. Gives `None` for a read, and for another client's request.
    fn parse(line: &str) -> Option<Self> {
        let event: Value = serde_json::from_str(line).unwrap();
        let is_daemon = event["userAgent"].as_str()?.starts_with("leasehold/");
        if !is_daemon || ["get", "list", "watch"].contains(&event["verb"].as_str()?) {
            return None;
        }
        Some(Self {
            resource: event["objectRef"]["resource"].as_str().unwrap_or_default().into(),
            namespace: event["objectRef"]["namespace"].as_str().unwrap_or_default().into(),
            ended: event["stageTimestamp"].as_str().unwrap().parse().unwrap(),
        })
    }

    /// Whether it takes or renews the leader's term.
    fn is_election(&self) -> bool {
        self.resource == "leases"
    }
}

/// A position in the audit log.
pub struct AuditCursor(BufReader<File>);

impl AuditCursor {
    pub fn at_end_of(log: &Path) -> Self {
        let mut reader = BufReader::new(File::open(log).unwrap());
        reader.seek(SeekFrom::End(0)).unwrap();
        Self(reader)
    }

    /// Moves to the end of the log, and gives the daemon's writes on the way, without those by which it keeps the lead.
    pub fn take_writes(&mut self) -> Vec<Write> {
        let mut writes = Vec::new();
        loop {
            let mut line = String::new();
            self.0.read_line(&mut line).unwrap();
            if !line.ends_with('\n') {
                self.0.seek_relative(-i64::try_from(line.len()).unwrap()).unwrap();
                return writes;
            }
            // A cursor that was made while the API server wrote a line starts with the rest of that line.
            if line.starts_with(r#"{"kind":"Event""#) {
                writes.extend(Write::parse(&line).filter(|write| !write.is_election()));
            }
        }
    }
}
