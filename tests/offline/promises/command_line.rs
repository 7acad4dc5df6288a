//! Commands, flags and their variables, as `--help` shows them.

use super::{interface::Interface, program::Program};

/// Spellings that work, and that `--help` leaves out. An older client runs `relay` in the daemon's pod.
const HIDDEN: [&str; 3] = ["relay", "list", "cert --cluster-public-hostname example.com"];

/// Adds every command, argument and flag to `interface`.
pub fn describe(program: &Program, interface: &mut Interface) {
    describe_command(program, "", interface);
    for arguments in HIDDEN {
        if program.run(&format!("{arguments} --help"), &[]).status.success() {
            interface.add(&format!("hidden {arguments}"));
        }
    }
}

fn describe_command(program: &Program, path: &str, interface: &mut Interface) {
    let help = String::from_utf8(program.run(&format!("{path} -h"), &[]).stdout).unwrap();
    let command = format!("leasehold{path}");
    let usage = help.lines().find(|line| line.starts_with("Usage:")).unwrap();
    describe_usage(&command, usage, interface);
    let mut position = 0;
    for HelpEntry { heading, syntax, text } in entries(&help) {
        match heading.as_str() {
            "Commands:" if syntax == "help" => {}
            "Examples:" => {}
            "Commands:" => describe_command(program, &format!("{path} {syntax}"), interface),
            "Arguments:" => {
                position += 1;
                let item = format!("{command} argument {position}");
                if syntax.ends_with("...") {
                    interface.offer(&item, "repeats");
                }
                describe_notes(&item, &text, interface);
            }
            _ => describe_flag(&command, &syntax, &text, interface),
        }
    }
}

/// Notes what a usage line such as `leasehold deploy [OPTIONS] --lease <ID> <FILE>` requires.
fn describe_usage(command: &str, usage: &str, interface: &mut Interface) {
    interface.add(command);
    let mut words = usage.split_whitespace();
    let mut position = 0;
    while let Some(word) = words.next() {
        if word.starts_with("--") {
            interface.demand(command, word);
            // The flag's value.
            words.next();
        } else if word.starts_with('<') {
            position += 1;
            interface.demand(command, format!("argument-{position}"));
        }
    }
}

/// Notes a flag and its forms. `syntax` is such as `-o, --output <OUTPUT>` or `--admission[=<BOOL>]`.
fn describe_flag(command: &str, syntax: &str, text: &str, interface: &mut Interface) {
    let (short, long) = syntax.split_once("--").unwrap();
    let (name, value) = long.split_at(long.find([' ', '[']).unwrap_or(long.len()));
    let item = format!("{command} --{name}");
    if !short.is_empty() {
        interface.offer(&item, short.trim_end_matches([',', ' ']));
    }
    if !value.starts_with(" <") {
        interface.offer(&item, "alone");
    }
    if !value.is_empty() {
        interface.offer(&item, "value");
    }
    describe_notes(&item, text, interface);
}

/// Notes the variable and the choices that an entry's text names in brackets.
fn describe_notes(item: &str, text: &str, interface: &mut Interface) {
    let note = |label: &str| Some(text.split_once(label)?.1.split_once(']')?.0);
    interface.add(item);
    if let Some(variable) = note("[env: ") {
        interface.offer(item, format!("${}", variable.trim_end_matches('=')));
    }
    for choice in note("[possible values: ").into_iter().flat_map(|list| list.split(", ")) {
        interface.offer(item, format!("={choice}"));
    }
}

/// One command, argument or flag of a help page.
struct HelpEntry {
    heading: String,
    syntax: String,
    /// The description, on one line.
    text: String,
}

fn entries(help: &str) -> Vec<HelpEntry> {
    let mut entries: Vec<HelpEntry> = Vec::new();
    let mut heading = "";
    for line in help.lines().skip_while(|line| !line.starts_with("Usage:")).skip(1) {
        let content = line.trim();
        let indent = line.len() - line.trim_start().len();
        let starts_entry = indent == 2 || (indent == 6 && content.starts_with("--"));
        if indent == 0 {
            heading = content;
        } else if starts_entry {
            let (syntax, text) = content.split_once("  ").unwrap_or((content, ""));
            entries.push(HelpEntry { heading: heading.into(), syntax: syntax.into(), text: text.into() });
        } else if let Some(entry) = entries.last_mut() {
            entry.text.push(' ');
            entry.text.push_str(content);
        }
    }
    entries
}
