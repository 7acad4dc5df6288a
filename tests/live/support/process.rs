//! Runs our binary, kubectl, and commands on the outside host.

use std::{
    io::{BufRead, BufReader, Write},
    process::{Child, Command, Stdio},
    sync::mpsc::{self, RecvTimeoutError},
    thread,
};

use rustix::process::{Pid, Signal, kill_process};

use super::{MAX_WAIT, cluster};

/// How a command ended, and what it printed.
#[derive(Debug)]
pub struct Outcome {
    pub succeeded: bool,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    /// Asserts that the command succeeded, and gives its stdout.
    #[track_caller]
    pub fn ok(self) -> String {
        assert!(self.succeeded, "{}{}", self.stdout, self.stderr);
        self.stdout
    }

    /// The trimmed stdout, if the command succeeded.
    pub fn if_ok(self) -> Option<String> {
        self.succeeded.then(|| self.stdout.trim().into())
    }
}

/// Runs a command to its end. One that hangs is killed, and fails the test.
#[track_caller]
pub fn run(command: &mut Command, stdin: &str) -> Outcome {
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let pid = Pid::from_child(&child);
    let stdin = stdin.to_owned();
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || {
        // A command that fails early closes its input, and its own error says more than ours would.
        let _ = child.stdin.take().unwrap().write_all(stdin.as_bytes());
        sender.send(child.wait_with_output().unwrap())
    });
    // Longer than the timeouts that tests give their commands, whose own messages say more.
    let Ok(output) = receiver.recv_timeout(*MAX_WAIT * 3 / 2) else {
        let _ = kill_process(pid, Signal::KILL);
        panic!("gave up waiting for {command:?}");
    };
    let stdout = String::from_utf8_lossy(&output.stdout).into_owned();
    let stderr = String::from_utf8_lossy(&output.stderr).into_owned();
    Outcome { succeeded: output.status.success(), stdout, stderr }
}

/// Prepares a command for the binary under test, with an empty environment.
pub fn leasehold() -> Command {
    // A benchmark names the release build.
    let mut command =
        Command::new(std::env::var_os("LEASEHOLD_BINARY").unwrap_or(env!("CARGO_BIN_EXE_leasehold").into()));
    command.env_clear();
    command
}

/// Runs kubectl against the shared cluster.
pub fn kubectl(arguments: &[&str], stdin: &str) -> Outcome {
    run(Command::new("kubectl").arg("--kubeconfig").arg(cluster::directory().join("kubeconfig")).args(arguments), stdin)
}

/// Prepares a command for the script that manages the test cluster.
pub fn cluster_script() -> Command {
    Command::new("scripts/cluster")
}

/// Runs a shell line on the host that plays the internet.
pub fn outside(line: &str) -> Outcome {
    run(cluster_script().args(["outside", "sh", "-c", line]), "")
}

/// Serves the files in `directory` from a port of the host that plays the internet.
pub fn serve_from_outside(port: &str, directory: &str) -> Running {
    let mut server = cluster_script();
    server.args(["outside", "busybox", "httpd", "-f", "-p", port, "-h", directory]).stdout(Stdio::null());
    Running(server.spawn().unwrap())
}

/// A background process, which is killed when dropped.
pub struct Running(pub Child);

impl Running {
    /// The lines of its piped stdout, as they come. A long silence fails the test.
    pub fn lines(&mut self) -> impl Iterator<Item = String> + use<> {
        let stdout = BufReader::new(self.0.stdout.take().unwrap());
        let (sender, receiver) = mpsc::channel();
        thread::spawn(move || stdout.lines().map_while(Result::ok).try_for_each(|line| sender.send(line)));
        std::iter::from_fn(move || match receiver.recv_timeout(*MAX_WAIT) {
            Ok(line) => Some(line),
            Err(RecvTimeoutError::Disconnected) => None,
            Err(RecvTimeoutError::Timeout) => panic!("gave up waiting for a line"),
        })
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}
