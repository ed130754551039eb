//! Stops a statement from another thread.

use std::sync::Arc;

#[derive(Clone)]
pub struct Canceller(Arc<dyn Fn() + Send + Sync>);

impl Canceller {
    pub(super) fn new(cancel: impl Fn() + Send + Sync + 'static) -> Self {
        Self(Arc::new(cancel))
    }

    /// Makes the statement that is running fail with `Interrupted`, and does not wait for that. It never reaches a
    /// later statement, so between two it does nothing. The transaction may be lost, and without one the statement
    /// may have taken effect.
    pub fn cancel(&self) {
        self.0();
    }
}
