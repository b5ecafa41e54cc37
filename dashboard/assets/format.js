// Numbers as people read them.

function showSeconds(seconds) {
  if (seconds > 0 && seconds < 0.0005) return "<1 ms";
  if (seconds < 0.0995) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 0.995) return `${seconds.toFixed(2)} s`;
  if (seconds < 99.95) return `${seconds.toFixed(1)} s`;
  const [whole, large, small] =
    seconds < 3599.5 ? [Math.round(seconds), "min", "s"] : [Math.round(seconds / 60), "h", "min"];
  return `${Math.floor(whole / 60)} ${large} ${String(whole % 60).padStart(2, "0")} ${small}`;
}

/** A time on an axis whose ticks are `step` apart. */
function showTick(seconds, step) {
  const [size, unit] = step >= 3600 ? [3600, "h"] : step >= 60 ? [60, "min"] : [1, "s"];
  return seconds ? `${Number((seconds / size).toPrecision(9))} ${unit}` : "0";
}

function showBytes(size) {
  const [scale, unit] = size >= 1e9 ? [1e9, "GB"] : size >= 1e6 ? [1e6, "MB"] : [1e3, "kB"];
  return size ? `${(size / scale).toFixed(1)} ${unit}` : "";
}

function showShare(part, whole) {
  const share = (100 * part) / whole || 0;
  return share > 0 && share < 0.05 ? "<0.1%" : `${share.toFixed(1)}%`;
}

const showNumber = (number) => number.toLocaleString("en-US");
const showCount = (count, noun) => `${showNumber(count)} ${noun}${count === 1 ? "" : "s"}`;
const showRatio = (ratio) => (Number.isFinite(ratio) ? `${ratio.toFixed(ratio < 1 ? 2 : 1)}×` : "");

function showTime(time) {
  return new Date(time * 1000).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
}

/** Cuts the middle, since names tend to differ at their ends. */
function shorten(text, length) {
  if (text.length <= length) return text;
  const half = Math.floor(length / 2);
  return `${text.slice(0, half)}…${text.slice(1 - half)}`;
}

const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);
const highest = (numbers) => numbers.reduce((most, number) => Math.max(most, number), 0);
const middle = (numbers) => Float64Array.from(numbers).sort()[numbers.length >> 1];
