//! Parses the text of a SQL `WHERE` clause.

use blockx_common::{Context, Error, Result, bail, truncate_text};
use serde_json::Value;
use sqlparser::{
    ast::{self, BinaryOperator, UnaryOperator},
    dialect::GenericDialect,
    keywords::Keyword,
    parser::{Parser, ParserError},
    tokenizer::{Token, Tokenizer},
};

use super::expr::{Comparison, Expr, MAX_DEPTH, increment_depth};

const MAX_TEXT_BYTES: usize = 8 << 20;
/// A chain of N operators parses to a tree of depth N, and dropping that tree is recursive.
const MAX_NAMES_AND_OPERATORS: usize = 20_000;
const PARSER_STACK_BYTES: usize = 64 << 20;

/// Parses `text`, with or without the `WHERE` keyword. The parser runs on a thread with a large stack.
pub fn parse_where_clause(text: &str) -> Result<Expr> {
    if text.len() > MAX_TEXT_BYTES {
        bail!("a filter holds at most {} MiB of text", MAX_TEXT_BYTES >> 20);
    }
    let parsed = std::thread::scope(|scope| {
        let parser = std::thread::Builder::new()
            .stack_size(PARSER_STACK_BYTES)
            .spawn_scoped(scope, || parse_on_current_thread(text))?;
        parser.join().map_err(|_| Error::fault("the SQL parser panicked"))?
    });
    parsed.context(|| format!("filter {:?}", truncate_text(text, 120)))
}

fn parse_on_current_thread(text: &str) -> Result<Expr> {
    let tokens = Tokenizer::new(&GenericDialect, text).tokenize().map_err(Error::invalid)?;
    let is_list_item = |token: &&Token| {
        use Token::*;
        matches!(token, Whitespace(_) | Comma | Number(..) | SingleQuotedString(_) | HexStringLiteral(_))
    };
    if tokens.iter().filter(|token| !is_list_item(token)).count() > MAX_NAMES_AND_OPERATORS {
        bail!("a filter has at most {MAX_NAMES_AND_OPERATORS} names and operators; put many values in an IN list");
    }
    let mut parser = Parser::new(&GenericDialect).with_recursion_limit(2 * MAX_DEPTH).with_tokens(tokens);
    let _has_where_keyword = parser.parse_keyword(Keyword::WHERE);
    let tree = match parser.parse_expr() {
        Err(ParserError::RecursionLimitExceeded) => bail!("a filter nests at most {MAX_DEPTH} deep"),
        parsed => parsed.map_err(Error::invalid)?,
    };
    parser.expect_token(&Token::EOF).map_err(Error::invalid)?;
    convert_expr(&tree, 0)
}

