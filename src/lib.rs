//! Runs Akash leases on Kubernetes.
//!
//! A tenant's file becomes a [`Document`], whose [`Manifest`] has the version hash that the chain holds.
//! A [`Builder`] turns one of its groups into Kubernetes objects. [`Capacity`] says whether the group
//! fits a cluster, and [`plan()`] what to write. None of this does any I/O. A [`Client`] leaves it all to a running daemon.
//!
//! ```
//! use leasehold::{Builder, Document, LeaseId, Settings};
//!
//! let document = Document::parse(include_bytes!("../sdl-examples/web.yaml"))?;
//! let lease: LeaseId = "akash15745vczur53teyxl4k05u250tfvp0lvdcfqx27/5950031/1/1/\
//!     akash1xmz9es9ay9ln9x2m3q8dlu0alxf0ltce7ykjfx"
//!     .parse()?;
//! let settings = Settings::from_pairs([("deployment-ingress-domain", "ingress.example.com")])?;
//!
//! let built = Builder::new(&lease, document.manifest().group(None)?, &settings).build()?;
//! let kinds: Vec<&str> = built.objects().map(|object| object.kind()).collect();
//! assert_eq!(kinds, ["Namespace", "NetworkPolicy", "Service", "Deployment", "Ingress"]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod adoption;
mod api;
mod base;
mod builder;
mod capacity;
mod chain;
mod cli;
mod client;
mod cluster;
mod controllers;
mod daemon;
mod doctor;
mod fleet;
#[cfg(any(fuzzing, test))]
pub mod fuzzing;
mod gateway;
mod intake;
mod lease;
mod manifest;
mod market;
mod metadata;
mod net;
mod observed;
mod plan;
mod record;
mod resources;
mod rollout;
mod sdl;
mod settings;
#[cfg(test)]
mod simulator;
mod status;
mod steps;
mod tuning;

pub use base::diagnostic::{Diagnostic, Refusal, Severity};
pub use builder::{Builder, Built, GpuChoice, GpuVendor, Object};
pub use capacity::library::{Capacity, NoRoom};
#[doc(hidden)]
pub use cli::main as run_command_line;
pub use client::{
    dial::Credentials,
    library::{Client, ClientError},
};
pub use lease::{Address, IdError, LeaseId};
pub use manifest::{Group, GroupSpecs, Manifest, Version};
pub use plan::stateless::{Step, plan};
pub use sdl::Document;
/// Objects and replies are its `Value`s.
pub use serde_json;
pub use settings::{Settings, SettingsError};
