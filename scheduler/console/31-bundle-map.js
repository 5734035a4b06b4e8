// The <bundle-map> element, which draws a table's bundles on a canvas. Its `model` is `{ bundles, isCompact }`.

// Sizes are in CSS pixels. The pitch is the distance between the corners of adjacent cells.
const FULL_MAP_LIMITS = { maxPitch: 22, minPitch: 4, maxHeight: 480 };
const COMPACT_MAP_LIMITS = { maxPitch: 14, minPitch: 9, maxHeight: 36 };
const DARK_MODE_QUERY = matchMedia("(prefers-color-scheme: dark)");

/** Chooses the largest pitch at which `bundleCount` cells fit. If none does, each cell represents several bundles. */
function computeMapLayout(bundleCount, width, { maxPitch, minPitch, maxHeight }) {
  const getColumnCount = (pitch) => Math.max(1, Math.floor(width / pitch));
  const getCapacity = (pitch) => getColumnCount(pitch) * Math.floor(maxHeight / pitch);
  let pitch = maxPitch;
  while (pitch > minPitch && getCapacity(pitch) < bundleCount) pitch--;
  const bundlesPerCell = Math.max(1, Math.ceil(bundleCount / getCapacity(pitch)));
  return { pitch, columnCount: getColumnCount(pitch), bundlesPerCell };
}

