//! Every link of the manual leads somewhere, and the README lists every page.

use std::{
    fs,
    path::{Path, PathBuf},
};

fn pages() -> Vec<PathBuf> {
    ["*.md", "docs/**/*.md", "tests/chain/*.md"]
        .iter()
        .flat_map(|pattern| glob::glob(pattern).unwrap())
        .map(Result::unwrap)
        .collect()
}

/// The lines of a page that are in no code block.
fn prose(page: &Path) -> String {
    fs::read_to_string(page).unwrap().split("```").step_by(2).collect()
}

/// The targets of a page's links into the repository, each as a file and an anchor.
fn links(page: &Path) -> Vec<(PathBuf, String)> {
    let text = prose(page);
    let targets = text.split("](").skip(1).map(|rest| rest.split(')').next().unwrap());
    let resolve = |target: &str| {
        let (file, anchor) = target.split_once('#').unwrap_or((target, ""));
        (if file.is_empty() { page.into() } else { page.with_file_name(file) }, anchor.into())
    };
    targets.filter(|target| !target.contains("://")).map(resolve).collect()
}

/// The anchors that GitHub gives a page's headings.
fn anchors(page: &Path) -> Vec<String> {
    let anchor = |heading: &str| {
        let kept = |character: char| character.is_alphanumeric() || " -_".contains(character);
        heading
            .trim_start_matches('#')
            .trim()
            .to_lowercase()
            .replace(|character| !kept(character), "")
            .replace(' ', "-")
    };
    prose(page).lines().filter(|line| line.starts_with('#')).map(anchor).collect()
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let mut broken = Vec::new();
    for page in pages() {
        for (file, anchor) in links(&page) {
            if !file.exists() || !(anchor.is_empty() || anchors(&file).contains(&anchor)) {
                broken.push(format!("{}: {}#{anchor}", page.display(), file.display()));
            }
        }
    }
    assert_eq!(broken, [""; 0]);
}

#[test]
fn the_readme_lists_every_page() {
    let listed: Vec<PathBuf> = links(Path::new("README.md")).into_iter().map(|(file, _)| file).collect();
    let unlisted = pages().into_iter().filter(|page| page.starts_with("docs") && !listed.contains(page));
    assert_eq!(Vec::from_iter(unlisted), Vec::<PathBuf>::new());
}
