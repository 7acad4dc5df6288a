//! Imports go one way: no module is part of a cycle, and the layers that decide do no I/O.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
};

/// The modules of `src/`, by layer. A module may import from its own layer and those before it.
const LAYERS: [&[&str]; 7] = [
    &["base", "lease", "manifest", "sdl", "settings"],
    &["builder", "resources"],
    &["observed", "record"],
    &[
        "adoption", "backup", "blocks", "capacity", "domains", "drain", "earnings", "fleet", "identity", "intake",
        "market", "plan", "provider", "rollout", "status", "steps", "tuning", "usage",
    ],
    &["chain", "client", "cluster", "net"],
    &["controllers", "daemon"],
    &["api", "cli", "doctor", "gateway", "metadata", "sidecar"],
];
/// How many of the first layers have no I/O and no clock.
const PURE_LAYERS: usize = 4;
const IMPURE: [&str; 7] = ["tokio", "kube::Api", "kube::Client", "fs::", "process::", "::now()", "tracing::"];
const MAX_FILES_IN_A_FOLDER: usize = 30;

/// A module's path below the crate's root, such as `["plan", "converge"]`.
type ModulePath = Vec<String>;

/// The code of every module that a release build has, without comments and without its unit tests.
fn modules() -> BTreeMap<ModulePath, String> {
    let mut modules = BTreeMap::new();
    let mut unread = vec![ModulePath::new()];
    while let Some(module) = unread.pop() {
        let stem = Path::new("src").join(module.join("/"));
        let candidates = [stem.join("lib.rs"), stem.join("mod.rs"), stem.with_extension("rs")];
        let text = fs::read_to_string(candidates.iter().find(|file| file.exists()).unwrap()).unwrap();
        let without_tests = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
        let lines: Vec<&str> = without_tests.lines().filter(|line| !line.trim_start().starts_with("//")).collect();
        for (index, line) in lines.iter().enumerate() {
            let Some(child) = declared_module(line) else { continue };
            let is_for_tests = index > 0 && lines[index - 1].starts_with("#[cfg(") && lines[index - 1].contains("test");
            if !is_for_tests {
                unread.push([module.as_slice(), &[child.into()]].concat());
            }
        }
        modules.insert(module, lines.join("\n"));
    }
    modules
}

/// The name in a line such as `pub(crate) mod plan;`.
fn declared_module(line: &str) -> Option<&str> {
    let (visibility, name) = line.strip_suffix(';')?.split_once("mod ")?;
    (visibility.is_empty() || visibility.starts_with("pub")).then_some(name)
}

/// Every path of several segments in `code`. A `use` with braces gives one for each leaf.
fn paths(code: &str) -> Vec<Vec<String>> {
    // The path in a visibility is no import.
    let code = code.replace("pub(in crate::", "pub(in ");
    let spaced = ["::", "{", "}", ","].iter().fold(code, |code, mark| code.replace(mark, &format!(" {mark} ")));
    let is_separator = |character: char| !character.is_alphanumeric() && !"_:{},".contains(character);
    let mut found = Vec::new();
    // The path so far, and the prefix that each open brace stands after.
    let mut path: Vec<String> = Vec::new();
    let mut prefixes: Vec<Vec<String>> = Vec::new();
    let mut previous = "";
    for token in spaced.split(is_separator).filter(|token| !token.is_empty()) {
        match (previous, token) {
            (_, "::") => {}
            ("::", "{") => prefixes.push(std::mem::take(&mut path)),
            ("::", segment) => path.push(segment.into()),
            _ => {
                found.push(std::mem::take(&mut path));
                match token {
                    "}" => prefixes.truncate(prefixes.len().saturating_sub(1)),
                    "{" | "," => {}
                    first => path = [prefixes.last().cloned().unwrap_or_default(), vec![first.into()]].concat(),
                }
            }
        }
        previous = token;
    }
    found.push(path);
    found.retain(|path| path.len() > 1);
    found
}

/// The module that `path` leads into when it is written in the module `from`. `None` if it is not one of the crate's.
fn resolve(path: &[String], from: &[String], modules: &BTreeMap<ModulePath, String>) -> Option<ModulePath> {
    let mut module = from.to_vec();
    for (index, segment) in path.iter().enumerate() {
        match segment.as_str() {
            "crate" => module.clear(),
            "super" => module.truncate(module.len().saturating_sub(1)),
            "self" => {}
            _ => {
                let child = [module.as_slice(), std::slice::from_ref(segment)].concat();
                if !modules.contains_key(&child) {
                    return (index > 0).then_some(module);
                }
                module = child;
            }
        }
    }
    Some(module)
}

