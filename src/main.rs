//! The `leasehold` command.

fn main() -> std::process::ExitCode {
    leasehold::run_command_line()
}
