//! The number on each record that we store. It rises with any change that an older release must not overwrite.

pub(crate) const FORMAT: u32 = 1;

/// The error says why the record is left untouched.
pub(crate) fn check(format: u32) -> Result<(), String> {
    if format > FORMAT {
        return Err(format!("it has format {format}, and this release reads up to {FORMAT}; run the newer release"));
    }
    Ok(())
}
