//! Imports go one way, and the core does no I/O.

use std::{fs, path::Path};

/// A module may use its own row and the rows above it.
const ROWS: [&[&str]; 9] = [
    &["diagnostic", "document", "format", "json", "lease", "manifest", "settings"],
    &["sdl"],
    &["builder"],
    &["bidding", "capacity"],
    &["plan", "release", "rollout", "tune"],
    &["cluster"],
    &["daemon"],
    &["adopt", "api", "chain", "doctor", "fleet", "gateway", "market", "metadata"],
    &["cli", "fuzzing", "simulator"],
];
const PURE_ROWS: usize = 5;
const IMPURE: [&str; 7] = ["tokio", "kube::Api", "kube::Client", "fs::", "process::", "::now()", "tracing::"];

/// The module's code, without comments.
fn source(path: &Path) -> String {
    match fs::read_dir(path) {
        Ok(entries) => entries.map(|entry| source(&entry.unwrap().path())).collect(),
        // A benchmark is built only for tests, and needs a clock.
        Err(_) if path.ends_with("benchmark.rs") => String::new(),
        Err(_) if path.extension().is_some_and(|extension| extension != "rs") => String::new(),
        Err(_) => {
            let text = fs::read_to_string(path.with_extension("rs")).unwrap();
            text.lines().filter(|line| !line.trim_start().starts_with("//")).collect::<Vec<_>>().join("\n")
        }
    }
}

/// The first segment of every path under `crate::`, also within braces.
fn used_modules(code: &str) -> Vec<String> {
    let mut used = Vec::new();
    for path in code.split("crate::").skip(1) {
        let (mut depth, mut word, mut at_start) = (0, String::new(), true);
        for character in path.chars() {
            if at_start && (character.is_alphanumeric() || character == '_') {
                word.push(character);
                continue;
            }
            if !word.is_empty() {
                used.push(std::mem::take(&mut word));
                at_start = false;
            }
            depth += i32::from(character == '{') - i32::from(character == '}');
            at_start |= character == ',' && depth == 1;
            if depth == 0 {
                break;
            }
        }
    }
    used
}

#[test]
fn a_module_imports_only_from_its_own_row_and_those_above() {
    let on_disk = fs::read_dir("src").unwrap().count();
    assert_eq!(on_disk, ROWS.concat().len() + ["lib", "main"].len(), "a module has no row");
    for (row, modules) in ROWS.iter().enumerate() {
        for module in *modules {
            let code = source(&Path::new("src").join(module));
            let below = ROWS[row + 1..].concat();
            assert_eq!(used_modules(&code).iter().find(|used| below.contains(&used.as_str())), None, "in {module}");
            assert_eq!(IMPURE.iter().find(|call| row < PURE_ROWS && code.contains(*call)), None, "in {module}");
        }
    }
    assert_eq!(used_modules("use crate::{a::{b, c}, d};\nlet x = crate::e::f(g, h);"), ["a", "d", "e"]);
}
