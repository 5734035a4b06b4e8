//! Builds the rows of the block, tx and event tables. Values are listed in the order of each table's columns.

use blockx_columnar::{builder::BatchBuilder, scalar::ScalarRef};
use blockx_common::{Result, bail, source::SourceKind};

use crate::{
    field::Field,
    node::{
        Header,
        result_types::{Block, Log, Receipt, Transaction},
    },
};

const MAX_TOPIC_COUNT: usize = 4;

/// Returns an empty builder with the stored columns of the source table `kind`.
pub fn create_builder(kind: SourceKind) -> BatchBuilder {
    BatchBuilder::new(&kind.get_table_def("").get_stored_columns())
}

/// Appends a row that consists of `id`, the block columns of `header`, and `values`.
///
/// # Errors
/// A value that does not fit its column is a `Fault` of the node, so the block is fetched again.
pub fn push_row<'a>(
    builder: &mut BatchBuilder,
    id: ScalarRef<'a>,
    header: &'a Header,
    values: impl IntoIterator<Item = ScalarRef<'a>>,
) -> Result<()> {
    let system_values =
        [id, ScalarRef::Int(header.height), ScalarRef::Text(&header.hash), ScalarRef::Int(header.timestamp_seconds)];
    if let Err(error) = builder.push_row(system_values.into_iter().chain(values)) {
        bail!(Fault, "in block {}, {error}", header.height);
    }
    Ok(())
}

pub fn push_block<T>(builder: &mut BatchBuilder, header: &Header, block: &Block<T>) -> Result<()> {
    let mut base_fee_digits = String::new();
    let values = [
        block.parent_hash.to_text_or_null(),
        block.miner.to_text_or_null(),
        block.gas_limit.parse_i64_or_null()?,
        block.gas_used.parse_i64_or_null()?,
        block.base_fee_per_gas.parse_u256_or_null(&mut base_fee_digits)?,
    ];
    push_row(builder, ScalarRef::Null, header, values)
}

pub fn push_transaction(
    builder: &mut BatchBuilder,
    header: &Header,
    transaction_index: usize,
    transaction: &Transaction,
    receipt: &Receipt,
) -> Result<()> {
    let mut value_digits = String::new();
    let mut gas_price_digits = String::new();
    // Receipts from before the Byzantium fork have no status.
    let status =
        if receipt.status.is_absent() { ScalarRef::Null } else { ScalarRef::Bool(receipt.status.parse_i64()? == 1) };
    let values = [
        ScalarRef::Int(transaction_index as i64),
        transaction.from.to_text_or_null(),
        if transaction.to.eq_ignore_case("0x") { ScalarRef::Null } else { transaction.to.to_text_or_null() },
        transaction.value.parse_u256_or_null(&mut value_digits)?,
        ScalarRef::Null,
        transaction.input.to_hex_or_empty(),
        transaction.nonce.parse_i64_or_null()?,
        transaction.r#type.parse_i64_or_null()?,
        transaction.gas.parse_i64_or_null()?,
        receipt.effective_gas_price.or(&transaction.gas_price).parse_u256_or_null(&mut gas_price_digits)?,
        receipt.gas_used.parse_i64_or_null()?,
        status,
    ];
    let id = transaction.hash.as_str().to_ascii_lowercase();
    push_row(builder, ScalarRef::Text(&id), header, values)
}

pub fn push_log(
    builder: &mut BatchBuilder,
    header: &Header,
    transaction_hash: &Field,
    transaction_index: i64,
    log: &Log,
) -> Result<()> {
    if log.topics.len() > MAX_TOPIC_COUNT || log.removed == Some(true) || log.block_hash.conflicts_with(&header.hash) {
        bail!(Fault, "a log of block {} is malformed or belongs to another fork", header.height);
    }
    let leading_values = [
        transaction_hash.to_text_or_null(),
        ScalarRef::Int(transaction_index),
        ScalarRef::Int(log.log_index.parse_i64()?),
        log.address.to_text_or_null(),
    ];
    let topics =
        (0..MAX_TOPIC_COUNT).map(|index| log.topics.get(index).map_or(ScalarRef::Null, Field::to_text_or_null));
    let values = leading_values.into_iter().chain(topics).chain([log.data.to_hex_or_empty()]);
    push_row(builder, ScalarRef::Null, header, values)
}
