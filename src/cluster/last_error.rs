//! Lets a loop that retries log each error once.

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
