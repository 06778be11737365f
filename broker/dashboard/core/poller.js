// Asks the broker for something again and again, while the tab is visible.

/** @template Reply */
export class Poller {
  #every;
  #load;
  #take;
  #timer = 0;
  #round = 0;

  /**
   * @param {number} every In milliseconds.
   * @param {() => Promise<Reply>} load
   * @param {(result: PromiseSettledResult<Reply>) => void} take
   */
  constructor(every, load, take) {
    this.#every = every;
    this.#load = load;
    this.#take = take;
  }

  /** Asks now. The answer to an earlier request is then ignored. */
  async run() {
    this.stop();
    const round = this.#round;
    if (document.hidden) return;
    const [result] = await Promise.allSettled([this.#load()]);
    if (round !== this.#round) return;
    this.#timer = window.setTimeout(() => this.run(), this.#every);
    this.#take(result);
  }

  stop() {
    clearTimeout(this.#timer);
    this.#round++;
  }
}
