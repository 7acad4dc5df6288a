//! Small SDLs, their objects as JSON, and the binary.

use std::{
    io::Write,
    process::{Command, Stdio},
};

use leasehold::{Builder, Built, Document, LeaseId, Refusal, Settings};
use serde_json::{Value, json};

/// The lease that objects are built for.
pub const LEASE: &str =
    "akash15745vczur53teyxl4k05u250tfvp0lvdcfqx27/5950031/1/1/akash1xmz9es9ay9ln9x2m3q8dlu0alxf0ltce7ykjfx";
/// The namespace of [`LEASE`].
pub const NAMESPACE: &str = "h644k9qp92e0qeakjsjkk8f3piivkuhgc6baon9tccuqo";
/// The setting that gives services their generated hosts.
pub const DOMAIN: (&str, &str) = ("deployment-ingress-domain", "ingress.test");

/// A valid SDL whose lines tests can count: the service's extra keys go in at line 5.
pub fn yaml(service_lines: &str) -> String {
    format!(
        r#"version: "2.0"
services:
  web:
    image: nginx
{service_lines}
    expose:
      - port: 80
        to:
          - global: true
profiles:
  compute:
    web:
      resources:
        cpu:
          units: 1
        memory:
          size: 1Gi
        storage:
          size: 2Gi
  placement:
    dc:
      pricing:
        web: {{denom: uact, amount: 100}}
deployment:
  web:
    dc: {{profile: web, count: 1}}
"#
    )
}

/// An expose of `port` to the internet.
pub fn global(port: u32) -> Value {
    json!({"port": port, "to": [{"global": true}]})
}

/// An SDL with these services. Each may also have `count`, and `resources` that replace the default ones.
pub fn sdl(services: &Value) -> Value {
    let mut sdl = json!({"version": "2.1"});
    for (name, given) in services.as_object().unwrap() {
        let mut service = json!({"image": "nginx", "expose": [global(80)], "count": 1, "resources": {}});
        service.as_object_mut().unwrap().extend(given.as_object().unwrap().clone());
        let count = service.as_object_mut().unwrap().remove("count").unwrap();
        let own = service.as_object_mut().unwrap().remove("resources").unwrap();
        let mut resources = json!({"cpu": {"units": 1}, "memory": {"size": "1Gi"}, "storage": {"size": "2Gi"}});
        resources.as_object_mut().unwrap().extend(own.as_object().unwrap().clone());
        for target in
            service["expose"].as_array().unwrap().iter().filter_map(|expose| expose["to"].as_array()).flatten()
        {
            if let Some(endpoint) = target["ip"].as_str() {
                sdl["endpoints"][endpoint] = json!({"kind": "ip"});
            }
        }
        sdl["services"][name] = service;
        sdl["profiles"]["compute"][name] = json!({"resources": resources});
        sdl["profiles"]["placement"]["dc"]["pricing"][name] = json!({"denom": "uact", "amount": 100});
        sdl["deployment"][name]["dc"] = json!({"profile": name, "count": count});
    }
    sdl
}

pub fn parse(text: impl std::fmt::Display) -> Result<Document, Refusal> {
    Document::parse(text.to_string().as_bytes())
}

/// The manifest of a file that must be valid.
pub fn manifest_json(text: impl std::fmt::Display) -> Value {
    serde_json::from_str(&parse(text).unwrap().manifest().to_json()).unwrap()
}

/// Builds the objects of a file's only group. `settings` are pairs of a name and a value.
pub fn try_build(lease: &str, file: &Value, settings: &[(&str, &str)]) -> Result<Rendered, Refusal> {
    let lease: LeaseId = lease.parse().unwrap();
    let document = parse(file)?;
    let settings = Settings::from_pairs(settings.iter().copied()).unwrap();
    Builder::new(&lease, document.manifest().group(None).unwrap(), &settings).build().map(Rendered)
}

/// Builds the objects of `services`, written as for [`sdl`]. They must be accepted.
pub fn build(services: &Value, settings: &[(&str, &str)]) -> Rendered {
    try_build(LEASE, &sdl(services), settings).unwrap()
}

/// The text with which `services` are refused.
pub fn refusal(services: &Value, settings: &[(&str, &str)]) -> String {
    try_build(LEASE, &sdl(services), settings).unwrap_err().to_string()
}

/// A group's objects and records, with ways to look them up.
#[derive(Debug)]
pub struct Rendered(pub Built);

impl Rendered {
    pub fn all(&self, kind: &str) -> Vec<&Value> {
        self.0
            .objects()
            .chain(self.0.records())
            .filter(|object| object.kind() == kind)
            .map(leasehold::Object::as_json)
            .collect()
    }

    pub fn names(&self, kind: &str) -> Vec<&str> {
        self.all(kind).into_iter().map(|object| object["metadata"]["name"].as_str().unwrap()).collect()
    }

    pub fn get(&self, kind: &str, name: &str) -> &Value {
        let found = self.all(kind).into_iter().find(|object| object["metadata"]["name"] == name);
        found.unwrap_or_else(|| panic!("no {kind} {name} in {:?}", self.0))
    }

    /// The pod spec in a service's workload.
    pub fn pod(&self, service: &str) -> &Value {
        let kind = if self.names("StatefulSet").contains(&service) { "StatefulSet" } else { "Deployment" };
        &self.get(kind, service)["spec"]["template"]["spec"]
    }

    pub fn container(&self, service: &str) -> &Value {
        &self.pod(service)["containers"][0]
    }

    /// The value of one of a service's environment variables, if it has that variable.
    pub fn variable(&self, service: &str, name: &str) -> Option<&str> {
        let variable = self.container(service)["env"].as_array().unwrap().iter().find(|entry| entry["name"] == name)?;
        Some(variable["value"].as_str().unwrap_or_default())
    }

    /// Each port of a Service, as `port>target/protocol`.
    pub fn ports(&self, service: &str) -> Vec<String> {
        let ports = self.get("Service", service)["spec"]["ports"].as_array().unwrap();
        ports
            .iter()
            .map(|port| format!("{}>{}/{}", port["port"], port["targetPort"], port["protocol"].as_str().unwrap()))
            .collect()
    }

    pub fn warnings(&self) -> String {
        self.0.warnings().iter().map(ToString::to_string).collect::<Vec<_>>().join("\n")
    }
}

/// How a command ended, and what it printed.
pub struct Outcome {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

/// Runs the binary with only these environment variables. `arguments` is split at whitespace.
pub fn run(arguments: &str, variables: &[(&str, &str)], stdin: &str) -> Outcome {
    let mut command = Command::new(env!("CARGO_BIN_EXE_leasehold"));
    command.args(arguments.split_whitespace()).env_clear().envs(variables.iter().copied());
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(stdin.as_bytes()).unwrap();
    let output = child.wait_with_output().unwrap();
    let stdout = String::from_utf8(output.stdout).unwrap();
    let stderr = String::from_utf8(output.stderr).unwrap();
    Outcome { code: output.status.code().unwrap(), stdout, stderr }
}

/// Runs the binary as [`run`] does, and reads what it prints as JSON.
pub fn json_of(arguments: &str, variables: &[(&str, &str)], stdin: &str) -> Value {
    serde_json::from_str(&run(arguments, variables, stdin).stdout).unwrap()
}

#[track_caller]
pub fn assert_contains(text: &str, wanted: &str) {
    assert!(text.contains(wanted), "expected {wanted:?} in:\n{text}");
}