/// Each module with another that it imports from. The crate's root, which only exports, is left out.
fn imports(modules: &BTreeMap<ModulePath, String>) -> BTreeSet<(ModulePath, ModulePath)> {
    let mut imports = BTreeSet::new();
    for (from, code) in modules {
        for to in paths(code).iter().filter_map(|path| resolve(path, from, modules)) {
            if to != *from && !to.is_empty() && !from.is_empty() {
                imports.insert((from.clone(), to));
            }
        }
    }
    imports
}

/// The imports that lie on or between cycles. Each counts where the two paths part, so that `a::x` importing from `b::y`
/// is an import from `a` to `b`. A folder's `mod.rs` counts as one of its files.
fn cycles(imports: &BTreeSet<(ModulePath, ModulePath)>) -> BTreeSet<(String, String)> {
    let mut edges = BTreeSet::new();
    for (from, to) in imports {
        let shared = from.iter().zip(to).take_while(|(one, other)| one == other).count();
        let name = |module: &[String]| match module.get(..=shared) {
            Some(sibling) => sibling.join("/"),
            None => format!("{}/mod", module.join("/")),
        };
        edges.insert((name(from), name(to)));
    }
    loop {
        let (importers, imported): (BTreeSet<String>, BTreeSet<String>) = edges.iter().cloned().unzip();
        let before = edges.len();
        edges.retain(|(from, to)| imported.contains(from) && importers.contains(to));
        if edges.len() == before {
            return edges;
        }
    }
}

fn layer_of(module: &[String]) -> usize {
    let layer = LAYERS.iter().position(|names| names.contains(&module[0].as_str()));
    layer.unwrap_or_else(|| panic!("the module {} has no layer", module[0]))
}

#[test]
fn a_module_imports_only_from_its_own_layer_and_those_before() {
    let imports = imports(&modules());
    assert!(imports.contains(&(vec!["plan".into(), "planner".into()], vec!["observed".into(), "lease".into()])));
    for (from, to) in &imports {
        assert!(layer_of(to) <= layer_of(from), "{} imports from {}", from.join("::"), to.join("::"));
    }
}

#[test]
fn no_modules_import_from_each_other() {
    assert_eq!(cycles(&imports(&modules())), BTreeSet::new());
}

#[test]
fn the_layers_that_decide_have_no_io_and_no_clock() {
    for (module, code) in modules().iter().filter(|(module, _)| !module.is_empty()) {
        if layer_of(module) < PURE_LAYERS {
            assert_eq!(IMPURE.iter().find(|call| code.contains(*call)), None, "in {}", module.join("::"));
        }
    }
}

#[test]
fn no_folder_has_too_many_files_to_take_in() {
    let mut folders = vec![Path::new("src").to_owned()];
    while let Some(folder) = folders.pop() {
        let entries = fs::read_dir(&folder).unwrap().map(|entry| entry.unwrap().path());
        let (subfolders, files): (Vec<_>, Vec<_>) = entries.partition(|path| path.is_dir());
        assert!(files.len() <= MAX_FILES_IN_A_FOLDER, "{} has {} files", folder.display(), files.len());
        folders.extend(subfolders);
    }
}

#[test]
fn a_cycle_is_found_however_its_imports_are_written() {
    let cycles_of = |files: &[(&str, &str)]| {
        let module = |(path, code): &(&str, &str)| (path.split('/').map(Into::into).collect(), (*code).into());
        let found = cycles(&imports(&files.iter().map(module).collect()));
        found.into_iter().map(|(from, to)| format!("{from} -> {to}")).collect::<Vec<_>>()
    };
    let between_folders = [
        ("a", ""),
        ("a/x", "use crate::{c::C, b::{y::Y, Z}};"),
        ("b", "fn f() { crate::a::g() }"),
        ("b/y", ""),
        ("c", ""),
    ];
    assert_eq!(cycles_of(&between_folders), ["a -> b", "b -> a"]);
    let between_files = [("a", ""), ("a/x", "use super::{y, z::Z};"), ("a/y", "use super::x::X;"), ("a/z", "")];
    assert_eq!(cycles_of(&between_files), ["a/x -> a/y", "a/y -> a/x"]);
    let through_the_parent = [("a", "fn f() { x::g() }"), ("a/x", "use super::A;")];
    assert_eq!(cycles_of(&through_the_parent), ["a/mod -> a/x", "a/x -> a/mod"]);
    assert!(cycles_of(&[("a", "use x::X;"), ("a/x", "pub(in crate::a) struct X;")]).is_empty());
    assert!(cycles_of(&[("a", "use std::x::X;"), ("a/x", "use super::A;")]).is_empty());
}
