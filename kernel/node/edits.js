// Builds a text out of edited pieces of another, and remembers where each piece came from.
"use strict";

/** @typedef {{ start: number, end: number }} Range */

class Edits {
  /** @type {(Range & { text: string, order: number })[]} */
  #edits = [];
  /** @type {{ at: number, from: number, size: number }[]} */
  #copies = [];
  #original;
  text = "";

  /** @param {string} original */
  constructor(original) {
    this.#original = original;
  }

  /**
   * @param {number} start
   * @param {number} end
   * @param {string} text
   */
  replace(start, end, text) {
    this.#edits.push({ start, end, text, order: Infinity });
  }

  /**
   * Of two calls for one range, the first is the outer.
   * @param {Range} range
   * @param {string} before
   * @param {string} after
   */
  wrap({ start, end }, before, after) {
    const order = this.#edits.length + 1;
    this.#edits.push({ start, end: start, text: before, order }, { start: end, end, text: after, order: -order });
  }

  /** @param {string} text */
  add(text) {
    this.text += text;
  }

  /**
   * Adds ranges of the original, with their edits, all of which must have been made.
   * @param {Range[]} ranges
   */
  addEdited(ranges) {
    const edits = this.#edits.sort((a, b) => a.start - b.start || a.order - b.order);
    for (const range of ranges) {
      let from = range.start;
      for (let i = this.#firstEditFrom(from); i < edits.length && edits[i].start <= range.end; i++) {
        const { start, end, text, order } = edits[i];
        // Where two ranges meet, what closes belongs to the first and what opens to the second.
        if (start < from || start === (order < 0 ? range.start : range.end)) continue;
        this.#copy(from, start);
        this.add(text);
        from = end;
      }
      this.#copy(from, range.end);
      this.add("\n;");
    }
  }

  /**
   * The offset in the original of one in the text. Added text counts as what follows it.
   * @param {number} offset
   */
  trace(offset) {
    const copy = this.#copies.find(({ at, size }) => offset < at + size);
    return copy ? copy.from + Math.max(offset - copy.at, 0) : this.#original.length;
  }

  /** @param {number} offset */
  #firstEditFrom(offset) {
    let [low, high] = [0, this.#edits.length];
    while (low < high) {
      const middle = (low + high) >> 1;
      if (this.#edits[middle].start < offset) low = middle + 1;
      else high = middle;
    }
    return low;
  }

  /**
   * @param {number} from
   * @param {number} end
   */
  #copy(from, end) {
    if (end > from) this.#copies.push({ at: this.text.length, from, size: end - from });
    this.add(this.#original.slice(from, end));
  }
}

module.exports = { Edits };
