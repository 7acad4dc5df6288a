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

/// Reads an item of a vendor's list into the end of its attribute's key: `MODEL[/ram/SIZE][/interface/KIND]`.
pub(super) fn read(reader: &mut DocumentReader, item: Field<'_>) -> String {
    let fields = reader.fields(item, &["model", "ram", "interface"]);
    let model = reader.text(fields.get("model"));
    if model.is_none() && fields.is_readable() {
        let fix = "add a model, such as `model: a100`";
        reader.warn(item.span(), "this GPU has no `model`, so it asks for one called `undefined`", fix);
    }
    let mut key = model.unwrap_or("undefined").to_owned();
    for name in ["ram", "interface"] {
        let Some(field) = fields.get(name) else { continue };
        let Some(value) = reader.text(field).filter(|value| !value.is_empty()) else { continue };
        if name == "interface" && !matches!(value, "pcie" | "sxm") {
            let meant = if value.to_lowercase().starts_with("sxm") { "sxm" } else { "pcie" };
            let fix = format!("write `{meant}`; the interfaces are `pcie` and `sxm`");
            reader.error(field.span(), format!("unknown GPU interface {}", quote(value)), fix);
        }
        key.extend(["/", name, "/", value]);
    }
    check_against_catalog(reader, item.key, fields);
    key
}

/// Warns of a model, a size or an interface that Akash does not list for `vendor`.
fn check_against_catalog(reader: &mut DocumentReader, vendor: &str, fields: Fields<'_>) {
    let Some(field) = fields.get("model") else { return };
    let Some(written) = field.scalar().filter(|model| *model != "*") else { return };
    let catalog = gpu_catalog::of_vendor(vendor);
    let is_listed = catalog.clone().any(|gpu| gpu.model == written);
    let model = if is_listed { Some(written) } else { listed_model(written, &catalog) };
    if !is_listed {
        let message = format!("Akash lists no GPU model {}, so it is unlikely to get a bid", quote(written));
        let fix = match model {
            Some(model) => format!("write `{model}`"),
            None => "write a model as providers name it, such as `rtx4090`, or list none to take any".into(),
        };
        reader.warn(field.span(), message, fix);
    }
    let cards: Vec<ListedGpu> = catalog.filter(|gpu| Some(gpu.model) == model).collect();
    if let Some(ram) = fields.get("ram") {
        check_ram(reader, ram, &cards);
    }
    if let Some(field) = fields.get("interface")
        && let Some(interface @ ("pcie" | "sxm")) = field.scalar()
        && let Some(card) = cards.first()
        && cards.iter().all(|card| card.interface != interface)
    {
        let message = format!("Akash lists no `{}` with the interface `{interface}`", card.model);
        reader.warn(field.span(), message, format!("write `{}`, or remove `interface`", card.interface));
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
    let words: Vec<&str> =
        lower.split([' ', '-', '_']).filter(|word| !["nvidia", "amd", "geforce", "tesla"].contains(word)).collect();
    // The longest run of words wins, so that `RTX 3090 Ti` is not taken for a 3090.
    let mut runs = (1..=words.len()).rev().filter_map(|count| Some(words.get(..count)?.concat()));
    runs.find_map(|run| {
        let is_short_for = |model: &&str| ["rtx", "gtx"].iter().any(|series| model.strip_prefix(series) == Some(&run));
        models().find(|model| *model == run).or_else(|| models().find(is_short_for))
    })
}

/// Warns of a `ram` that is not spelt as providers spell it, or that none of `cards` has. They may be none.
fn check_ram(reader: &mut DocumentReader, field: Field<'_>, cards: &[ListedGpu]) {
    let Some(written) = field.scalar().filter(|ram| !ram.is_empty()) else { return };
    let gib: Option<u64> = written.trim_end_matches(char::is_alphabetic).trim().parse().ok();
    let nearest_card = cards.iter().min_by_key(|card| card.ram_gib.abs_diff(gib.unwrap_or(0)));
    let listed = nearest_card.map(|card| card.ram_gib).or(gib).unwrap_or(24);
    if written == format!("{listed}Gi") {
        return;
    }
    let message = match nearest_card {
        Some(card) if gib != Some(listed) => {
            format!("Akash lists no `{}` with {} of memory", card.model, quote(written))
        }
        _ => format!("providers give a GPU's memory in whole `Gi`, so {} matches none", quote(written)),
    };
    reader.warn(field.span(), message, format!("write `{listed}Gi`, or remove `ram`"));
}
