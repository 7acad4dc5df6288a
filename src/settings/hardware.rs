//! The settings for confidential compute and GPU interconnect.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    value::{FabricKind, ShowValue, TeePlatform},
    value_error::ValueError,
};
use crate::lease::dns;

/// The value of `tee-platform` that leaves the platform to the nodes' labels.
const AUTO: &str = "auto";

/// The `tee-platform` setting. With no platform, the nodes' labels decide.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) struct TeePlatformSetting(pub Option<TeePlatform>);

impl TeePlatformSetting {
    pub fn parse(text: &str) -> Result<Self, ValueError> {
        if text.eq_ignore_ascii_case(AUTO) {
            return Ok(Self(None));
        }
        let platform = TeePlatform::parse(text).map_err(|_| ValueError::Choice { allowed: &[AUTO, "snp", "tdx"] })?;
        Ok(Self(Some(platform)))
    }

    /// The platform of a new pod: the operator's, or the one that was `chosen` for its group, or SNP.
    pub fn resolve(self, chosen: Option<TeePlatform>) -> TeePlatform {
        self.0.or(chosen).unwrap_or(TeePlatform::Snp)
    }
}

impl ShowValue for TeePlatformSetting {
    fn show(&self) -> String {
        self.0.map_or(AUTO, TeePlatform::as_str).into()
    }
}

/// One RDMA network. The nodes that advertise its resource can all reach each other over it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Fabric {
    /// The extended resource that its devices are requested as.
    pub resource: String,
    pub kind: FabricKind,
    /// How the names of its adapters start, such as `mlx5`. With none, NCCL uses every adapter.
    #[serde(default)]
    pub hca_prefixes: Vec<String>,
}

impl Fabric {
    /// The fabrics that NVIDIA's shared RDMA device plugin advertises, under the names that the Go provider expects.
    pub fn defaults() -> Vec<Self> {
        let shared = |suffix: &str, kind| Self {
            resource: format!("rdma/rdma_shared_device_{suffix}"),
            kind,
            hca_prefixes: vec!["mlx5".into()],
        };
        vec![shared("ib", FabricKind::Infiniband), shared("eth", FabricKind::Roce)]
    }

    /// Parses `RESOURCE=KIND[:HCA...]`.
    pub(super) fn parse(text: &str) -> Result<Self, ValueError> {
        let (resource, details) = text.split_once('=').ok_or(ValueError::Fabric)?;
        let resource = resource.trim();
        let mut details = details.split(':').map(str::trim);
        let kind = FabricKind::parse(details.next().unwrap_or_default()).map_err(|_| ValueError::Fabric)?;
        let hca_prefixes: Vec<String> = details.map(Into::into).collect();
        let is_valid_name = resource
            .split_once('/')
            .is_some_and(|(domain, name)| dns::is_subdomain(domain) && dns::is_label_key_name(name));
        if !is_valid_name || !is_rdma_resource(resource) || !hca_prefixes.iter().all(|hca| dns::is_label_key_name(hca))
        {
            return Err(ValueError::Fabric);
        }
        Ok(Self { resource: resource.into(), kind, hca_prefixes })
    }
}

impl ShowValue for Fabric {
    fn show(&self) -> String {
        let mut details = vec![self.kind.as_str()];
        details.extend(self.hca_prefixes.iter().map(String::as_str));
        format!("{}={}", self.resource, details.join(":"))
    }
}

/// Whether the extended resource with this `name` stands for RDMA devices.
pub(crate) fn is_rdma_resource(name: &str) -> bool {
    name.contains("rdma")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fabric_reads_back_as_it_is_shown_and_an_odd_one_is_refused() {
        for text in ["rdma/rack_a=infiniband", "broadcom.com/rdma=roce:bnxt_re:mlx5"] {
            assert_eq!(Fabric::parse(text).unwrap().show(), text);
        }
        assert_eq!(Fabric::parse(" rdma/a = RoCE : mlx5").unwrap().show(), "rdma/a=roce:mlx5");
        for text in
            ["rdma/a", "rdma=roce", "rdma/a=ethernet", "rdma/a=roce:", "rdma/a=roce:$(X)", "nvidia.com/gpu=roce"]
        {
            assert_eq!(Fabric::parse(text), Err(ValueError::Fabric), "{text}");
        }
    }
}
