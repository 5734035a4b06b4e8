//! One open ledger transaction.

use std::{cell::RefCell, ops::Deref};

use blockx_common::Result;
use rusqlite::Connection;

use crate::{config::CoordinatorConfig, database, store::counters};

/// A connection inside a transaction, with the configuration and a fixed current time.
pub struct Transaction<'a> {
    connection: &'a Connection,
    pub config: &'a CoordinatorConfig,
    pub now_ms: i64,
    /// Counter increments by name and labels, which are saved once at the end.
    increments: RefCell<Vec<([String; 3], u64)>>,
}

impl Deref for Transaction<'_> {
    type Target = Connection;

    fn deref(&self) -> &Connection {
        self.connection
    }
}

impl<'a> Transaction<'a> {
    pub fn new(connection: &'a Connection, config: &'a CoordinatorConfig) -> Self {
        Self { connection, config, now_ms: (config.clock)(), increments: RefCell::default() }
    }

    /// Returns the expiry time of a lease that starts or is renewed now.
    pub fn get_lease_expiry(&self) -> Option<i64> {
        self.config.lease_ms.map(|lease_ms| self.now_ms + lease_ms)
    }

    /// Adds `amount` to a metrics counter, atomically with this transaction.
    pub fn increment_counter(&self, name: &str, labels: [&str; 2], amount: u64) {
        let key = [name, labels[0], labels[1]];
        let mut increments = self.increments.borrow_mut();
        match increments.iter_mut().find(|(existing, _)| *existing == key) {
            Some((_, total)) => *total += amount,
            None if amount > 0 => increments.push((key.map(String::from), amount)),
            None => {}
        }
    }

    /// Writes the accumulated counter increments.
    pub fn save_counters(&self) -> Result<()> {
        self.increments.take().iter().try_for_each(|(key, amount)| counters::increment(self, key, *amount))
    }

    /// Runs `operation`, and undoes only its effects if it fails. The outer error means that the transaction is lost.
    fn with_savepoint<T>(&self, operation: impl FnOnce() -> Result<T>) -> Result<Result<T>> {
        let increments_before = self.increments.borrow().clone();
        let result = database::with_savepoint(self, operation)?;
        if result.is_err() {
            self.increments.replace(increments_before);
        }
        Ok(result)
    }

    /// Runs independent steps, undoing each one that fails.
    ///
    /// A savepoint copies the pages that it changes, so all steps are first tried under a single one.
    pub fn run_isolated_steps<T, Steps: Iterator<Item = Step>, Step: FnOnce() -> Result<T>>(
        &self,
        create_steps: impl Fn() -> Steps,
    ) -> Result<Vec<Result<T>>> {
        match self.with_savepoint(|| create_steps().map(|step| step().map(Ok)).collect())? {
            Ok(results) => Ok(results),
            Err(_) => create_steps().map(|step| self.with_savepoint(step)).collect(),
        }
    }
}
