//! The identity of the node that each chain was first read from.

use blockx_common::{Result, api::ChainIdentity};
use rusqlite::{Connection, params};

use crate::sql::Sql;

pub fn find_identity(db: &Connection, chain: &str) -> Result<Option<ChainIdentity>> {
    db.query_first("SELECT chain_id, genesis FROM chains WHERE name = ?", [chain], |row| {
        Ok(ChainIdentity { chain_id: row.get("chain_id")?, genesis: row.get("genesis")? })
    })
}

pub fn set_identity(db: &Connection, chain: &str, identity: &ChainIdentity) -> Result<()> {
    let sql = "INSERT OR REPLACE INTO chains (name, chain_id, genesis) VALUES (?, ?, ?)";
    db.execute_cached(sql, params![chain, identity.chain_id, identity.genesis])
}
