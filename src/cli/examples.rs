//! The examples at the end of each command's help and man page.

use clap::Command;

/// Command lines, without the program's name. Each is shown under the command that it runs.
pub(super) const EXAMPLES: &[&str] = &[
    "check web.yaml",
    "check --config settings.yaml sdl/web.yaml sdl/gpu.yaml",
    "manifest --hash web.yaml",
    "render web.yaml --deployment-ingress-domain ingress.example.com",
    "crds | kubectl apply --server-side -f -",
    "policy-schema > policy.schema.json",
    "settings --server kube:akash-services",
    "settings --local --config settings.yaml",
    "serve --config settings.yaml",
    "plan web.yaml --lease 101",
    "deploy web.yaml --lease 101 --wait",
    "status",
    "status --state down,partial -o wide",
    "status shop.example.com",
    "top",
    "top --by owner --sort income",
    "top --node node1 --watch",
    "watch 101",
    "logs 101 --service web --tail 50 --follow",
    "events 101 --follow",
    "exec 101 -it -- sh",
    "exec 101 --service db --reason 'ticket 4711' -- ps",
    "history 101",
    "rollback 101 --to 2 --wait",
    "restart 101 --service web",
    "suspend 101 --reason 'abuse report 4711'",
    "resume 101 --wait",
    "close 101 --reason 'the node is retired'",
    "block owner akash1qyqszqgpqyqszqgpqyqszqgpqyqszqgplgve5x --reason 'sends spam' --suspend",
    "block image '*/xmrig*' --reason 'mining is not allowed' --suspend --yes",
    "block host '*.example.com' --reason phishing --dry-run",
    "block list",
    "unblock image '*/xmrig*' --resume",
    "capacity --node node1",
    "fit gpu.yaml",
    "drain node1 --plan",
    "drain node1 --at 12h",
    "undrain node1",
    "tune advise --cpu-risk 1%",
    "tune history --since 24h > usage.csv",
    "tune plan --cpu 2",
    "tune apply --cpu 2 --wait",
    "tune status --wait",
    "tune pause",
    "tune resume",
    "tune abort --wait",
    "tune reset",
    "tune auto",
    "tune auto on --max-cpu 3 --dry-run",
    "tune auto resume",
    "tune auto off",
    "rollout status 101 --watch",
    "rollout promote 101",
    "rollout pause 101",
    "rollout resume 101",
    "rollout abort 101 --reason 'error rate is up'",
    "rollout retry 101",
    "provider init --cluster-public-hostname provider.example.com --chain-rest https://api.example.com",
    "provider show --config settings.yaml",
    "provider publish --config settings.yaml --dry-run",
    "market status",
    "market report --day yesterday",
    "market report --by day-and-owner --from 2027-01-01 -o csv > income.csv",
    "market explain 101",
    "market pause",
    "market resume",
    "market withdraw",
    "market burn 25000000uact --config settings.yaml --dry-run",
    "market send 10000000uakt akash1qyqszqgpqyqszqgpqyqszqgpqyqszqgplgve5x --config settings.yaml",
    "fleet status --fleet fleet.yaml",
    "fleet capacity --fleet fleet.yaml",
    "fleet deploy shop.yaml --app shop --over 2h --fleet fleet.yaml",
    "fleet tune --cpu 2 --dry-run --fleet fleet.yaml",
    "fleet pause shop --fleet fleet.yaml",
    "fleet resume shop --fleet fleet.yaml",
    "fleet abort shop --wait --fleet fleet.yaml",
    "fleet kill shop --fleet fleet.yaml",
    "doctor",
    "doctor --public --sdl web.yaml",
    "cert --provider akash1qyqszqgpqyqszqgpqyqszqgpqyqszqgplgve5x --host provider.example.com",
    "cert publish --config settings.yaml",
    "cert revoke 1893456000000000000 --config settings.yaml",
    "adopt --dry-run",
    "backup leases.json",
    "restore leases.json --dry-run",
    "man --directory /usr/local/share/man/man1",
    "completions bash > /etc/bash_completion.d/leasehold",
];

/// Gives each of the commands under `program` its examples.
pub(super) fn add_to(program: Command) -> Command {
    program.mut_subcommands(|command| add_below(command, ""))
}

/// Adds the examples of `command`, which comes after the words in `parents`, and those of its subcommands.
fn add_below(command: Command, parents: &str) -> Command {
    let path = format!("{parents}{} ", command.get_name());
    let is_own = |example: &&&str| {
        let words = format!("{example} ");
        let Some(rest) = words.strip_prefix(&path) else { return false };
        rest.split(' ').next().is_none_or(|next| command.find_subcommand(next).is_none())
    };
    let lines: Vec<String> = EXAMPLES.iter().filter(is_own).map(|example| format!("  leasehold {example}")).collect();
    let command = command.mut_subcommands(|subcommand| add_below(subcommand, &path));
    if lines.is_empty() { command } else { command.after_help(format!("Examples:\n{}", lines.join("\n"))) }
}
