// Formats numbers, heights, sizes and times for display.

const sum = (values) => values.reduce((total, value) => total + value, 0);

const formatNumber = (value) => (value === null ? "–" : value.toLocaleString("en-US"));
const formatCount = (count, noun) => `${formatNumber(count)} ${noun}${count === 1 ? "" : "s"}`;
const formatRounded = (value) => value.toLocaleString("en-US", { maximumSignificantDigits: 3 });
const formatSpan = ([low, high]) => (low === high ? formatNumber(low) : `${formatNumber(low)}–${formatNumber(high)}`);
const formatTime = (unixMs) => new Date(unixMs).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });

/** Lists the first `maxCount` of `ranges`, followed by the number that were omitted. */
function formatRanges(ranges, maxCount = 4) {
  if (!ranges.length) return "none";
  const suffix = ranges.length > maxCount ? ` and ${formatNumber(ranges.length - maxCount)} more` : "";
  return ranges.slice(0, maxCount).map(formatSpan).join(", ") + suffix;
}

function formatBytes(byteCount) {
  const exponent = Math.min(4, Math.floor(Math.log10(Math.max(byteCount, 1)) / 3));
  return `${formatRounded(byteCount / 1000 ** exponent)} ${["B", "kB", "MB", "GB", "TB"][exponent]}`;
}

function formatDuration(seconds) {
  if (seconds < 1) return "under 1 s";
  if (seconds < 90) return `${Math.round(seconds)} s`;
  const minutes = Math.round(seconds / 60);
  if (minutes < 90) return `${minutes} min`;
  return minutes < 2880 ? `${Math.floor(minutes / 60)} h ${minutes % 60} min` : `${Math.round(minutes / 1440)} days`;
}