fn convert_expr(node: &ast::Expr, depth: usize) -> Result<Expr> {
    use ast::Expr as Sql;
    let depth = increment_depth(depth)?;
    let convert_child = |node| convert_expr(node, depth);
    let convert_is_test = |operand: &Sql, truth: bool| {
        let operand = convert_expr(operand, depth)?;
        let is_not_null = Expr::IsNull(operand.clone().into()).negate();
        Ok::<_, Error>(Expr::And(vec![is_not_null, operand.negate_if(!truth)]))
    };
    Ok(match node {
        Sql::Identifier(name) => Expr::Column(name.value.clone()),
        Sql::Nested(inner) => convert_child(inner)?,
        Sql::UnaryOp { op: UnaryOperator::Not, expr } => Expr::Not(convert_child(expr)?.into()),
        Sql::IsNull(operand) => Expr::IsNull(convert_child(operand)?.into()),
        Sql::IsNotNull(operand) => Expr::IsNull(convert_child(operand)?.into()).negate(),
        Sql::IsTrue(operand) if is_column(operand) => convert_is_test(operand, true)?,
        Sql::IsFalse(operand) if is_column(operand) => convert_is_test(operand, false)?,
        Sql::IsNotTrue(operand) if is_column(operand) => convert_is_test(operand, true)?.negate(),
        Sql::IsNotFalse(operand) if is_column(operand) => convert_is_test(operand, false)?.negate(),
        Sql::In { expr, target: ast::InTarget::List(list), negated, .. } => {
            Expr::In(convert_child(expr)?.into(), list.iter().map(convert_literal).collect::<Result<_>>()?)
                .negate_if(*negated)
        }
        Sql::Between { expr, negated, low, high } if is_column(expr) => Expr::And(vec![
            Expr::new_comparison(Comparison::GreaterOrEqual, convert_child(expr)?, convert_child(low)?),
            Expr::new_comparison(Comparison::LessOrEqual, convert_child(expr)?, convert_child(high)?),
        ])
        .negate_if(*negated),
        Sql::Like { negated, any: false, expr, pattern, escape_char: None } => match convert_literal(pattern)? {
            Value::String(pattern) => Expr::Like(convert_child(expr)?.into(), pattern).negate_if(*negated),
            _ => return Err(create_unsupported_error(node)),
        },
        Sql::BinaryOp { left, op, right } => {
            let comparison = match op {
                BinaryOperator::And => return flatten_operator_chain(node, op, depth).map(Expr::And),
                BinaryOperator::Or => return flatten_operator_chain(node, op, depth).map(Expr::Or),
                BinaryOperator::Eq => Comparison::Equal,
                BinaryOperator::NotEq => Comparison::NotEqual,
                BinaryOperator::Lt => Comparison::Less,
                BinaryOperator::LtEq => Comparison::LessOrEqual,
                BinaryOperator::Gt => Comparison::Greater,
                BinaryOperator::GtEq => Comparison::GreaterOrEqual,
                other => return Err(create_unsupported_error(other)),
            };
            Expr::new_comparison(comparison, convert_child(left)?, convert_child(right)?)
        }
        _ => Expr::Literal(convert_literal(node)?),
    })
}

fn is_column(node: &ast::Expr) -> bool {
    matches!(node, ast::Expr::Identifier(_))
}

/// Converts the operands of a chain such as `a AND b AND c`, which the parser nests to the left.
fn flatten_operator_chain(mut node: &ast::Expr, operator: &BinaryOperator, depth: usize) -> Result<Vec<Expr>> {
    let mut operands = Vec::new();
    while let ast::Expr::BinaryOp { left, op, right } = node
        && op == operator
    {
        operands.push(convert_expr(right, depth)?);
        node = left;
    }
    operands.push(convert_expr(node, depth)?);
    operands.reverse();
    Ok(operands)
}

fn convert_literal(node: &ast::Expr) -> Result<Value> {
    let value = match node {
        ast::Expr::Value(value) => &value.value,
        ast::Expr::TypedString(typed) => &typed.value.value,
        ast::Expr::UnaryOp { op: UnaryOperator::Minus, expr } => {
            let Value::Number(number) = convert_literal(expr)? else { return Err(create_unsupported_error(node)) };
            return format!("-{number}").parse().map_err(|_| create_unsupported_error(node));
        }
        _ => return Err(create_unsupported_error(node)),
    };
    match value {
        ast::Value::Null => Ok(Value::Null),
        ast::Value::Boolean(truth) => Ok((*truth).into()),
        ast::Value::SingleQuotedString(text) => Ok(text.as_str().into()),
        ast::Value::HexStringLiteral(digits) => Ok(format!("0x{digits}").into()),
        ast::Value::Number(number, _) => {
            // SQL allows 007, .5, 5. and 1_000, which are not JSON numbers.
            let number = number.replace('_', "");
            let number = number.trim_end_matches('.').trim_start_matches('0');
            let leading_zero = if number.starts_with(|c: char| c.is_ascii_digit()) { "" } else { "0" };
            format!("{leading_zero}{number}").parse().map_err(|_| create_unsupported_error(node))
        }
        _ => Err(create_unsupported_error(node)),
    }
}

fn create_unsupported_error(syntax: impl std::fmt::Display) -> Error {
    Error::invalid(format!(
        "{} is not supported; a filter has columns, literals, comparisons, AND, OR, NOT, IN, BETWEEN, LIKE and IS NULL",
        truncate_text(&syntax.to_string(), 80)
    ))
}
