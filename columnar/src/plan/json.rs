//! Parses the two JSON forms of a plan: a chain of relations, and an expression tree.

use blockx_common::{Result, bail, truncate_text};
use serde_json::Value;

use super::expr::{Comparison, Expr, Step, increment_depth};

/// The key and the value of an object with exactly one key, such as `{"filter": {…}}`.
struct Variant<'a> {
    name: &'a str,
    body: &'a Value,
}

fn format_value(value: &Value) -> String {
    truncate_text(&value.to_string(), 120)
}

fn get_field<'a>(object: &'a Value, name: &str) -> Result<&'a Value> {
    match object.get(name) {
        Some(value) => Ok(value),
        None => bail!("the plan needs {name:?} in {}", format_value(object)),
    }
}

fn expect_list(value: &Value) -> Result<&[Value]> {
    match value {
        Value::Array(items) => Ok(items),
        _ => bail!("the plan needs a list where it has {}", format_value(value)),
    }
}

fn expect_text(value: &Value) -> Result<&str> {
    match value {
        Value::String(text) => Ok(text),
        _ => bail!("the plan needs text where it has {}", format_value(value)),
    }
}

fn expect_variant(value: &Value) -> Result<Variant<'_>> {
    match value.as_object().filter(|fields| fields.len() == 1).and_then(|fields| fields.iter().next()) {
        Some((name, body)) => Ok(Variant { name, body }),
        None => bail!("the plan needs an object with one key where it has {}", format_value(value)),
    }
}

/// Creates a comparison. Unlike in SQL, equality with a null literal means `IS NULL`.
fn create_comparison(comparison: Comparison, left: Expr, right: Expr) -> Expr {
    match (comparison, left, right) {
        (Comparison::Equal, Expr::Literal(Value::Null), operand)
        | (Comparison::Equal, operand, Expr::Literal(Value::Null)) => Expr::IsNull(operand.into()),
        (_, left, right) => Expr::new_comparison(comparison, left, right),
    }
}

/// Returns the expression tree of the filter `column = text`.
pub fn create_equality_filter(column: &str, text: &str) -> Value {
    serde_json::json!({
        "type": "EqualTo",
        "left": {"type": "Attribute", "name": column},
        "right": {"type": "Literal", "value": text},
    })
}

/// Parses a list of relations, which must form one chain from a single `read`. Returns the steps in chain order.
pub fn parse_relations(relations: &Value) -> Result<Vec<Step>> {
    let relations = expect_list(relations)?.iter().map(expect_variant).collect::<Result<Vec<_>>>()?;
    let read_indexes: Vec<_> = (0..relations.len()).filter(|&index| relations[index].name == "read").collect();
    let [read_index] = read_indexes[..] else { bail!("a plan needs exactly one read, not {}", read_indexes.len()) };
    let schema = get_field(relations[read_index].body, "base_schema")?;
    let column_names = expect_list(get_field(schema, "names")?)?;
    let column_names = column_names.iter().map(expect_text).collect::<Result<Vec<_>>>()?;

    // For each relation, the index of the relation that consumes its output.
    let mut consumer_indexes = vec![None; relations.len()];
    for (index, relation) in relations.iter().enumerate().filter(|(index, _)| *index != read_index) {
        let input = get_field(get_field(relation.body, "input")?, "relation_id")?;
        match input.as_u64().and_then(|input_index| consumer_indexes.get_mut(input_index as usize)) {
            Some(consumer_index @ None) => *consumer_index = Some(index),
            Some(Some(_)) => bail!("a plan is a chain with no branches, but two relations read relation {input}"),
            None => bail!("relation {index} reads relation {}, which does not exist", format_value(input)),
        }
    }
    let mut steps = Vec::new();
    let mut current_index = read_index;
    while let Some(next_index) = consumer_indexes[current_index] {
        steps.push(parse_step(&relations[next_index], &column_names)?);
        current_index = next_index;
    }
    if steps.len() + 1 != relations.len() {
        bail!("a plan is one chain from its read, but some relations are not on it");
    }
    Ok(steps)
}

fn parse_step(relation: &Variant, column_names: &[&str]) -> Result<Step> {
    let parse_key = |key| match parse_expression(key, column_names, 0)? {
        Expr::Column(name) => Ok(name),
        _ => bail!("a deduplicate key is a selection, not {}", format_value(key)),
    };
    match relation.name {
        "filter" => parse_expression(get_field(relation.body, "condition")?, column_names, 0).map(Step::Filter),
        "deduplicate" => match expect_list(get_field(relation.body, "keys")?)? {
            [] => bail!("deduplicate needs at least one key"),
            keys => keys.iter().map(parse_key).collect::<Result<_>>().map(Step::Deduplicate),
        },
        _ => bail!("unknown relation {:?}; a plan has read, filter and deduplicate", truncate_text(relation.name, 40)),
    }
}

