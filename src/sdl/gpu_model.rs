//! Reads one GPU model of a compute profile, and holds it against the GPUs that Akash lists.
//!
//! An order's GPU is matched with a provider's letter for letter, so `A100` or `80GB` gets no bid.

use crate::{
    base::{
        diagnostic::quote,
        document::reader::{DocumentReader, Field, Fields},
    },
    manifest::gpu_catalog::{self, ListedGpu},
};

/// The number of diagnostics from which a file's GPUs are no longer held against the catalog.
const MAX_NOTES_BEFORE_CHECK: usize = 1000;

/// Reads an item of a vendor's list into the end of its attribute's key: `MODEL[/ram/SIZE][/interface/KIND]`.
pub(super) fn read(reader: &mut DocumentReader, item: Field<'_>) -> String {
    let fields = reader.fields(item, &["model", "ram", "interface"]);
    let model = reader.text(fields.get("model"));
    if model.is_none() && fields.is_readable() {
        let fix = "add a model, such as `model: a100`";
        reader.warn(item.span(), "this GPU has no `model`, so it asks for one called `undefined`", fix);
    }
    // A space is reported below, with the model that is meant. Left in, it would also fail the chain's rule for a key.
    let mut key = model.unwrap_or("undefined").replace(' ', "_");
    for name in ["ram", "interface"] {
        let Some(field) = fields.get(name) else { continue };
        let Some(value) = reader.text(field).filter(|value| !value.is_empty()) else { continue };
        if name == "interface" && !matches!(value, "pcie" | "sxm") {
            let meant = if is_socket(&value.to_lowercase()) { "sxm" } else { "pcie" };
            let fix = format!("write `{meant}`; the interfaces are `pcie` and `sxm`");
            reader.error(field.span(), format!("unknown GPU interface {}", quote(value)), fix);
        }
        key.extend(["/", name, "/", value]);
    }
    // Aliases can repeat a model many thousand times, and only a file's first warnings are shown.
    let is_checked = reader.notes.len() < MAX_NOTES_BEFORE_CHECK;
    let meant = if is_checked { check_against_catalog(reader, item.key, fields) } else { None };
    if let Some(field) = fields.get("model")
        && model.is_some_and(|model| model.contains(' '))
    {
        reader.error(field.span(), "the chain refuses a GPU model with a space in it", fix_for_model(meant));
    }
    key
}

/// Whether a lower-case word names NVIDIA's socket, which providers call `sxm`.
fn is_socket(word: &str) -> bool {
    word.starts_with("sxm") || word == "nvlink"
}

/// Warns of a model, a size or an interface that Akash does not list for `vendor`. Returns the listed model that is meant.
fn check_against_catalog(reader: &mut DocumentReader, vendor: &str, fields: Fields<'_>) -> Option<&'static str> {
    let field = fields.get("model")?;
    let written = field.scalar().filter(|model| *model != "*")?;
    let catalog = gpu_catalog::of_vendor(vendor);
    let as_written = catalog.clone().map(|gpu| gpu.model).find(|model| *model == written);
    let model = as_written.or_else(|| listed_model(written, &catalog));
    if as_written.is_none() && !written.contains(' ') {
        let message = format!("Akash lists no GPU model {}, so it is unlikely to get a bid", quote(written));
        reader.warn(field.span(), message, fix_for_model(model));
    }
    let listed_gpus: Vec<ListedGpu> = catalog.filter(|gpu| Some(gpu.model) == model).collect();
    if let Some(ram) = fields.get("ram") {
        check_ram(reader, ram, &listed_gpus);
    }
    if let Some(field) = fields.get("interface")
        && let Some(interface @ ("pcie" | "sxm")) = field.scalar()
        && let Some(gpu) = listed_gpus.first()
        && listed_gpus.iter().all(|gpu| gpu.interface != interface)
    {
        let message = format!("Akash lists no `{}` with the interface `{interface}`", gpu.model);
        reader.warn(field.span(), message, format!("write `{}`, or remove `interface`", gpu.interface));
    }
    model
}

fn fix_for_model(meant: Option<&str>) -> String {
    match meant {
        Some(model) => format!("write `{model}`"),
        None => "write a model as providers name it, such as `rtx4090`, or list none to take any".into(),
    }
}

/// Finds the listed model that `written` stands for, as `NVIDIA A100-80GB`, `RTX 4090` and `4090` do. A name that is
/// only alike is no match, since an `a4000` is no `m4000`.
fn listed_model(written: &str, catalog: &(impl Iterator<Item = ListedGpu> + Clone)) -> Option<&'static str> {
    const MAX_NAME_BYTES: usize = 64;
    if written.len() > MAX_NAME_BYTES {
        return None;
    }
    let models = || catalog.clone().map(|gpu| gpu.model);
    let lower = written.to_lowercase();
    let is_size = |word: &str| {
        ["gb", "gi", "gib"].iter().any(|unit| word.strip_suffix(unit).is_some_and(|gib| gib.parse::<u8>().is_ok()))
    };
    let is_no_part_of_model =
        |word: &str| ["nvidia", "amd", "geforce", "tesla", "pcie"].contains(&word) || is_socket(word) || is_size(word);
    let words = lower.split([' ', '-', '_']).filter(|word| !is_no_part_of_model(word));
    let name = words.collect::<String>().replace("super", "s");
    let is_short_for = |model: &&str| ["rtx", "gtx"].iter().any(|series| model.strip_prefix(series) == Some(&name));
    models().find(|model| *model == name).or_else(|| models().find(is_short_for))
}

/// Warns of a `ram` that is not spelt as providers spell it, or that none of `listed_gpus` has. They may be none.
fn check_ram(reader: &mut DocumentReader, field: Field<'_>, listed_gpus: &[ListedGpu]) {
    let Some(written) = field.scalar().filter(|ram| !ram.is_empty()) else { return };
    let gib: Option<u64> = written.trim_end_matches(char::is_alphabetic).trim().parse().ok();
    let nearest_gpu = listed_gpus.iter().min_by_key(|gpu| gpu.ram_gib.abs_diff(gib.unwrap_or(0)));
    let listed = nearest_gpu.map(|gpu| gpu.ram_gib).or(gib).unwrap_or(24);
    if written == format!("{listed}Gi") {
        return;
    }
    let message = match nearest_gpu {
        Some(gpu) if gib != Some(listed) => {
            format!("Akash lists no `{}` with {} of memory", gpu.model, quote(written))
        }
        _ => format!("providers give a GPU's memory in whole `Gi`, so {} matches none", quote(written)),
    };
    reader.warn(field.span(), message, format!("write `{listed}Gi`, or remove `ram`"));
}
