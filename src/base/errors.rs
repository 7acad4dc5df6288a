//! Helpers for reporting errors.

/// The innermost cause, which is the one that says what happened.
pub(crate) fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error).to_string()
}

#[derive(Default)]
pub(crate) struct LastError(String);

impl LastError {
    /// Whether `error` differs from the one before.
    pub fn is_new(&mut self, error: &impl ToString) -> bool {
        std::mem::replace(&mut self.0, error.to_string()) != self.0
    }

    /// After a success, the same error is news again.
    pub fn clear(&mut self) {
        self.0.clear();
    }
}
