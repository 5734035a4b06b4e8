//! Upgrades a ledger of any released format to the current one.

mod format_3;

use blockx_common::{Result, bail};
use rusqlite::Connection;

type Migration = fn(&Connection) -> Result<()>;

/// Migration N upgrades format N−1 to format N.
const MIGRATIONS: &[Migration] = &[
    |connection| Ok(connection.execute_batch(include_str!("1.sql"))?),
    |connection| Ok(connection.execute_batch(include_str!("2.sql"))?),
    format_3::migrate,
];

/// Applies the pending migrations, each in its own transaction.
///
/// # Errors
/// Returns `Invalid` if the ledger's format is newer than this build's.
pub fn migrate(connection: &mut Connection) -> Result<()> {
    let format: u32 = connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
    if format as usize > MIGRATIONS.len() {
        bail!("the ledger has format {format}, and this BlockX reads up to {}; upgrade BlockX", MIGRATIONS.len());
    }
    for (next_format, migration) in (1..).zip(MIGRATIONS).skip(format as usize) {
        let transaction = connection.transaction()?;
        migration(&transaction)?;
        transaction.pragma_update(None, "user_version", next_format)?;
        transaction.commit()?;
    }
    Ok(())
}
