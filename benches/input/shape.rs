//! SDLs that are described by their counts. Aliases let a small file multiply them.

use std::fmt::{self, Display};

use fastrand::Rng;

/// The size of the largest file that is written. It is past the limit, so that the refusal is measured too.
const MAX_WRITTEN_BYTES: usize = 2 << 20;

/// Something that an SDL can have many of.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Count {
    Services,
    /// The placements in which each service runs.
    Placements,
    Replicas,
    Ports,
    /// The items of each port's `to`.
    Peers,
    Hosts,
    LeasedIps,
    NextCases,
    EnvEntries,
    Args,
    /// The length of each env value and argument.
    TextBytes,
    /// Which of the [`FILLERS`] that text is made of.
    Filler,
    /// Mounted volumes, each of a storage class of its own.
    Volumes,
    Gpus,
    Permissions,
    Attributes,
    CanarySteps,
    /// Aliases within a policy, each of which stands for about 1,000 values.
    PolicyAliases,
    UnknownKeys,
    /// Long names that are not defined, each among many that are like it.
    Misspellings,
}
use Count::{
    Args, Attributes, CanarySteps, EnvEntries, Filler, Gpus, Hosts, LeasedIps, Misspellings, NextCases, Peers,
    Permissions, Placements, PolicyAliases, Ports, Replicas, Services, TextBytes, UnknownKeys, Volumes,
};

/// Each count, with its limit or a number that fills a file.
const RANGES: [(Count, usize); 20] = [
    (Services, 256),
    (Placements, 256),
    (Replicas, 1000),
    (Ports, 1000),
    (Peers, 1000),
    (Hosts, 1000),
    (LeasedIps, 1000),
    (NextCases, 20),
    (EnvEntries, 14_000),
    (Args, 16_000),
    (TextBytes, 128 << 10),
    (Filler, 3),
    (Volumes, 64),
    (Gpus, 100),
    (Permissions, 30_000),
    (Attributes, 30_000),
    (CanarySteps, 600),
    (PolicyAliases, 120),
    (UnknownKeys, 30_000),
    (Misspellings, 1000),
];

/// Plain text, text that JSON makes six times as long, and text that is escaped or expanded for Kubernetes.
const FILLERS: [&str; 4] = ["x", "<", "$", "$("];

/// How many an SDL has of each thing, in the order of [`RANGES`].
#[derive(Clone)]
pub struct Shape([usize; RANGES.len()]);

impl Shape {
    /// Shapes whose counts are known to multiply.
    pub fn known_products() -> Vec<Self> {
        let products: [&[(Count, usize)]; 11] = [
            &[(Services, 256), (Ports, 1), (Peers, 256)],
            &[(Services, 3), (Ports, 1000)],
            &[(Services, 4), (EnvEntries, 10_000)],
            &[(Services, 8), (Args, 15_000)],
            &[(Services, 30), (Args, 1), (TextBytes, 120_000), (Filler, 1)],
            &[(Services, 10), (Gpus, 100), (Volumes, 64)],
            &[(Placements, 100), (Gpus, 10), (Volumes, 60)],
            &[(Hosts, 1000), (LeasedIps, 990)],
            &[(Placements, 256), (CanarySteps, 300)],
            &[(Services, 256), (Misspellings, 256)],
            &[(Services, 256), (PolicyAliases, 100), (CanarySteps, 250)],
        ];
        let shape = |given: &[(Count, usize)]| {
            Self(RANGES.map(|(count, _)| given.iter().find(|(named, _)| *named == count).map_or(0, |(_, n)| *n)))
        };
        products.map(shape).into()
    }

    pub fn random(rng: &mut Rng) -> Self {
        Self([0; RANGES.len()]).mutated(rng).mutated(rng).mutated(rng)
    }

    /// Changes one or two counts: to nothing, to the limit, by a factor, or to any number up to twice the limit.
    #[expect(clippy::cast_precision_loss, clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "rough")]
    pub fn mutated(&self, rng: &mut Rng) -> Self {
        let mut counts = self.0;
        for _ in 0..rng.usize(1..=2) {
            let in_use = (0..counts.len()).filter(|index| counts[*index] > 0).collect::<Vec<_>>();
            let any = rng.usize(..counts.len());
            let index = if rng.bool() { rng.choice(in_use).unwrap_or(any) } else { any };
            let limit = RANGES[index].1;
            counts[index] = match rng.u8(..6) {
                0 => 0,
                1 => limit,
                2 | 3 => (2.0 * limit as f64).powf(rng.f64()) as usize,
                _ => (counts[index] as f64 * (0.5 + rng.f64())).ceil() as usize,
            };
        }
        Self(counts)
    }

    fn get(&self, wanted: Count) -> usize {
        self.0[RANGES.iter().position(|(count, _)| *count == wanted).unwrap()]
    }

    /// Joins an `item` for each of `count`, in brackets.
    fn list(&self, count: Count, item: impl Fn(usize) -> String) -> String {
        format!("[{}]", join(self.get(count), item))
    }

