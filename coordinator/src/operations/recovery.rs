//! Binds a ledger to its file store, and prepares it after a restart or a restore.

use blockx_common::{Result, bail, task::Lane};
use rusqlite::Connection;

use super::end_attempt::revoke_lease;
use crate::{
    store::{attempts, ledger, live_pipelines, tables, tasks},
    transaction::Transaction,
};

/// Binds a ledger without tables to `store`, then checks the binding.
pub fn bind_store(db: &Connection, store: &str) -> Result<()> {
    if tables::list_names(db, 1)?.is_empty() {
        ledger::set_store(db, store)?;
    }
    check_store(db, store)
}

/// # Errors
/// Returns `Invalid` if the ledger's files are in another store.
pub fn check_store(db: &Connection, store: &str) -> Result<()> {
    match ledger::get_store(db)? {
        bound if bound == store => Ok(()),
        bound if bound.is_empty() => {
            bail!("this home keeps its tables in its own directory, not in {store}; use another BLOCKX_HOME")
        }
        bound => bail!(
            "this home is a scheduler's, with its tables in {bound}; set BLOCKX_URL to reach it, or BLOCKX_STORE={bound} to run it"
        ),
    }
}

/// Renews every lease, since no worker could while the scheduler was down, and makes queued tasks pending again.
pub fn resume_after_restart(tx: &Transaction) -> Result<()> {
    attempts::renew_all_leases(tx, tx.get_lease_expiry())?;
    live_pipelines::extend_all_expiries(tx, tx.get_lease_expiry())?;
    Lane::ALL.into_iter().try_for_each(|lane| tasks::unqueue_overdue(tx, &tx.config.owner, lane, i64::MAX))
}

/// Revokes every lease, and regenerates the ids that caches and indexes use, which may hold lost commits.
///
/// Returns the number of revoked leases.
pub fn reset_after_restore(tx: &Transaction) -> Result<usize> {
    let running = attempts::list_running(tx)?;
    for attempt in &running {
        tasks::reset_lost_leases(tx, &attempt.task_id)?;
        revoke_lease(tx, attempt)?;
    }
    tables::regenerate_uids(tx)?;
    ledger::regenerate_epoch(tx)?;
    Ok(running.len())
}
