//! SDL to version hash, beside the TypeScript client, on the corpus's files. Run by `scripts/bench sdl`.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::indexing_slicing, reason = "a benchmark fails by panicking")]

use std::{
    env,
    fmt::Write,
    fs,
    hint::black_box,
    path::{Path, PathBuf},
    process::Command,
    time::{Duration, Instant},
};

use leasehold::Document;

const ROUNDS: usize = 41;

/// Runs `work` several times, and gives the median time.
fn median(rounds: usize, mut work: impl FnMut()) -> Duration {
    let mut times: Vec<Duration> = (0..rounds)
        .map(|_| {
            let start = Instant::now();
            work();
            start.elapsed()
        })
        .collect();
    times.sort();
    times[rounds / 2]
}

fn hash(bytes: &[u8]) -> String {
    Document::parse(bytes).unwrap().manifest().version().to_string()
}

fn stdout(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn compare(what: &str, ours: Duration, theirs: Duration) {
    println!("{what}: {ours:.1?} against {theirs:.1?}, {:.1}x", theirs.div_duration_f64(ours));
}

fn main() {
    let corpus = PathBuf::from(env::var_os("LEASEHOLD_CORPUS").expect("set LEASEHOLD_CORPUS"));
    let paths: Vec<PathBuf> =
        fs::read_dir(corpus.join("sdl")).unwrap().map(|entry| entry.unwrap().path().join("deploy.yaml")).collect();
    let files: Vec<Vec<u8>> = paths.iter().map(|path| fs::read(path).unwrap()).collect();
    let count = u32::try_from(files.len()).unwrap();
    let peer = || {
        let mut node = Command::new("node");
        node.arg("tests/sdk/dist/hash.js");
        node
    };

    let ours = median(ROUNDS, || files.iter().for_each(|bytes| drop(black_box(hash(bytes)))));
    let theirs = stdout(peer().args(["--rounds", &ROUNDS.to_string()]).args(&paths));
    compare(
        &format!("warm, a file of {count}"),
        ours / count,
        Duration::from_secs_f64(theirs.trim().parse().unwrap()) / count,
    );

    let sample: Vec<&Path> = paths.iter().step_by(12).map(PathBuf::as_path).collect();
    let cold = |command: &dyn Fn() -> Command| {
        let mut remaining = sample.iter();
        median(sample.len(), || {
            let path = remaining.next().unwrap();
            assert_eq!(
                stdout(command().arg(path)).trim(),
                fs::read_to_string(path.with_file_name("version.txt")).unwrap().trim()
            );
        })
    };
    let binary = || {
        let mut command = Command::new(env!("CARGO_BIN_EXE_leasehold"));
        command.args(["manifest", "--hash"]);
        command
    };
    compare("cold process", cold(&binary), cold(&peer));

    let largest = files.iter().map(Vec::len).max().unwrap();
    for times in [1, 2, 5, 10] {
        let text = sdl_of_size(largest * times);
        let time = median(ROUNDS, || drop(black_box(hash(text.as_bytes()))));
        println!(
            "{times}x the largest file, {} bytes: {time:.1?}, {} ns a byte",
            text.len(),
            time.as_nanos() / text.len() as u128
        );
    }
}

/// Writes an SDL with as many services, each with its own profile, as make up `size` bytes.
fn sdl_of_size(size: usize) -> String {
    let mut services = String::new();
    let mut compute = String::new();
    let mut pricing = String::new();
    let mut deployment = String::new();
    for n in 0..256 {
        if services.len() + compute.len() + pricing.len() + deployment.len() >= size {
            break;
        }
        writeln!(services, "  s{n}:\n    image: nginx\n    expose: [{{port: 80, to: [{{global: true}}]}}]\n    env:")
            .unwrap();
        for variable in 0..25 {
            writeln!(services, "      - VARIABLE_{variable}=value of {n}").unwrap();
        }
        writeln!(
            compute,
            "    s{n}: {{resources: {{cpu: {{units: 1}}, memory: {{size: 1Gi}}, storage: {{size: 1Gi}}}}}}"
        )
        .unwrap();
        writeln!(pricing, "        s{n}: {{denom: uact, amount: 100}}").unwrap();
        writeln!(deployment, "  s{n}: {{dc: {{profile: s{n}, count: 1}}}}").unwrap();
    }
    format!(
        "version: '2.0'\nservices:\n{services}profiles:\n  compute:\n{compute}  placement:\n    dc:\n      pricing:\n{pricing}deployment:\n{deployment}"
    )
}
