//! The syntax tree of a plan, before it is bound to a table's columns.

use std::cmp::Ordering;

use blockx_common::{Result, bail};
use serde_json::Value;

/// The maximum nesting depth of an expression. A chain of `AND` or of `OR` counts as one level.
pub const MAX_DEPTH: usize = 48;

/// A comparison operator.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Comparison {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
}

impl Comparison {
    /// Whether the comparison is true if its left operand has this `ordering` relative to its right operand.
    pub(super) fn is_satisfied_by(self, ordering: Ordering) -> bool {
        match self {
            Self::Equal => ordering.is_eq(),
            Self::NotEqual => ordering.is_ne(),
            Self::Less => ordering.is_lt(),
            Self::LessOrEqual => ordering.is_le(),
            Self::Greater => ordering.is_gt(),
            Self::GreaterOrEqual => ordering.is_ge(),
        }
    }

    /// Returns the operator that gives the same result with the operands exchanged.
    pub(super) fn swap_operands(self) -> Self {
        match self {
            Self::Less => Self::Greater,
            Self::LessOrEqual => Self::GreaterOrEqual,
            Self::Greater => Self::Less,
            Self::GreaterOrEqual => Self::LessOrEqual,
            symmetric => symmetric,
        }
    }
}

/// A filter expression, with columns as names and literals as JSON values.
#[derive(Clone, Debug, PartialEq)]
pub enum Expr {
    Column(String),
    Literal(Value),
    And(Vec<Expr>),
    Or(Vec<Expr>),
    Not(Box<Expr>),
    IsNull(Box<Expr>),
    Compare(Comparison, Box<Expr>, Box<Expr>),
    In(Box<Expr>, Vec<Value>),
    Like(Box<Expr>, String),
}

impl Expr {
    pub(super) fn new_comparison(comparison: Comparison, left: Expr, right: Expr) -> Self {
        Self::Compare(comparison, left.into(), right.into())
    }

    pub(super) fn negate(self) -> Self {
        Self::Not(self.into())
    }

    pub(super) fn negate_if(self, is_negated: bool) -> Self {
        if is_negated { self.negate() } else { self }
    }
}

/// One operation of a plan.
#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    /// Selects the rows for which the expression is true.
    Filter(Expr),
    /// Selects, within each block, the first row for each combination of values in these columns.
    Deduplicate(Vec<String>),
}

/// Returns `depth + 1`, or an `Invalid` error if that exceeds [`MAX_DEPTH`].
pub(super) fn increment_depth(depth: usize) -> Result<usize> {
    if depth >= MAX_DEPTH {
        bail!("a filter nests at most {MAX_DEPTH} deep");
    }
    Ok(depth + 1)
}
