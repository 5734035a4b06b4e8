// Computes the state of each bundle of a table. The server declares BUNDLE_SIZE at the start of the script.

/** A bundle has the first of these states that any of its heights has. */
const STATES_BY_PRIORITY = ["failed", "running", "queued", "stale", "missing", "bad", "done"];
/** In legend order. */
const STATE_LABELS = {
  done: "Done",
  running: "Running",
  queued: "Queued",
  failed: "Failed",
  stale: "Stale",
  missing: "Missing",
  bad: "With bad rows",
};

const getBundleIndex = (height) => Math.ceil(height / BUNDLE_SIZE);
/** `badRowSpans` holds pairs of a span and its number of bad rows. */
const countBadRows = (badRowSpans) => sum(badRowSpans.map(([, count]) => count));

/** Returns the inclusive range of heights from the start of `firstBundle` to the end of `lastBundle`. */
function getBundleHeights(firstBundle, lastBundle) {
  return [Math.max(0, (firstBundle - 1) * BUNDLE_SIZE + 1), lastBundle * BUNDLE_SIZE];
}

/** Returns inclusive `ranges` in order, with overlapping and adjacent ones merged. */
function mergeRanges(ranges) {
  const mergedRanges = [];
  for (const [low, high] of ranges.toSorted((left, right) => left[0] - right[0])) {
    const lastRange = mergedRanges.at(-1);
    if (lastRange && low <= lastRange[1] + 1) lastRange[1] = Math.max(lastRange[1], high);
    else mergedRanges.push([low, high]);
  }
  return mergedRanges;
}

/** Returns the parts of `ranges` between `minimum` and `maximum`, inclusive. */
function clipRanges(ranges, [minimum, maximum]) {
  const overlappingRanges = ranges.filter(([low, high]) => high >= minimum && low <= maximum);
  return overlappingRanges.map(([low, high]) => [Math.max(low, minimum), Math.min(high, maximum)]);
}

class BundleStates {
  /** `table` is a response of `GET /v1/tables/{name}`. */
  constructor(table) {
    const { failed, running, queued, stale, gaps, ranges } = table;
    const badRowSpans = table.bad_rows.map(([span]) => span);
    this.table = table;
    this.heightsByState = { failed, running, queued, stale, missing: gaps, bad: badRowSpans, done: ranges };
    this.bundleRangesByState = {};
    this.countsByState = {};
    // A bundle is counted only under its state of highest priority.
    let countedRanges = [];
    let countedTotal = 0;
    for (const state of STATES_BY_PRIORITY) {
      this.bundleRangesByState[state] = mergeRanges(this.heightsByState[state].map((span) => span.map(getBundleIndex)));
      countedRanges = mergeRanges([...countedRanges, ...this.bundleRangesByState[state]]);
      this.countsByState[state] = sum(countedRanges.map(([low, high]) => high - low + 1)) - countedTotal;
      countedTotal += this.countsByState[state];
    }
    this.firstBundle = countedRanges[0]?.[0] ?? 0;
    this.bundleCount = countedRanges.length ? countedRanges.at(-1)[1] - this.firstBundle + 1 : 0;
    this.countsByState.missing += this.bundleCount - countedTotal;
  }

  /** The state of highest priority that any bundle has. */
  get overallState() {
    return STATES_BY_PRIORITY.find((state) => this.countsByState[state]) ?? "missing";
  }

  /** Returns the state of each cell of a map that has `bundlesPerCell` bundles in a cell. */
  getCellStates(bundlesPerCell) {
    const cellStates = new Array(Math.ceil(this.bundleCount / bundlesPerCell)).fill("missing");
    const getCellIndex = (bundle) => Math.floor((bundle - this.firstBundle) / bundlesPerCell);
    for (const state of STATES_BY_PRIORITY.toReversed()) {
      for (const [low, high] of this.bundleRangesByState[state]) {
        cellStates.fill(state, getCellIndex(low), getCellIndex(high) + 1);
      }
    }
    return cellStates;
  }

  /** Returns the lines of a cell's tooltip: its bundles, its heights by state and its number of bad rows. */
  describeCell(cellIndex, bundlesPerCell) {
    const firstBundle = this.firstBundle + cellIndex * bundlesPerCell;
    const lastBundle = Math.min(firstBundle + bundlesPerCell, this.firstBundle + this.bundleCount) - 1;
    const cellHeights = getBundleHeights(firstBundle, lastBundle);
    const stateLines = STATES_BY_PRIORITY.filter((state) => state !== "bad").flatMap((state) => {
      const heights = clipRanges(this.heightsByState[state], cellHeights);
      return heights.length ? [`${STATE_LABELS[state]}: ${formatRanges(heights, 2)}`] : [];
    });
    const badRowCount = countBadRows(this.table.bad_rows.filter(([span]) => clipRanges([span], cellHeights).length));
    return [
      `${firstBundle === lastBundle ? "Bundle" : "Bundles"} ${formatSpan([firstBundle, lastBundle])}`,
      ...(stateLines.length ? stateLines : [`Missing: ${formatSpan(cellHeights)}`]),
      ...(badRowCount ? [`${formatCount(badRowCount, "bad row")} set aside`] : []),
    ];
  }
}