    /// Writes the SDL, unless it would be far too large.
    pub fn sdl(&self) -> Option<String> {
        let services = self.get(Services).max(1);
        let placements = self.get(Placements).max(1);
        if (self.get(EnvEntries) + self.get(Args)) * self.get(TextBytes) > MAX_WRITTEN_BYTES {
            return None;
        }
        let is_misspelled = self.get(Misspellings) > 0;
        let profile = if is_misspelled { long_name("profile", usize::MAX) } else { "p".into() };
        let entry = format!("{{profile: {profile}, count: {}}}", self.get(Replicas).max(1));
        let attributes = join(self.get(Attributes), |n| format!("a{n}: b"));
        let sections = [
            "version: '2.1'".into(),
            format!("services: {{{}}}", aliased("s", services, &self.service())),
            format!(
                "deployment: {{{}}}",
                aliased_as("d", "s", services, &format!("{{{}}}", aliased_as("e", "dc", placements, &entry)))
            ),
            format!("endpoints: {{{}}}", join(self.get(LeasedIps), |n| format!("ip{n}: {{kind: ip}}"))),
            "profiles:".into(),
            format!(
                "  compute: {{p: {}, {}}}",
                self.profile(),
                join(self.get(Misspellings), |n| long_name("profile", n))
            ),
            format!(
                "  placement: {{{}}}",
                aliased(
                    "dc",
                    placements,
                    &format!("{{attributes: {{{attributes}}}, pricing: {{p: {{denom: uact, amount: 1}}}}}}")
                )
            ),
        ];
        Some(sections.join("\n")).filter(|sdl| sdl.len() <= MAX_WRITTEN_BYTES)
    }

    fn service(&self) -> String {
        let filler = FILLERS[self.get(Filler) % FILLERS.len()];
        let text = filler.repeat(self.get(TextBytes) / filler.len());
        let mut env: Vec<String> = (0..self.get(EnvEntries)).map(|n| format!("'V{n:x}={text}'")).collect();
        let mut steps = vec!["{weight: 1}".to_owned(); self.get(CanarySteps)];
        if self.get(PolicyAliases) > 0 {
            steps.push(format!("&a [{}], &b [{}]", "{x: y},".repeat(16), "*a ,".repeat(32)));
            steps.push(self.list(PolicyAliases, |_| "*b ".into()));
        }
        if !steps.is_empty() {
            env.push(format!("'LEASEHOLD_POLICY={{canary: [{}]}}'", steps.join(",")));
        }
        let mounts = join(self.get(Volumes), |n| format!("v{n}: {{mount: /v{n}}}"));
        let permissions = self.list(Permissions, |_| "logs".into());
        format!(
            "{{image: a, env: [{}], args: {}, expose: [{}], params: {{storage: {{{mounts}}}, permissions: {{read: {permissions}}}}}, {}}}",
            env.join(","),
            self.list(Args, |_| format!("'{text}'")),
            self.exposes().join(","),
            join(self.get(UnknownKeys), |n| format!("imag{n}")),
        )
    }

    fn exposes(&self) -> Vec<String> {
        let cases = self.list(NextCases, |_| "error".into());
        let peers = match self.get(Peers) {
            0 => "[{global: true}]".into(),
            _ => self.list(Peers, |n| format!("{{service: s{n}}}")),
        };
        let mut exposes = vec![format!(
            "{{port: 80, accept: {}, http_options: &o {{next_cases: {cases}}}, to: [{{global: true}}]}}",
            self.list(Hosts, |n| format!("h{n}.test"))
        )];
        for n in 0..self.get(Ports).min(999) {
            let to = if n == 0 { format!("&t {peers}") } else { "*t".into() };
            exposes.push(format!("{{port: {}, http_options: *o, to: {to}}}", 1000 + n));
        }
        exposes.extend(
            (0..self.get(LeasedIps)).map(|n| format!("{{port: {}, to: [{{global: true, ip: ip{n}}}]}}", 9000 + n)),
        );
        exposes
    }

    fn profile(&self) -> String {
        let storage = match self.get(Volumes) {
            0 => "{size: 5Mi}".into(),
            _ => self
                .list(Volumes, |n| format!("{{name: v{n}, size: 5Mi, attributes: {{persistent: true, class: c{n}}}}}")),
        };
        let gpu = match self.get(Gpus) {
            0 => "null".into(),
            _ => format!(
                "{{units: 1, attributes: {{vendor: {{nvidia: {}}}}}}}",
                self.list(Gpus, |n| format!("{{model: m{n}, ram: 8Gi, interface: sxm}}"))
            ),
        };
        format!("{{resources: {{cpu: {{units: 0.01}}, memory: {{size: 1Mi}}, storage: {storage}, gpu: {gpu}}}}}")
    }
}

impl Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let present = RANGES.iter().zip(self.0).filter(|(_, number)| *number > 0);
        f.write_str(&present.map(|((count, _), number)| format!("{count:?} {number}")).collect::<Vec<_>>().join(", "))
    }
}

fn join(count: usize, item: impl Fn(usize) -> String) -> String {
    (0..count).map(item).collect::<Vec<_>>().join(",")
}

/// Writes `count` entries whose keys start with `prefix`. The first has `value`, and the others are aliases of it.
fn aliased(prefix: &str, count: usize, value: &str) -> String {
    aliased_as(prefix, prefix, count, value)
}

fn aliased_as(anchor: &str, prefix: &str, count: usize, value: &str) -> String {
    join(count, |n| if n == 0 { format!("{prefix}0: &{anchor} {value}") } else { format!("{prefix}{n}: *{anchor} ") })
}

/// A name of the greatest length that is compared for misspellings.
fn long_name(prefix: &str, number: usize) -> String {
    format!("{prefix}{number:057}")
}
