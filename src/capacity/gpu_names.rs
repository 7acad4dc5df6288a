//! Akash's names for GPU products. Orders use them, and they cannot be derived from a product's own name.
//!
//! The models, sizes and interfaces are those of `devices/pcie/gpus.json` in akash-network/provider-configs. The product
//! names are what NVIDIA's driver reports for the same PCI ids.

use crate::{
    builder::{GpuChoice, GpuVendor},
    settings::value::GpuModel,
};

/// Each row has a product, and Akash's model, memory in GiB and interface for it. An NVIDIA product is the value of
/// `nvidia.com/gpu.product`, and an AMD one that of `amd.com/gpu.device-id`.
const PRODUCTS: &[(&str, &str, u64, &str)] = &[
    ("NVIDIA-A100-SXM4-40GB", "a100", 40, "sxm"),
    ("NVIDIA-A100-PG509-200", "a100", 40, "sxm"),
    ("NVIDIA-A100-SXM4-80GB", "a100", 80, "sxm"),
    ("NVIDIA-PG509-210", "a100", 80, "sxm"),
    ("NVIDIA-A100-SXM-64GB", "a100", 64, "sxm"),
    ("NVIDIA-A100-80GB-PCIe", "a100", 80, "pcie"),
    ("NVIDIA-A100-PCIE-40GB", "a100", 40, "pcie"),
    ("NVIDIA-A40", "a40", 48, "pcie"),
    ("NVIDIA-RTX-A5000", "a5000", 24, "pcie"),
    ("NVIDIA-A800-SXM4-80GB", "a800", 80, "sxm"),
    ("NVIDIA-GeForce-GT-1030", "gt1030", 2, "pcie"),
    ("NVIDIA-GeForce-GTX-1050", "gtx1050", 2, "pcie"),
    ("NVIDIA-GeForce-GTX-1050-Ti", "gtx1050ti", 4, "pcie"),
    ("NVIDIA-GeForce-GTX-1060-3GB", "gtx1060", 3, "pcie"),
    ("NVIDIA-GeForce-GTX-1060-6GB", "gtx1060", 6, "pcie"),
    ("NVIDIA-GeForce-GTX-1060-5GB", "gtx1060", 5, "pcie"),
    ("NVIDIA-GeForce-GTX-1070", "gtx1070", 8, "pcie"),
    ("NVIDIA-GeForce-GTX-1070-Ti", "gtx1070ti", 8, "pcie"),
    ("NVIDIA-GeForce-GTX-1080", "gtx1080", 8, "pcie"),
    ("NVIDIA-GeForce-GTX-1080-Ti", "gtx1080ti", 11, "pcie"),
    ("NVIDIA-GeForce-GTX-1650-SUPER", "gtx1650s", 4, "pcie"),
    ("NVIDIA-GeForce-GTX-1650-Ti", "gtx1650ti", 4, "pcie"),
    ("NVIDIA-GeForce-GTX-1650-Ti-with-Max-Q-Design", "gtx1650ti", 4, "pcie"),
    ("NVIDIA-GeForce-GTX-1660", "gtx1660", 6, "pcie"),
    ("NVIDIA-GeForce-GTX-1660-Ti", "gtx1660ti", 6, "pcie"),
    ("NVIDIA-GeForce-GTX-960", "gtx960", 2, "pcie"),
    ("NVIDIA-GeForce-GTX-970", "gtx970", 4, "pcie"),
    ("NVIDIA-GeForce-GTX-980", "gtx980", 4, "pcie"),
    ("NVIDIA-GeForce-GTX-980-Ti", "gtx980ti", 6, "pcie"),
    ("NVIDIA-H100-80GB-HBM3", "h100", 80, "sxm"),
    ("NVIDIA-H100-PCIe", "h100", 80, "pcie"),
    ("NVIDIA-H200", "h200", 141, "sxm"),
    ("NVIDIA-H200-NVL", "h200nvl", 141, "pcie"),
    ("Quadro-M4000", "m4000", 8, "pcie"),
    ("NVIDIA-GeForce-MX150", "mx150", 2, "pcie"),
    ("Tesla-P100-PCIE-16GB", "p100", 16, "pcie"),
    ("Quadro-P2000", "p2000", 5, "pcie"),
    ("Quadro-P2000-with-Max-Q-Design", "p2000", 4, "pcie"),
    ("Tesla-P4", "p4", 8, "pcie"),
    ("Tesla-P40", "p40", 24, "pcie"),
    ("Quadro-P4000", "p4000", 8, "pcie"),
    ("Quadro-P5000", "p5000", 16, "pcie"),
    ("Quadro-P6000", "p6000", 24, "pcie"),
    ("NVIDIA-RTX-PRO-6000-Blackwell-Max-Q-Workstation-Edition", "pro6000mq", 96, "pcie"),
    ("NVIDIA-RTX-PRO-6000-Blackwell-Server-Edition", "pro6000se", 96, "pcie"),
    ("NVIDIA-RTX-PRO-6000-Blackwell-Workstation-Edition", "pro6000we", 96, "pcie"),
    ("NVIDIA-RTX-2000-Ada-Generation", "rtx2000eada", 16, "pcie"),
    ("NVIDIA-RTX-2000E-Ada-Generation", "rtx2000eada", 16, "pcie"),
    ("NVIDIA-GeForce-RTX-2060", "rtx2060", 6, "pcie"),
    ("NVIDIA-GeForce-RTX-2060-SUPER", "rtx2060s", 8, "pcie"),
    ("NVIDIA-GeForce-RTX-2070", "rtx2070", 8, "pcie"),
    ("NVIDIA-GeForce-RTX-2070-SUPER", "rtx2070s", 8, "pcie"),
    ("NVIDIA-GeForce-RTX-2080", "rtx2080", 8, "pcie"),
    ("NVIDIA-GeForce-RTX-2080-SUPER", "rtx2080s", 8, "pcie"),
    ("NVIDIA-GeForce-RTX-2080-Ti", "rtx2080ti", 11, "pcie"),
    ("NVIDIA-GeForce-RTX-3060", "rtx3060", 12, "pcie"),
    ("NVIDIA-GeForce-RTX-3060-Laptop-GPU", "rtx3060m", 6, "pcie"),
    ("NVIDIA-GeForce-RTX-3060-Ti", "rtx3060ti", 8, "pcie"),
    ("NVIDIA-GeForce-RTX-3070", "rtx3070", 8, "pcie"),
    ("NVIDIA-GeForce-RTX-3080", "rtx3080", 10, "pcie"),
    ("NVIDIA-GeForce-RTX-3090", "rtx3090", 24, "pcie"),
    ("NVIDIA-GeForce-RTX-3090-Ti", "rtx3090ti", 24, "pcie"),
    ("Quadro-RTX-4000", "rtx4000", 8, "pcie"),
    ("NVIDIA-RTX-4000-Ada-Generation", "rtx4000ada", 20, "pcie"),
    ("NVIDIA-RTX-4000-SFF-Ada-Generation", "rtx4000sada", 20, "pcie"),
    ("NVIDIA-GeForce-RTX-4060", "rtx4060", 8, "pcie"),
    ("NVIDIA-GeForce-RTX-4060-Ti", "rtx4060ti", 16, "pcie"),
    ("NVIDIA-GeForce-RTX-4070", "rtx4070", 12, "pcie"),
    ("NVIDIA-GeForce-RTX-4070-SUPER", "rtx4070s", 12, "pcie"),
    ("NVIDIA-GeForce-RTX-4070-Ti", "rtx4070ti", 12, "pcie"),
    ("NVIDIA-GeForce-RTX-4080", "rtx4080", 16, "pcie"),
    ("NVIDIA-GeForce-RTX-4080-SUPER", "rtx4080s", 16, "pcie"),
    ("NVIDIA-GeForce-RTX-4090", "rtx4090", 24, "pcie"),
    ("Quadro-RTX-5000", "rtx5000", 16, "pcie"),
    ("Quadro-RTX-5000-with-Max-Q-Design", "rtx5000", 16, "pcie"),
    ("NVIDIA-GeForce-RTX-5070", "rtx5070", 12, "pcie"),
    ("NVIDIA-GeForce-RTX-5080", "rtx5080", 16, "pcie"),
    ("NVIDIA-GeForce-RTX-5090", "rtx5090", 32, "pcie"),
    ("NVIDIA-GeForce-RTX-5090-Laptop-GPU", "rtx5090m", 24, "pcie"),
    ("Quadro-RTX-6000", "rtx6000", 24, "pcie"),
    ("Quadro-RTX-8000", "rtx8000", 48, "pcie"),
    ("NVIDIA-RTX-A2000", "rtxa2000", 6, "pcie"),
    ("NVIDIA-RTX-A6000", "rtxa6000", 48, "pcie"),
    ("Tesla-T4", "t4", 16, "pcie"),
    ("Tesla-V100-SXM2-16GB", "v100", 16, "sxm"),
    ("Tesla-V100-SXM2-16GB-LS", "v100", 16, "sxm"),
    ("Tesla-V100-SXM2-32GB", "v100", 32, "sxm"),
    ("Tesla-V100-SXM2-32GB-LS", "v100", 32, "sxm"),
    ("Tesla-V100-SXM3-32GB", "v100", 32, "sxm"),
    ("Tesla-V100-SXM3-32GB-H", "v100", 32, "sxm"),
    ("Tesla-PG500-216", "v100", 32, "pcie"),
    ("738c", "mi100", 32, "pcie"),
    ("66a1", "mi60", 32, "pcie"),
];

/// Akash's names for `product`, from the operator's table or else from the built-in one. `measured_gib` is the memory that
/// the node reports, if it does.
pub(super) fn look_up(
    vendor: GpuVendor,
    product: &str,
    measured_gib: Option<u64>,
    configured: &[GpuModel],
) -> Option<GpuChoice> {
    // GPU feature discovery marks the product of a time-sliced card.
    let product = product.strip_suffix("-SHARED").unwrap_or(product);
    if let Some(row) = configured.iter().find(|row| row.product.eq_ignore_ascii_case(product)) {
        return Some(GpuChoice::new(vendor, &row.model).with_ram(&row.ram).with_interface(&row.interface));
    }
    let (_, model, listed_gib, interface) = PRODUCTS.iter().find(|(name, ..)| name.eq_ignore_ascii_case(product))?;
    // Error correction and the driver keep up to an eighth. Any other difference means a second size under one name.
    let other_size = measured_gib.filter(|measured| !(listed_gib * 7 / 8..=*listed_gib).contains(measured));
    let ram = format!("{}Gi", other_size.unwrap_or(*listed_gib));
    Some(GpuChoice::new(vendor, model).with_ram(&ram).with_interface(interface))
}
