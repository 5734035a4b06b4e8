//! Bounds the number of runs in an attribute, and with it the cost of invalidation and of freshness checks.

use blockx_common::span::{Ranges, Span};
use rusqlite::types::Value;

/// An attribute with more runs than this is coarsened.
pub const MAX_RUNS: usize = 8192;
const BUCKET_COUNT: i64 = 2048;

/// Divides the heights of `runs` into equal buckets, and merges the runs that start in the same bucket.
///
/// `runs` must be sorted and disjoint. `merge_values` returns `None` for two values that must stay separate. A merged
/// run includes the heights between its parts that are in `covered`.
pub fn coarsen_runs<V: Clone>(
    runs: Vec<(Span, V)>,
    covered: &Ranges,
    merge_values: impl Fn(&V, &V) -> Option<V>,
) -> Vec<(Span, V)> {
    let (Some((first, _)), Some((last, _))) = (runs.first(), runs.last()) else { return runs };
    let first_height = first.lo;
    let bucket_width = (last.hi - first_height) / BUCKET_COUNT + 1;
    let get_bucket = |heights: Span| (heights.lo - first_height) / bucket_width;
    let mut merged: Vec<(Span, V)> = Vec::new();
    for (heights, value) in runs {
        if let Some((previous_heights, previous_value)) = merged.last_mut()
            && get_bucket(*previous_heights) == get_bucket(heights)
            && let Some(merged_value) = merge_values(previous_value, &value)
        {
            *previous_heights = previous_heights.bounding_span(heights);
            *previous_value = merged_value;
        } else {
            merged.push((heights, value));
        }
    }
    merged.iter().flat_map(|(heights, value)| covered.iter_within(*heights).map(|span| (span, value.clone()))).collect()
}

/// Merges two last heights of lookups into the higher one. Other values merge only if they are equal.
pub fn merge_dependency_values(left: &Value, right: &Value) -> Option<Value> {
    match (left, right) {
        (Value::Integer(left), Value::Integer(right)) => Some(Value::Integer(*left.max(right))),
        _ => (left == right).then(|| left.clone()),
    }
}

/// Like [`coarsen_runs`], for heights without values.
pub fn coarsen_heights(heights: &Ranges, covered: &Ranges) -> Ranges {
    let runs = heights.iter().map(|span| (span, ())).collect();
    coarsen_runs(runs, covered, |_, _| Some(())).into_iter().map(|(span, _)| span).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn result_is_a_small_superset_within_the_covered_heights() {
        let covered: Ranges = [Span::new(0, 99_990), Span::new(100_000, 400_000)].into_iter().collect();
        let every_second: Ranges = (0..200_000).map(|index| Span::from_height(2 * index)).collect();
        let heights = every_second.intersect(&covered);
        let coarse = coarsen_heights(&heights, &covered);
        assert!(coarse.iter().count() <= BUCKET_COUNT as usize + 1);
        assert!(heights.difference(&coarse).is_empty());
        assert!(coarse.difference(&covered).is_empty());
    }

    #[test]
    fn only_runs_with_mergeable_values_are_merged() {
        let runs =
            [(0, 'a'), (2, 'a'), (4, 'b'), (1_000_000, 'b')].map(|(height, value)| (Span::from_height(height), value));
        let merged = coarsen_runs(runs.into(), &Span::ALL.into(), |left, right| (left == right).then_some(*left));
        assert_eq!(merged, [(Span::new(0, 2), 'a'), (Span::from_height(4), 'b'), (Span::from_height(1_000_000), 'b')]);
    }
}
