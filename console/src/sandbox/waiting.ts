// Waits that end early, by throwing, when their signal is aborted.

function until(signal: AbortSignal, start: (done: () => void, over: AbortSignal) => void): Promise<void> {
  signal.throwIfAborted();
  const over = new AbortController();
  return new Promise<void>((resolve, reject) => {
    signal.addEventListener("abort", () => reject(signal.reason), { signal: over.signal });
    start(resolve, over.signal);
  }).finally(() => over.abort());
}

export const sleep = (ms: number, signal: AbortSignal) => until(signal, (done) => setTimeout(done, ms));

/**
 * Runs a stream while the page can be seen. A browser has six connections to a host for all of its tabs, so a hidden
 * page gives its streams up. The work is started again when the page is back, and must go on from where it was.
 */
export async function whileVisible(signal: AbortSignal, work: (signal: AbortSignal) => Promise<void>): Promise<void> {
  for (;;) {
    if (document.hidden)
      await until(signal, (done, over) => document.addEventListener("visibilitychange", done, { signal: over }));
    const hidden = new AbortController();
    const onChange = () => hidden.abort();
    document.addEventListener("visibilitychange", onChange);
    try {
      return await work(AbortSignal.any([signal, hidden.signal]));
    } catch (error) {
      if (signal.aborted || !hidden.signal.aborted) throw error;
    } finally {
      document.removeEventListener("visibilitychange", onChange);
    }
  }
}

/** Runs tasks one after another. */
export class Queue {
  private last: Promise<unknown> = Promise.resolve();

  run<T>(task: () => Promise<T>): Promise<T> {
    const result = this.last.then(task);
    this.last = result.catch(() => {});
    return result;
  }
}
