//! Runs the workspace's parsers on seeded mutations of valid input. A parser may return an error, but must not panic.
//!
//! The environment variables `FUZZ_CASES` and `FUZZ_SEED` set the number of cases and the random seed.

use std::{
    ops::Range,
    panic::{RefUnwindSafe, catch_unwind},
    sync::Arc,
};

use arrow::{
    array::{RecordBatch, UInt32Array},
    datatypes::{DataType, Field},
};
use blockx_columnar::{builder::BatchBuilder, plan::Plan, scalar::ScalarRef};
use blockx_common::{
    Error, Result,
    column::{BLOCK_HEIGHT, Column, ColumnType},
    error::parse_json,
    task::{ScanConfig, TableWriteConfig, Task},
};
use blockx_evm::abi::{EventSignature, FunctionSignature};
use blockx_ipc::{
    frames::{CALL_INDEX_COLUMN, FromExecutor, decode_batch, encode_batch, read_frame, write_frame},
    passthrough,
};
use fastrand::Rng;

/// Whitespace-separated tokens that mutations insert.
const DICTIONARY: &str = r#"0 -1 1.5 1e999999999 1e-400 9223372036854775807 -9223372036854775808 18446744073709551616
    null true [] {} "" '' ( ) [ ] , é \u0000 NOT % _ 0x [0] [4294967295] uint0 tuple indexed '9999-99-99'
    amount time name"#;

fn get_env_number(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().expect("the variable must be an integer"))
}

/// Returns the range of the identifier or number around `offset`, which may be empty.
fn find_token_range(input: &[u8], offset: usize) -> Range<usize> {
    let is_token_byte = |byte: &&u8| byte.is_ascii_alphanumeric() || **byte == b'_';
    let start = offset - input[..offset].iter().rev().take_while(is_token_byte).count();
    let end = offset + input[offset..].iter().take_while(is_token_byte).count();
    start..end
}

/// Applies one random mutation. Half of them replace a whole token, which passes a lexer more often than a random byte.
fn mutate_input(rng: &mut Rng, input: &mut Vec<u8>) {
    let offset = rng.usize(..=input.len());
    let random_range = offset..input.len().min(offset + rng.usize(1..24));
    let tokens: Vec<_> = DICTIONARY.split_whitespace().collect();
    let (range, replacement) = match rng.u8(..8) {
        0 => (random_range, Vec::new()),
        1 => (offset..offset, input[random_range].repeat(1 << rng.u8(..11))),
        2 | 3 => (offset..input.len().min(offset + 1), vec![rng.u8(..)]),
        _ => (find_token_range(input, offset), tokens[rng.usize(..tokens.len())].into()),
    };
    input.splice(range, replacement);
}

/// Asserts that `parse` accepts `valid_inputs`, accepts some but not all of their mutations, and never panics.
fn fuzz_parser<T>(valid_inputs: &[impl AsRef<[u8]>], parse: impl Fn(&[u8]) -> Result<T> + RefUnwindSafe) {
    for input in valid_inputs {
        parse(input.as_ref()).expect("the unmutated input must parse");
    }
    let mut rng = Rng::with_seed(get_env_number("FUZZ_SEED", 1));
    let case_count = get_env_number("FUZZ_CASES", 5000);
    let mut accepted_count = 0;
    for _ in 0..case_count {
        let mut input = valid_inputs[rng.usize(..valid_inputs.len())].as_ref().to_vec();
        for _ in 0..rng.u8(1..4) {
            mutate_input(&mut rng, &mut input);
        }
        let Ok(result) = catch_unwind(|| parse(&input)) else {
            panic!("the parser panicked on {}", input.escape_ascii())
        };
        accepted_count += u64::from(result.is_ok());
    }
    assert!((1..case_count).contains(&accepted_count), "{accepted_count} of {case_count} mutations were accepted");
}

/// Returns the columns and the single row of a table with several column types.
fn create_sample_table() -> Result<(Vec<Column>, RecordBatch)> {
    let (columns, row): (Vec<_>, Vec<_>) = [
        (Column::new(BLOCK_HEIGHT, ColumnType::Int), ScalarRef::Int(7)),
        (Column::new("name", ColumnType::String), ScalarRef::Text("né")),
        (Column::new("data", ColumnType::HexString), ScalarRef::Text("0xab")),
        (Column::new("amount", ColumnType::Uint256), ScalarRef::Big("18446744073709551617")),
        (Column::new("time", ColumnType::Timestamp), ScalarRef::Time(0)),
    ]
    .into_iter()
    .unzip();
    let mut builder = BatchBuilder::new(&columns);
    builder.push_row(row)?;
    Ok((columns, builder.finish()?))
}

