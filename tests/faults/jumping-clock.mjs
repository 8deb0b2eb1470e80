// Preloaded into the proxy: its wall clock jumps by hours, both ways, ten times a second.
const HOURS = [5, -30, 9000, 0, -9000, 2];
const RealDate = Date;
const now = () => RealDate.now() + HOURS[Math.floor(performance.now() / 100) % HOURS.length] * 3_600_000;

globalThis.Date = class extends RealDate {
  constructor(...given) {
    super(...(given.length > 0 ? given : [now()]));
  }

  static now = now;
};
