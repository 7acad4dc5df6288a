//! `leasehold render`: prints a lease's Kubernetes objects, with no daemon and no cluster.

use std::path::PathBuf;

use clap::Args;

use super::common::{
    diagnostics,
    error::CliError,
    input,
    output::{self, ObjectFormat},
    setting_args::{BuilderSettings, SettingArgs},
};
use crate::{
    base::diagnostic::Refusal,
    builder::hardware::{GroupHardware, OrderedHardware},
    builder::{Builder, Object},
    lease::LeaseId,
};

// The arguments of `render`.
#[derive(Args)]
pub(super) struct RenderArgs {
    /// An SDL or a manifest; `-` reads stdin
    file: PathBuf,
    /// The lease, as owner/dseq/gseq/oseq/provider
    #[arg(long, value_name = "ID", default_value_t = LeaseId::example())]
    lease: LeaseId,
    /// The group to render, if there are several
    #[arg(long, value_name = "NAME")]
    group: Option<String>,
    /// Also print Akash's own resources, which need `leasehold crds` and the manifests namespace
    #[arg(long)]
    records: bool,
    /// The output format
    #[arg(short, long, value_enum, default_value_t)]
    output: ObjectFormat,
    #[command(flatten)]
    settings: SettingArgs<BuilderSettings>,
}

impl RenderArgs {
    pub fn run(self) -> Result<(), CliError> {
        let settings = self.settings.resolve()?;
        let document = input::read_document(&self.file)?;
        let file = input::display_name(&self.file);
        let group =
            document.manifest().group(self.group.as_deref()).map_err(|refusal| diagnostics::refuse(&file, &refusal))?;
        let ordered = OrderedHardware::of_group(document.group_specs(), &group.name);
        let in_its_tee = group.with_shared_tee(ordered.tee_type.as_deref());
        let built = Builder::new(&self.lease, &in_its_tee, &settings)
            .with_hardware(GroupHardware::assumed(&ordered, &settings))
            .build()
            .map_err(|refusal| diagnostics::refuse(&file, &Refusal(document.place([(group, refusal.0)]))))?;
        diagnostics::show(&file, &document.place([(group, built.warnings.clone())]));

        let mut objects: Vec<&Object> = built.objects().collect();
        if self.records {
            objects.extend(built.records());
        }
        output::objects(self.output, &objects)
    }
}
