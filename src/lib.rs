//! Runs Akash leases on Kubernetes.
//!
//! A tenant's file becomes a [`Document`], whose [`Manifest`] has the version hash that the chain holds.
//! A [`Builder`] turns one of its groups into Kubernetes objects. [`Capacity`] says whether the group
//! fits a cluster, and [`plan()`] what to write. None of this does any I/O. A `Client` leaves it all to a running daemon.
//!
//! The `daemon` feature, which is on by default, adds `Client` and the `leasehold` binary. Turn it off to compile only the
//! part with no I/O.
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

// The pure library is a small part of what the daemon's decisions use.
#![cfg_attr(not(feature = "daemon"), allow(dead_code, unused_imports))]

// The modules, by layer. Each imports only from its own layer and those before it.

// Values
mod base;
mod lease;
mod manifest;
mod sdl;
mod settings;

// Objects
mod builder;
mod resources;

// State
mod observed;
mod record;

// Decisions
#[cfg(feature = "daemon")]
mod adoption;
#[cfg(feature = "daemon")]
mod backup;
#[cfg(feature = "daemon")]
mod blocks;
mod capacity;
mod domains;
#[cfg(feature = "daemon")]
mod drain;
#[cfg(feature = "daemon")]
mod earnings;
#[cfg(feature = "daemon")]
mod fleet;
#[cfg(feature = "daemon")]
mod identity;
#[cfg(feature = "daemon")]
mod intake;
#[cfg(feature = "daemon")]
mod market;
mod plan;
#[cfg(feature = "daemon")]
mod provider;
mod rollout;
#[cfg(feature = "daemon")]
mod status;
mod steps;
#[cfg(feature = "daemon")]
mod tuning;
#[cfg(feature = "daemon")]
mod usage;

// Clients
#[cfg(feature = "daemon")]
mod chain;
#[cfg(feature = "daemon")]
mod client;
#[cfg(feature = "daemon")]
mod cluster;
#[cfg(feature = "daemon")]
mod net;

// The process
#[cfg(feature = "daemon")]
mod controllers;
#[cfg(feature = "daemon")]
mod daemon;

// Edges
#[cfg(feature = "daemon")]
mod api;
#[cfg(feature = "daemon")]
mod cli;
#[cfg(feature = "daemon")]
mod doctor;
#[cfg(feature = "daemon")]
mod gateway;
#[cfg(feature = "daemon")]
mod metadata;
#[cfg(feature = "daemon")]
mod sidecar;

// For tests only
#[cfg(any(fuzzing, test))]
pub mod fuzzing;
#[cfg(test)]
mod simulator;

pub use base::diagnostic::{Diagnostic, Refusal, Severity};
pub use builder::{Builder, Built, GpuChoice, GpuVendor, Object};
pub use capacity::library::{Capacity, NoRoom};
#[cfg(feature = "daemon")]
#[doc(hidden)]
pub use cli::main as run_command_line;
#[cfg(feature = "daemon")]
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
