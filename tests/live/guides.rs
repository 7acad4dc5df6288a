//! The first-day guides and the README's example. Their commands run as they stand, in one shell, and must print what the page shows.
//!
//! A `console` block has commands, after `$ `, and their output, in which `…` stands for any text. Spaces and line breaks
//! are not compared. Any other block must follow a line that says "Save this as `NAME`", and is written to that file.

use std::{env, fmt::Write, fs, path::Path, process::Command};

use crate::support::{
    OWNER, PROVIDER,
    cluster::{self, SHARED},
    daemon::Lease,
    process::{leasehold, run},
    unique, until,
};

crate::tests! {
    a_tenant_and_a_developer_get_through_their_guides: Pods;
    an_operator_gets_through_the_guide: Pods, Alone;
}

/// Stands between the outputs of two commands.
const SEPARATOR: &str = "\u{1e}";

/// One command of a guide.
struct Step {
    command: String,
    shown_output: String,
}

fn page(name: &str) -> String {
    fs::read_to_string(format!("{name}.md")).unwrap()
}

/// Reads the steps in a page's text.
fn steps_of(text: &str) -> Vec<Step> {
    let mut parts = text.split("```");
    let mut steps = Vec::new();
    while let (Some(prose), Some(block)) = (parts.next(), parts.next()) {
        let (language, body) = block.split_once('\n').unwrap();
        if language == "console" {
            steps.extend(format!("\n{body}").split("\n$ ").skip(1).map(read_step));
        } else {
            let (_, from_name) = prose.rsplit_once("Save this as `").unwrap_or_else(|| panic!("nothing runs {body}"));
            let name = from_name.split('`').next().unwrap();
            steps.push(Step { command: format!("cat >{name} <<'END'\n{body}END"), shown_output: String::new() });
        }
    }
    assert!(!steps.is_empty(), "{text}");
    steps
}

/// Reads a command, which goes on after each line that ends in `\` or `|`, and its output.
fn read_step(text: &str) -> Step {
    let lines: Vec<&str> = text.lines().collect();
    let last = lines.iter().position(|line| !line.ends_with(['\\', '|'])).unwrap();
    Step { command: lines[..=last].join("\n"), shown_output: lines[last + 1..].join("\n") }
}

fn is_as_shown(printed: &str, shown: &str) -> bool {
    let squeeze = |text: &str| text.split_whitespace().collect::<String>();
    let pieces: Vec<String> = squeeze(shown).split('…').map(glob::Pattern::escape).collect();
    glob::Pattern::new(&pieces.join("*").replace("**", "*")).unwrap().matches(&squeeze(printed))
}

/// A newcomer's shell, in an empty directory. Its leases and records are removed when it is dropped.
struct Shell {
    directory: tempfile::TempDir,
    records: String,
    _leases: Vec<Lease>,
}

impl Shell {
    /// `dseqs` are those of the leases that its guides make.
    fn new(dseqs: &[u32]) -> Self {
        let lease = |dseq| Lease::with_id(format!("{OWNER}/{dseq}/1/1/{PROVIDER}").parse().unwrap());
        let leases: Vec<Lease> = dseqs.iter().map(lease).collect();
        let is_gone = |lease: &Lease| SHARED.get(&format!("/api/v1/namespaces/{}", lease.namespace)).is_none();
        until("an earlier run's leases are gone", || leases.iter().all(is_gone));
        Self { directory: tempfile::tempdir().unwrap(), records: format!("records-{}", unique()), _leases: leases }
    }

    /// Runs `steps`, with these more environment `variables`, and compares what each prints.
    fn go_through(&self, steps: &[Step], variables: &[(&str, &str)]) {
        let mut script = "exec 2>&1; trap 'kill $(jobs -p) 2>/dev/null' EXIT\n".to_owned();
        for step in steps {
            writeln!(script, "{}\necho {SEPARATOR}", step.command).unwrap();
        }
        let binary = leasehold().get_program().to_owned();
        let path = format!("{}:{}", Path::new(&binary).parent().unwrap().display(), env::var("PATH").unwrap());
        let mut bash = Command::new("timeout");
        bash.args(["4m", "bash", "-c", &script])
            .current_dir(&self.directory)
            .env_clear()
            .envs(variables.iter().copied());
        bash.env("PATH", path).env("KUBECONFIG", cluster::directory().join("kubeconfig"));
        bash.env("HOME", self.directory.path()).env("AKASH_K8S_MANIFEST_NS", &self.records);
        let printed = run(&mut bash, "").stdout;

        let mut outputs = printed.split(SEPARATOR);
        let mut differences = String::new();
        for Step { command, shown_output } in steps {
            let output = outputs.next().unwrap_or("(it never ran)");
            if !is_as_shown(output, shown_output) {
                writeln!(differences, "$ {command}\n--- shown\n{shown_output}\n--- printed{output}").unwrap();
            }
        }
        assert!(differences.is_empty(), "{differences}");
    }
}

impl Drop for Shell {
    fn drop(&mut self) {
        SHARED.remove_namespace(&self.records);
    }
}

fn an_operator_gets_through_the_guide() {
    // The guide shows the whole node's room.
    until("other tests' pods are gone", || {
        SHARED.list("/api/v1/pods?labelSelector=akash.network/manifest-service").is_empty()
    });
    Shell::new(&[101]).go_through(&steps_of(&page("docs/operators/first-day")), &[]);
}

fn a_tenant_and_a_developer_get_through_their_guides() {
    let practice = page("docs/practice");
    let readme = page("README");
    let texts = [
        practice.split_once("## Start a provider").unwrap().1,
        &page("docs/tenants/first-day"),
        &page("docs/developers/first-day"),
        readme.split_once("```sh").unwrap().0,
    ];
    let shell = Shell::new(&[42, 201, 301]);
    std::os::unix::fs::symlink(fs::canonicalize("sdl-examples").unwrap(), shell.directory.path().join("sdl-examples"))
        .unwrap();
    // Other tests share the node.
    shell.go_through(&Vec::from_iter(texts.into_iter().flat_map(steps_of)), &[("AKASH_CPU_COMMIT_LEVEL", "20")]);
}