fn parse_expression(value: &Value, column_names: &[&str], depth: usize) -> Result<Expr> {
    let depth = increment_depth(depth)?;
    let Variant { name, body } = expect_variant(value)?;
    match name {
        "literal" => Ok(Expr::Literal(body.clone())),
        "selection" => {
            let field = get_field(body, "field")?;
            let name_at_index = field.as_u64().and_then(|index| column_names.get(index as usize));
            match name_at_index.or_else(|| column_names.iter().find(|name| field == **name)) {
                Some(name) => Ok(Expr::Column((*name).to_owned())),
                None => bail!("field {} is not in the read's base_schema.names", format_value(field)),
            }
        }
        "scalar_function" => {
            let arguments = expect_list(get_field(body, "arguments")?)?;
            let function_name = expect_text(get_field(body, "function_reference")?)?;
            let arguments = arguments
                .iter()
                .map(|argument| parse_expression(argument.get("value").unwrap_or(argument), column_names, depth));
            create_function_call(function_name, arguments.collect::<Result<_>>()?)
        }
        other => {
            bail!("unknown expression {:?}; use selection, literal or scalar_function", truncate_text(other, 40))
        }
    }
}

fn create_function_call(name: &str, arguments: Vec<Expr>) -> Result<Expr> {
    fn expect_arguments<const N: usize>(name: &str, arguments: Vec<Expr>) -> Result<[Expr; N]> {
        arguments.try_into().or_else(|arguments: Vec<_>| bail!("{name} takes {N} arguments, not {}", arguments.len()))
    }
    let operator = match name {
        "and" | "or" if arguments.is_empty() => bail!("{name} needs arguments"),
        "and" => return Ok(Expr::And(arguments)),
        "or" => return Ok(Expr::Or(arguments)),
        "not" => return expect_arguments(name, arguments).map(|[operand]| Expr::Not(operand.into())),
        "is_null" | "is_not_null" => {
            return expect_arguments(name, arguments)
                .map(|[operand]| Expr::IsNull(operand.into()).negate_if(name != "is_null"));
        }
        "equal" => Comparison::Equal,
        "not_equal" => Comparison::NotEqual,
        "gt" => Comparison::Greater,
        "gte" => Comparison::GreaterOrEqual,
        "lt" => Comparison::Less,
        "lte" => Comparison::LessOrEqual,
        _ => bail!(
            "unknown function {:?}; a plan has and, or, not, equal, not_equal, gt, gte, lt, lte, is_null and is_not_null",
            truncate_text(name, 40)
        ),
    };
    expect_arguments(name, arguments).map(|[left, right]| create_comparison(operator, left, right))
}

/// Parses a `node` of an expression tree, which is nested `depth` levels deep.
pub fn parse_tree(node: &Value, depth: usize) -> Result<Expr> {
    let depth = increment_depth(depth)?;
    let parse_child = |name| parse_tree(get_field(node, name)?, depth);
    let parse_operands = || match node.get("children") {
        Some(children) => expect_list(children)?.iter().map(|child| parse_tree(child, depth)).collect(),
        None => Ok(vec![parse_child("left")?, parse_child("right")?]),
    };
    let parse_literal = |item| match parse_tree(item, depth)? {
        Expr::Literal(value) => Ok(value),
        _ => bail!("In takes a list of literals, not {}", format_value(item)),
    };
    match expect_text(get_field(node, "type")?)? {
        "Attribute" => Ok(Expr::Column(expect_text(get_field(node, "name")?)?.to_owned())),
        "Literal" => Ok(Expr::Literal(get_field(node, "value")?.clone())),
        "In" => Ok(Expr::In(
            parse_child("value")?.into(),
            expect_list(get_field(node, "list")?)?.iter().map(parse_literal).collect::<Result<_>>()?,
        )),
        "And" => create_function_call("and", parse_operands()?),
        "Or" => create_function_call("or", parse_operands()?),
        "Not" => create_function_call("not", vec![parse_child("child")?]),
        "IsNull" => create_function_call("is_null", vec![parse_child("child")?]),
        "IsNotNull" => create_function_call("is_not_null", vec![parse_child("child")?]),
        "EqualTo" => create_function_call("equal", parse_operands()?),
        "NotEqualTo" => create_function_call("not_equal", parse_operands()?),
        "GreaterThan" => create_function_call("gt", parse_operands()?),
        "GreaterThanOrEqual" => create_function_call("gte", parse_operands()?),
        "LessThan" => create_function_call("lt", parse_operands()?),
        "LessThanOrEqual" => create_function_call("lte", parse_operands()?),
        other => bail!("unknown expression type {:?}", truncate_text(other, 40)),
    }
}
