import { quantile } from '../numbers.ts';

/** The last few values of a measurement. Their quantiles shrug off the odd hiccup. */
export class Recent {
  readonly #values: number[] = [];
  readonly #limit: number;

  constructor(limit: number) {
    this.#limit = limit;
  }

  add(value: number): void {
    if (this.#values.push(value) > this.#limit) this.#values.shift();
  }

  quantile(share: number): number | undefined {
    return quantile(this.#values, share);
  }
}
