//! Why a stored record cannot be read.

use super::format::NewerFormat;

/// Why a stored record is left untouched. The text continues a sentence about the record, and gives the fix.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub(crate) enum RecordError {
    #[error(transparent)]
    Newer(#[from] NewerFormat),
    /// A `Tenancy`'s `spec` or `status` does not have the right shape.
    #[error("its {part} is damaged ({cause}); correct the Tenancy, or delete it and deploy the manifest again")]
    DamagedTenancy { part: &'static str, cause: String },
    #[error("its name is not the namespace of the lease in its spec")]
    MisnamedTenancy,
    /// A revision cannot be decoded. The parser's own words are dropped, since they could quote a tenant's secrets.
    #[error("its content is damaged; deploy the manifest again")]
    DamagedRevision,
    /// The `Tuning` or the `Market` does not have the right shape.
    #[error("it is damaged ({cause}); correct or delete it")]
    DamagedSingleton { cause: String },
}
