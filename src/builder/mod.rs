//! Turns a lease, its group and the settings into Kubernetes objects, with no I/O.
//!
//! | Where | What |
//! |---|---|
//! | [`context`] | [`Builder`]: the inputs, and the metadata that every object gets |
//! | [`kinds`] | A file for each kind of object |
//! | [`pod`] | The pod template, which workloads and Jobs share |
//! | [`review`] | The errors and warnings about what a service asks for |
//! | [`assembly`] | [`Builder::build`], which calls the three above for each service |
//! | [`imported`] | The way back, from the Go provider's `Manifest` to a group |
//!
//! The other files hold what several kinds must agree on, such as [`names`], [`labels`], [`ports`] and [`hosts`].
//!
//! `CONTRIBUTING.md` lists the steps for a new kind of object.

mod assembly;
pub(crate) mod canary_steps;
mod context;
mod gpu;
pub(crate) mod hardware;
pub(crate) mod hosts;
pub(crate) mod imported;
mod kind;
mod kinds;
pub(crate) mod labels;
pub(crate) mod metadata;
pub(crate) mod names;
pub(crate) mod object;
pub(crate) mod pod;
pub(crate) mod policy;
pub(crate) mod ports;
mod review;
pub(crate) mod role;

pub use assembly::Built;
pub use context::Builder;
pub use gpu::{GpuChoice, GpuVendor};
pub(crate) use kinds::{
    akash, attestation, budget, canary, certificates, crds, dns_entry, job, network_policy, route, secret, service,
};
pub use object::Object;
pub(crate) use pod::{placement, resources, volumes};