class BundleMap extends HTMLElement {
  #model;
  #layout;
  #cellStates = [];
  #selectedCell = null;
  #tooltip = h("div.tooltip", { "aria-live": "polite" });
  #legend = h("div.flex-row.legend");
  #canvas = h("canvas", {
    tabindex: 0,
    role: "img",
    height: 0,
    onpointermove: (event) => this.#handlePointerMove(event),
    onpointerleave: () => this.#selectCell(null),
    onfocus: () => this.#selectCell(this.#selectedCell ?? 0),
    onblur: () => this.#selectCell(null),
    onkeydown: (event) => this.#handleKeyDown(event),
  });
  #renderCallback = () => this.#renderMap();
  #resizeObserver = new ResizeObserver(() => requestAnimationFrame(this.#renderCallback));

  get model() {
    return this.#model;
  }

  set model(model) {
    this.#model = model;
    this.#renderMap();
  }

  connectedCallback() {
    this.append(this.#canvas, this.#legend, this.#tooltip);
    this.#resizeObserver.observe(this);
    DARK_MODE_QUERY.addEventListener("change", this.#renderCallback);
    this.#renderMap();
  }

  disconnectedCallback() {
    this.#resizeObserver.disconnect();
    DARK_MODE_QUERY.removeEventListener("change", this.#renderCallback);
  }

  #renderMap() {
    if (!this.isConnected || !this.clientWidth) return;
    const { bundles, isCompact } = this.#model;
    const limits = isCompact ? COMPACT_MAP_LIMITS : FULL_MAP_LIMITS;
    this.#layout = computeMapLayout(bundles.bundleCount, this.clientWidth, limits);
    const { bundlesPerCell } = this.#layout;
    this.#cellStates = bundles.getCellStates(bundlesPerCell);
    const legendStates = Object.keys(STATE_LABELS).filter((state) => !isCompact || bundles.countsByState[state]);
    const labels = legendStates.map((state) => `${STATE_LABELS[state]} ${formatNumber(bundles.countsByState[state])}`);
    const scaleText =
      bundlesPerCell === 1 ? `1 bundle, ${formatNumber(BUNDLE_SIZE)} blocks` : `${formatNumber(bundlesPerCell)} bundles`;
    patchChildren(
      this.#legend,
      legendStates.map((state, index) => renderStateLabel(state, labels[index])),
      (!isCompact || bundlesPerCell > 1) && h("span.align-end", `A square is ${scaleText}`),
    );
    this.#canvas.ariaLabel = `Bundles of ${bundles.table.name}: ${labels.join(", ")}. Arrow keys move between them.`;
    this.#paintCanvas();
    this.#updateTooltip();
  }

  #paintCanvas() {
    const { pitch, columnCount } = this.#layout;
    const canvas = this.#canvas;
    const pixelRatio = devicePixelRatio;
    const style = getComputedStyle(this);
    const height = Math.ceil(this.#cellStates.length / columnCount) * pitch;
    canvas.style.height = `${height}px`;
    canvas.width = Math.round(this.clientWidth * pixelRatio);
    canvas.height = Math.round(height * pixelRatio);
    const context = canvas.getContext("2d");
    // A dense map has no gaps between its cells, which would cause a moiré pattern.
    const isDense = pitch < 7;
    const gap = isDense ? 0 : pitch > 10 ? 2 : 1;
    const cellSide = Math.ceil((pitch - gap) * pixelRatio);
    const getCanvasPosition = (cell) => this.#getCellPosition(cell).map((pixels) => Math.round(pixels * pixelRatio));
    for (const state of STATES_BY_PRIORITY) {
      context.fillStyle = style.getPropertyValue(`--${state}`);
      this.#cellStates.forEach((cellState, cell) => {
        if (cellState === state) context.fillRect(...getCanvasPosition(cell), cellSide, cellSide);
      });
    }
    // On a dense map, a ring marks the start of each run of failed cells, which would otherwise be hard to see.
    context.strokeStyle = style.getPropertyValue("--failed");
    context.lineWidth = 1.5 * pixelRatio;
    this.#cellStates.forEach((cellState, cell) => {
      if (!isDense || cellState !== "failed" || this.#cellStates[cell - 1] === "failed") return;
      const [x, y] = getCanvasPosition(cell);
      context.beginPath();
      context.arc(x + cellSide / 2, y + cellSide / 2, 8 * pixelRatio, 0, 2 * Math.PI);
      context.stroke();
    });
    if (this.#selectedCell === null) return;
    context.strokeStyle = style.color;
    context.lineWidth = 2 * pixelRatio;
    context.strokeRect(...getCanvasPosition(this.#selectedCell), cellSide, cellSide);
  }

  /** Returns `[x, y]` of the cell's top left corner, in CSS pixels. */
  #getCellPosition(cell) {
    const { pitch, columnCount } = this.#layout;
    return [(cell % columnCount) * pitch, Math.floor(cell / columnCount) * pitch];
  }

  #handlePointerMove({ offsetX, offsetY }) {
    const { pitch, columnCount } = this.#layout;
    const column = Math.floor(Math.max(0, offsetX) / pitch);
    const row = Math.floor(Math.max(0, offsetY) / pitch);
    const cell = row * columnCount + column;
    this.#selectCell(column < columnCount && cell < this.#cellStates.length ? cell : null);
  }

  #handleKeyDown(event) {
    const { columnCount } = this.#layout;
    const cellCount = this.#cellStates.length;
    const offsetsByKey = {
      ArrowLeft: -1,
      ArrowRight: 1,
      ArrowUp: -columnCount,
      ArrowDown: columnCount,
      Home: -cellCount,
      End: cellCount,
    };
    if (event.key === "Escape") this.#selectCell(null);
    if (!(event.key in offsetsByKey) || event.altKey) return;
    event.preventDefault();
    const cell = (this.#selectedCell ?? 0) + offsetsByKey[event.key];
    this.#selectCell(Math.max(0, Math.min(cellCount - 1, cell)));
  }

  #selectCell(cell) {
    if (cell === this.#selectedCell) return;
    this.#selectedCell = cell;
    this.#paintCanvas();
    this.#updateTooltip();
  }

  #updateTooltip() {
    if (this.#selectedCell === null || this.#selectedCell >= this.#cellStates.length) {
      patchChildren(this.#tooltip);
      return;
    }
    const lines = this.#model.bundles.describeCell(this.#selectedCell, this.#layout.bundlesPerCell);
    patchChildren(this.#tooltip, lines.join("\n"));
    const [x, y] = this.#getCellPosition(this.#selectedCell);
    this.#tooltip.style.left = `${Math.max(0, Math.min(x, this.clientWidth - this.#tooltip.offsetWidth))}px`;
    this.#tooltip.style.top = `${y + this.#layout.pitch + 8}px`;
  }
}

customElements.define("bundle-map", BundleMap);

/** `bundles` is a `BundleStates`. */
function renderBundleMap(bundles, { isCompact }) {
  if (!bundles.bundleCount) return h("p.muted", "The table has no blocks yet.");
  return h("bundle-map", { model: { bundles, isCompact } });
}
