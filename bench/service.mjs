// A long-running Node.js workload that tours the standard library.
// It writes one byte to standard output for each round of work.

import { createCipheriv, createHash, randomBytes } from "node:crypto";
import { readFileSync, writeSync } from "node:fs";
import { Readable } from "node:stream";
import { text } from "node:stream/consumers";
import { inspect } from "node:util";
import { deserialize, serialize } from "node:v8";
import { Script } from "node:vm";
import { brotliCompressSync, gunzipSync, gzipSync } from "node:zlib";

/** @typedef {{ number: number, customer: string, note: string, cents: number, placed: Date }} Order */
/** @typedef {(orders: Order[]) => unknown} Job */

const ownSource = () => readFileSync(new URL(import.meta.url), "utf8");
const words = ownSource().match(/[a-z]{4,}/g) ?? [];
const money = new Intl.NumberFormat("en", { style: "currency", currency: "EUR" });
const collator = new Intl.Collator("en");
let seed = 1;

/** @type {(limit: number) => number} */
const roll = (limit) => {
  seed = (seed * 48271) % 2147483647;
  return seed % limit;
};

/** @type {(number: number) => Order} */
const makeOrder = (number) => ({
  number,
  customer: words[roll(words.length)],
  note: Array.from({ length: 8 }, () => words[roll(words.length)]).join(" "),
  cents: roll(100_000),
  placed: new Date(1.6e12 + roll(1e8) * 1000),
});

/** @type {Job} */
const serialise = (orders) => [JSON.parse(JSON.stringify(orders)), deserialize(serialize(orders))];

/** @type {Job} */
const archive = (orders) => {
  const packed = gzipSync(JSON.stringify(orders));
  const cipher = createCipheriv("aes-256-gcm", randomBytes(32), randomBytes(12));
  const digest = createHash("sha256").update(gunzipSync(packed)).digest("hex");
  return [cipher.update(packed).toString("base64"), brotliCompressSync(digest)];
};

/** @type {Job} */
const search = (orders) => {
  /** @type {Map<string, number>} */
  const counts = new Map();
  for (const word of orders.flatMap(({ note }) => note.replace(/(\w+)er\b/g, "$1").split(" "))) {
    counts.set(word, (counts.get(word) ?? 0) + 1);
  }
  return [...counts.keys()].sort(collator.compare);
};

/** @type {Job} */
const route = (orders) =>
  orders.map(({ customer, note }) => {
    const query = new URLSearchParams({ note });
    return new URL(`file:///orders/${customer}?${query}`).searchParams.get("note");
  });

/** @type {Job} */
const render = async (orders) => {
  const lines = orders.map(({ placed, cents }) => placed.toUTCString() + money.format(cents / 100));
  return [await text(Readable.from(lines)), inspect(orders.slice(0, 30)), ownSource()];
};

/** @type {Job} */
const evaluate = (orders) => {
  const product = orders.map(({ cents }) => `${cents + 1}n`).join(" * ");
  return new Script(`String(${product})`).runInThisContext();
};

for (;;) {
  const orders = Array.from({ length: 200 }, (_, number) => makeOrder(number));
  for (const job of [serialise, archive, search, route, render, evaluate]) {
    await job(orders);
  }
  writeSync(1, ".");
}
