//! A program written against a release keeps working. See `docs/developers/compatibility.md`.
//!
//! `tests/releases` records what each release's own binary and source offered. The same code describes today's.

mod command_line;
mod interface;
mod library;
mod outputs;
mod program;
mod schemas;

use std::{env, fs, path::Path, process::Command};

use interface::Interface;
use program::Program;

const OPENAPI: &str = "proto/leasehold/metadata/v1/openapi.json";

/// Reads the whole interface of a binary, and of the metadata routes in `openapi`.
fn describe(binary: &Path, openapi: &[u8]) -> Interface {
    let program = Program::new(binary);
    let mut interface = Interface::default();
    command_line::describe(&program, &mut interface);
    outputs::describe(&program, &mut interface);
    schemas::describe_crds(&program.json("crds -o json"), &mut interface);
    schemas::describe_policy(&program.json("policy-schema"), &mut interface);
    schemas::describe_routes(&serde_json::from_slice(openapi).unwrap(), &mut interface);
    interface
}

/// Describes the last release, from the binary that `scripts/build-release` has built.
fn record(commit: &str, path: &str) {
    let Some(binary) = env::var_os("LEASEHOLD_RELEASED_BINARY") else {
        panic!("{path} is missing; run: LEASEHOLD_RELEASED_BINARY=$(scripts/build-release) scripts/check-promises");
    };
    assert!(binary.to_string_lossy().contains(commit), "{path} is missing, and the binary is of another release");
    let openapi = Command::new("git").args(["show", &format!("{commit}:{OPENAPI}")]).output().unwrap();
    assert!(openapi.status.success(), "{}", String::from_utf8_lossy(&openapi.stderr));
    fs::write(path, describe(binary.as_ref(), &openapi.stdout).to_string()).unwrap();
}

#[test]
fn todays_binary_keeps_the_interface_of_every_release() {
    let today = describe(env!("CARGO_BIN_EXE_leasehold").as_ref(), &fs::read(OPENAPI).unwrap());
    let releases = fs::read_to_string("tests/releases/list.txt").unwrap();
    assert_ne!(releases.trim(), "");
    for release in releases.trim().lines() {
        let (version, commit) = release.split_once(' ').unwrap();
        let path = format!("tests/releases/{version}.txt");
        if !Path::new(&path).exists() {
            record(commit, &path);
        }
        let breaks = today.breaks(&Interface::parse(&fs::read_to_string(&path).unwrap()));
        assert!(breaks.is_empty(), "programs written against {version} would break:\n{}", breaks.join("\n"));
    }
}
