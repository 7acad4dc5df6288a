//! Kinds of GPU, as an SDL's attributes and Akash's node labels name them.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::labels;
use crate::manifest::decimal;

/// The model that stands for all of a vendor's.
pub(super) const ANY_MODEL: &str = "*";

/// A maker of GPUs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum GpuVendor {
    /// Requested as `nvidia.com/gpu`.
    Nvidia,
    /// Requested as `amd.com/gpu`.
    Amd,
}

impl GpuVendor {
    /// The vendor that Akash calls `name`.
    pub(crate) fn named(name: &str) -> Option<Self> {
        [Self::Nvidia, Self::Amd].into_iter().find(|known| known.as_str() == name)
    }

    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Nvidia => "nvidia",
            Self::Amd => "amd",
        }
    }
}

/// A kind of GPU, in the words of Akash's node labels.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct GpuChoice {
    pub(crate) vendor: GpuVendor,
    /// The model, or `*` for any.
    pub(crate) model: String,
    pub(crate) ram: Option<String>,
    pub(crate) interface: Option<String>,
}

impl GpuChoice {
    /// Any GPU of this model, such as `a100`.
    pub fn new(vendor: GpuVendor, model: &str) -> Self {
        Self { vendor, model: model.into(), ram: None, interface: None }
    }

    /// Narrows the choice to GPUs with this much memory, such as `80Gi`.
    #[must_use]
    pub fn with_ram(self, ram: &str) -> Self {
        Self { ram: Some(whole_gibibytes(ram).unwrap_or_else(|| ram.into())), ..self }
    }

    /// Narrows the choice to GPUs with this interface: `pcie` or `sxm`.
    #[must_use]
    pub fn with_interface(self, interface: &str) -> Self {
        let interface = interface.to_lowercase();
        Self { interface: Some(if interface.starts_with("sxm") { "sxm".into() } else { interface }), ..self }
    }

    /// Whether any model of the vendor will do.
    pub(crate) fn is_any_model(&self) -> bool {
        self.model == ANY_MODEL
    }

    /// Whether `gpu` is of this kind.
    pub(crate) fn allows(&self, gpu: &Self) -> bool {
        self.vendor == gpu.vendor
            && (self.is_any_model() || self.model == gpu.model)
            && (self.ram.is_none() || self.ram == gpu.ram)
            && (self.interface.is_none() || self.interface == gpu.interface)
    }

    /// Reads `vendor/VENDOR/model/MODEL[/ram/SIZE][/interface/KIND]`.
    pub(crate) fn from_attribute(key: &str) -> Option<Self> {
        let parts: Vec<&str> = key.split('/').collect();
        let (pairs, []) = parts.as_chunks() else { return None };
        let [["vendor", vendor], ["model", model], options @ ..] = pairs else { return None };
        let vendor = GpuVendor::named(vendor)?;
        options.iter().try_fold(Self::new(vendor, model), |choice, option| match option {
            ["ram", ram] => Some(choice.with_ram(ram)),
            ["interface", interface] => Some(choice.with_interface(interface)),
            _ => None,
        })
    }

    /// The labels of a node that has such a GPU; `None` if no label could say so.
    pub(crate) fn node_labels(&self) -> Option<Vec<String>> {
        if self.is_any_model() {
            return (self.ram.is_none() && self.interface.is_none()).then(Vec::new);
        }
        let model = format!("gpu.vendor.{}.model.{}", self.vendor.as_str(), self.model);
        let mut keys = vec![labels::capability(&model)?];
        if let Some(ram) = &self.ram {
            keys.push(labels::capability(&format!("{model}.ram.{ram}"))?);
        }
        if let Some(interface) = &self.interface {
            keys.push(labels::capability(&format!("{model}.interface.{interface}"))?);
        }
        Some(keys)
    }
}

impl fmt::Display for GpuChoice {
    /// Writes the key of a GPU attribute, such as `vendor/nvidia/model/a100/ram/80Gi`.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "vendor/{}/model/{}", self.vendor.as_str(), self.model)?;
        if let Some(ram) = &self.ram {
            write!(f, "/ram/{ram}")?;
        }
        if let Some(interface) = &self.interface {
            write!(f, "/interface/{interface}")?;
        }
        Ok(())
    }
}

/// Rewrites `size` in whole GiB. GPU makers write `80GB` for 80 GiB, so every spelling of a unit is binary here.
fn whole_gibibytes(size: &str) -> Option<String> {
    let (number, unit) = size.split_at_checked(size.find(|c: char| c.is_ascii_alphabetic())?)?;
    let (_, shift) = [('k', 10), ('m', 20), ('g', 30), ('t', 40)]
        .into_iter()
        .find(|(letter, _)| unit.to_lowercase().starts_with(*letter))?;
    Some(format!("{}Gi", decimal::scale(number, 1 << shift)?.rounded_up >> 30))
}
