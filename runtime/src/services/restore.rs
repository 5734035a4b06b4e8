//! `blockx restore`.

use blockx_common::{Result, bail};
use blockx_platform::{home::Home, settings::Settings};
use blockx_scheduler::backups::{RestoreSummary, restore_latest_backup};
use blockx_storage::store::S3Store;

/// Restores the ledger of `settings.home` from the latest backup in the configured store.
///
/// # Errors
/// Returns `Invalid` if no store is configured or the home has a ledger, and `NotFound` if there is no backup.
pub fn restore_ledger(settings: &Settings) -> Result<RestoreSummary> {
    let Some(store_url) = &settings.fleet.store else { bail!("set BLOCKX_STORE to the store that holds the backups") };
    let store = S3Store::new(store_url)?;
    let home = Home::open(&settings.home)?;
    restore_latest_backup(&store, &home)
}
