//! Finds Akash's name for the GPU product that a node reports.

use crate::{
    builder::{GpuChoice, GpuVendor},
    manifest::gpu_catalog::PRODUCTS,
    settings::value::GpuModel,
};

/// Akash's names for `product`, from the operator's table or else from the built-in one. `measured_gib` is the memory that
/// the node reports, if it does.
pub(super) fn look_up(
    vendor: GpuVendor,
    product: &str,
    measured_gib: Option<u64>,
    configured: &[GpuModel],
) -> Option<GpuChoice> {
    // GPU feature discovery marks the product of a time-sliced GPU.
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
