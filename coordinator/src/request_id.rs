//! The id of the client request that the current thread is serving.

use std::cell::RefCell;

thread_local! {
    static REQUEST_ID: RefCell<Option<String>> = const { RefCell::new(None) };
}

struct ResetOnDrop;

impl Drop for ResetOnDrop {
    fn drop(&mut self) {
        REQUEST_ID.take();
    }
}

/// Runs `handler` such that a ledger operation already applied under `request_id` returns its first reply again.
pub fn with_request_id<T>(request_id: Option<String>, handler: impl FnOnce() -> T) -> T {
    REQUEST_ID.set(request_id);
    let _reset = ResetOnDrop;
    handler()
}

pub fn get_request_id() -> Option<String> {
    REQUEST_ID.with_borrow(Clone::clone)
}
