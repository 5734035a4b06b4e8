//! The four source tables, which hold a chain's raw data, and requests to ingest them.

use serde::{Deserialize, Serialize};

use crate::{
    Result, bail,
    column::{Column, ColumnType},
    span::Span,
    table::{TableDef, TableKind},
    truncate_text,
};

/// The writer name of source tables, both for imports from files and for ingests from a node.
pub const SOURCE_WRITER: &str = "chain";

/// The kind of chain data in a source table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SourceKind {
    Block,
    Tx,
    Event,
    Trace,
}

impl SourceKind {
    /// Every kind, in declaration order.
    pub const ALL: [SourceKind; 4] = [Self::Block, Self::Tx, Self::Event, Self::Trace];

    /// Returns the name of this kind's table on `chain`, such as `chain.event.eth`.
    pub fn get_table_name(self, chain: &str) -> String {
        format!("chain.{}.{chain}", format!("{self:?}").to_lowercase())
    }

    /// Returns the definition of this kind's table on `chain`.
    pub fn get_table_def(self, chain: &str) -> TableDef {
        use ColumnType::*;
        let columns: &[(&str, ColumnType)] = match self {
            Self::Block => &[
                ("parent_id", BlockId),
                ("miner", Address),
                ("gas_limit", Int),
                ("gas_used", Int),
                ("base_fee_per_gas", Uint256),
            ],
            Self::Tx => &[
                ("tx_index", Int),
                ("from_addr", Address),
                ("to_addr", Address),
                ("value", Uint256),
                ("value_approx", Float),
                ("input", HexString),
                ("nonce", Int),
                ("type", Int),
                ("gas_limit", Int),
                ("gas_price", Uint256),
                ("gas_used", Int),
                ("status", Boolean),
            ],
            Self::Event => &[
                ("tx_id", TxId),
                ("tx_index", Int),
                ("log_index", Int),
                ("address", Address),
                ("topic0", Hash),
                ("topic1", Hash),
                ("topic2", Hash),
                ("topic3", Hash),
                ("data", HexString),
            ],
            Self::Trace => &[
                ("tx_id", TxId),
                ("tx_index", Int),
                ("trace_address", String),
                ("type", String),
                ("call_type", String),
                ("from_addr", Address),
                ("to_addr", Address),
                ("value", Uint256),
                ("value_approx", Float),
                ("input", HexString),
                ("output", HexString),
                ("gas_limit", Int),
                ("gas_used", Int),
                ("error", Text),
                ("status", Boolean),
            ],
        };
        let columns = columns.iter().map(|&(name, r#type)| Column::new(name, r#type)).collect();
        TableDef::new(&self.get_table_name(chain), TableKind::BlockEvent, columns)
    }
}

/// Returns `name` in lower case, as it appears in table names.
///
/// # Errors
/// Returns `Invalid`, with the naming rule.
pub fn normalize_chain_name(name: &str) -> Result<String> {
    if name.is_empty() || name.len() > 40 || !name.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c)) {
        bail!("chain name {:?} must be up to 40 letters, digits, _ and -, such as \"eth\"", truncate_text(name, 60));
    }
    Ok(name.to_ascii_lowercase())
}

/// Returns the chain id for a well-known chain name, such as 1 for `eth`.
pub fn get_known_chain_id(chain: &str) -> Option<i64> {
    Some(match chain {
        "eth" | "ethereum" | "mainnet" => 1,
        "op" | "optimism" => 10,
        "bsc" | "bnb" => 56,
        "gnosis" | "xdai" => 100,
        "polygon" | "matic" => 137,
        "base" => 8453,
        "arb" | "arbitrum" => 42161,
        "avax" | "avalanche" => 43114,
        "sepolia" => 11_155_111,
        _ => return None,
    })
}

/// Selects the logs with any of `addresses` and with any of `topics` as `topic0`. An empty list matches every log.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LogFilter {
    #[serde(default)]
    pub addresses: Vec<String>,
    #[serde(default)]
    pub topics: Vec<String>,
    /// The name of the target table.
    pub into: String,
}

impl LogFilter {
    /// Returns the filter as the text of a SQL `WHERE` clause.
    pub fn to_sql_filter(&self) -> String {
        let mut conditions = Vec::new();
        for (column, values) in [("address", &self.addresses), ("topic0", &self.topics)] {
            if !values.is_empty() {
                conditions.push(format!("{column} IN ('{}')", values.join("', '")));
            }
        }
        conditions.join(" AND ")
    }
}

/// A request to load a range of blocks from a node into source tables.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Ingest {
    pub chain: String,
    pub heights: Span,
    #[serde(default)]
    pub tables: Vec<SourceKind>,
    /// Loads only the matching logs, instead of `tables`.
    #[serde(default)]
    pub logs: Option<LogFilter>,
    /// The maximum number of requests per second, across all workers.
    #[serde(default)]
    pub rate: Option<u32>,
    /// Whether `heights` are at the head of a chain that is ingested live.
    #[serde(default)]
    pub is_live: bool,
    /// The node's finalized height at submission.
    #[serde(default)]
    pub finalized: i64,
}

impl Ingest {
    /// Returns the kind and the definition of each table that this ingest writes.
    pub fn list_target_tables(&self) -> Vec<(SourceKind, TableDef)> {
        match &self.logs {
            Some(logs) => {
                vec![(SourceKind::Event, TableDef { name: logs.into.clone(), ..SourceKind::Event.get_table_def("") })]
            }
            None => SourceKind::ALL
                .into_iter()
                .filter(|kind| self.tables.contains(kind))
                .map(|kind| (kind, kind.get_table_def(&self.chain)))
                .collect(),
        }
    }

    /// Returns the writer name. It includes the log filter, so that a table never mixes the logs of two filters.
    pub fn get_writer_name(&self) -> String {
        let Some(logs) = &self.logs else { return SOURCE_WRITER.into() };
        let sql = logs.to_sql_filter();
        let sql_digest = crate::code::hash_sha256(sql.as_bytes());
        format!("{} logs where {} #{}", self.chain, truncate_text(&sql, 160), &sql_digest[..8])
    }
}
