// Sends commands to the server one at a time, in order. Each response is a complete frame.

import { $ } from "./dom.js";

async function postCommand(command) {
  const headers = { "Content-Type": "application/json" };
  const request = fetch("command", { method: "POST", headers, body: JSON.stringify(command) });
  const response = await request.catch(() => {
    throw new Error("The demo has stopped. Run glie demo again.");
  });
  if (response.ok) return response.json();
  throw new Error((await response.json()).error);
}

export class Connection {
  queue = [];
  isBusy = false;

  constructor({ onFrame, onPreparing }) {
    Object.assign(this, { onFrame, onPreparing });
  }

  /** Queue `command`, replacing the last queued one if it has the same `coalesceKey`. */
  send(command, coalesceKey) {
    return new Promise((resolve, reject) => {
      if (coalesceKey && this.queue.at(-1)?.coalesceKey === coalesceKey) this.queue.pop().resolve();
      this.queue.push({ command, coalesceKey, resolve, reject });
      if (!this.isBusy) this.processQueue();
    });
  }

  async processQueue() {
    this.isBusy = true;
    $("main").ariaBusy = "true";
    while (this.queue.length) {
      const { command, resolve, reject } = this.queue.shift();
      try {
        const frame = await postCommand(command);
        this.onFrame(frame);
        if (frame.optimum === null) await this.prepare();
        resolve();
      } catch (error) {
        reject(error);
      }
    }
    this.isBusy = false;
    $("main").ariaBusy = "false";
  }

  async prepare() {
    this.onPreparing(true);
    try {
      this.onFrame(await postCommand({ command: "prepare" }));
    } finally {
      this.onPreparing(false);
    }
  }
}
