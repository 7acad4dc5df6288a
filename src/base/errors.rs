//! Helpers for reporting errors.

use std::{error::Error, iter};

/// Returns the text of an error's innermost cause, which is the one that says what happened.
pub(crate) fn root_cause(error: &(dyn Error + 'static)) -> String {
    iter::successors(Some(error), |&error| error.source()).last().unwrap_or(error).to_string()
}

/// Remembers the error that a retry loop reported last, so that the loop does not log the same one each time.
#[derive(Default)]
pub(crate) struct LastError(String);

impl LastError {
    /// Remembers `error`, and returns whether it differs from the one before.
    pub fn is_new(&mut self, error: &impl ToString) -> bool {
        let text = error.to_string();
        let is_new = text != self.0;
        self.0 = text;
        is_new
    }

    /// Forgets the last error. Call it after a success, so that the same error is reported if it comes back.
    pub fn clear(&mut self) {
        self.0.clear();
    }
}
