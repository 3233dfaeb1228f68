// Spells numbers and times. Every time arrives on the policy's wall clock, and stays on it.

const DAY_MS = 864e5;
const MONTHS = "Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec".split(" ");
const WEEKDAYS = "Sun Mon Tue Wed Thu Fri Sat".split(" ");
const WHOLE = new Intl.NumberFormat("en-US", { maximumFractionDigits: 0 });
const COMPACT = new Intl.NumberFormat("en-US", { notation: "compact", maximumSignificantDigits: 4 });

const whole = (number) => WHOLE.format(number);
const compact = (number) => COMPACT.format(number);
const plural = (number, noun) => `${whole(number)} ${noun}${number === 1 ? "" : "s"}`;
const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1);

function dollars(amount) {
  if (amount > 0 && amount < 0.005) return "<$0.01";
  return `$${amount >= 100 ? whole(amount) : amount.toFixed(2)}`;
}

// What would round to 1024 takes the next unit.
const byteScale = (size) => Math.min(Math.floor(Math.log2(Math.max(Math.abs(size) * (1024 / 1023.5), 1)) / 10), 5);

function bytes(size, scale = byteScale(size)) {
  if (size === null) return "unknown";
  const number = size / 1024 ** scale;
  const digits = number < 10 ? 2 : number < 100 ? 1 : 0;
  return `${Number(number.toFixed(digits))} ${["B", "KiB", "MiB", "GiB", "TiB", "PiB"][scale]}`;
}

const signedBytes = (size) => (size ? `${size > 0 ? "+" : "−"}${bytes(Math.abs(size))}` : "–");

// Days since 1970, with the time of day as a fraction.
const dayOf = (iso) => Date.parse(`${iso.length > 10 ? iso.slice(0, 19) : `${iso}T00:00:00`}Z`) / DAY_MS;

function shortDay(day) {
  const date = new Date(Math.floor(day) * DAY_MS);
  return `${date.getUTCDate()} ${MONTHS[date.getUTCMonth()]}`;
}

const yearOf = (day) => new Date(Math.floor(day) * DAY_MS).getUTCFullYear();
const longDay = (day) => `${WEEKDAYS[(Math.floor(day) + 4) % 7]} ${shortDay(day)}`;
const monthName = (iso) => `${MONTHS[Number(iso.slice(5, 7)) - 1]} ${iso.slice(0, 4)}`;

function clock(minutes) {
  const two = (number) => String(Math.floor(number)).padStart(2, "0");
  return `${two((minutes / 60) % 24)}:${two(minutes % 60)}`;
}

function moment(iso, now) {
  const year = now && iso.slice(0, 4) === now.slice(0, 4) ? "" : ` ${iso.slice(0, 4)}`;
  return `${longDay(dayOf(iso))}${year} ${iso.slice(11, 16)}`;
}

// The names under Etc/ have their sign the wrong way round for most readers.
const zoneName = (zone, iso) => (/^(Etc\/GMT|[+-])/.test(zone) ? `UTC${iso.slice(19)}` : zone);

// As `duration` in model/wording.py writes it, so that the page and the terminal agree.
function lasting(seconds) {
  const [minutes, hours] = [Math.floor(seconds / 60), Math.floor(seconds / 3600)];
  const parts = hours >= 48 ? [[Math.floor(hours / 24), "d"], [hours % 24, "h"]] : [[hours, "h"], [minutes % 60, "m"]];
  return parts.filter(([size]) => size).map((part) => part.join("")).join(" ") || "under a minute";
}

const between = (from, to) => lasting(Math.max(Date.parse(to) - Date.parse(from), 0) / 1000);

function summed(steps = []) {
  let total = 0;
  return steps.map((step) => (total += step));
}