fn filter_sample_table(filter: &serde_json::Value) -> Result<RecordBatch> {
    let (columns, batch) = create_sample_table()?;
    Plan::parse(filter)?.bind(&columns)?.apply(batch)
}

#[test]
fn sql_filter_parser_does_not_panic() {
    let filters = [
        "amount BETWEEN 1 AND 2e19 AND NOT (name LIKE 'n_%' OR data IN ('0xAB', NULL))",
        "time >= '2024-01-01T00:00:00Z' OR -3.5 < block_height AND name IS NOT NULL",
    ];
    fuzz_parser(&filters, |input| filter_sample_table(&std::str::from_utf8(input)?.into()));
}

#[test]
fn json_plan_parser_does_not_panic() {
    let plans = [
        r#"{"relations":[{"read":{"base_schema":{"names":["name","amount"]}}},{"filter":{"input":{"relation_id":0},
        "condition":{"scalar_function":{"function_reference":"gt","arguments":[{"selection":{"field":1}},{"literal":5}]}}}},
        {"deduplicate":{"input":{"relation_id":1},"keys":[{"selection":{"field":0}}]}}]}"#,
        r#"{"type":"Not","child":{"type":"LessThan","left":{"type":"Attribute","name":"amount"},
        "right":{"type":"Literal","value":5}}}"#,
    ];
    fuzz_parser(&plans, |input| filter_sample_table(&parse_json("filter", std::str::from_utf8(input)?)?));
}

#[test]
fn task_parser_does_not_panic() {
    let tasks = [r#"{"id":"a","taskTimeoutMs":5,"functionCallConfig":{"type":"BlockBundleCallConfig","config":{
        "blockBundle":{"number":2,"start":1001,"end":1500},"triggerSources":[{"table":"a.b","functionId":"f"}]}},
        "resultHandler":{"type":"BlockWriteResultHandler","config":{"targetTable":"a.c","block":{"height":1,"through":2}}}}"#];
    fuzz_parser(&tasks, |input| {
        let task: Task = parse_json("task", std::str::from_utf8(input)?)?;
        task.validate()?;
        task.function_call_config.parse_config::<ScanConfig>()?.get_span()?;
        if let Some(result_handler) = task.result_handler {
            result_handler.parse_config::<TableWriteConfig>()?.get_span()?;
        }
        Ok(())
    });
}

#[test]
fn abi_signature_parsers_do_not_panic() {
    let functions = ["f(address,(uint8,bytes)[2][])(uint256)", "function g(uint256[3] a) view returns (string)"];
    fuzz_parser(&functions, |input| FunctionSignature::parse(std::str::from_utf8(input)?).map_err(Error::invalid));
    let events = ["Swap(address indexed from, (int24,bool)[2] legs, bytes32)"];
    fuzz_parser(&events, |input| EventSignature::parse(std::str::from_utf8(input)?).map_err(Error::invalid));
}

#[test]
fn executor_frame_decoder_does_not_panic() -> Result<()> {
    let (_, batch) = create_sample_table()?;
    let mut frame = Vec::new();
    write_frame(&mut frame, &FromExecutor::Chunk, &encode_batch(&batch)?)?;
    fuzz_parser(&[frame], |mut input| {
        let (_, body) = read_frame::<FromExecutor>(&mut input)?;
        decode_batch(body)
    });
    Ok(())
}

#[test]
fn passthrough_column_restoration_does_not_panic() -> Result<()> {
    let call_indexes = UInt32Array::from(vec![0, 0, 0]);
    let placeholder = passthrough::create_placeholder("copy", "data", call_indexes.len());
    let call_field = Field::new(CALL_INDEX_COLUMN, DataType::UInt32, true);
    let results = passthrough::create_batch(vec![(call_field, Arc::new(call_indexes)), placeholder])?;
    fuzz_parser(&[encode_batch(&results)?], |input| {
        let (_, source_rows) = create_sample_table()?;
        passthrough::replace_placeholders(&decode_batch(input.to_vec())?, &source_rows)
    });
    Ok(())
}
