import { useCallback, useEffect, useMemo, useRef, useState } from "preact/hooks";

export interface Resource<T> {
  /** The last value that loaded. It stays while a later attempt fails. */
  data?: T;
  error?: Error;
  reload: () => void;
}

export function asError(thrown: unknown): Error {
  return thrown instanceof Error ? thrown : new Error(String(thrown));
}

/**
 * Loads a value, afresh whenever `inputs` change. With `everyMs` it loads again that long after each reply, so slow
 * replies never pile up, but not while the tab is hidden.
 */
export function useResource<T>(
  load: (signal: AbortSignal) => Promise<T>,
  inputs: unknown[],
  everyMs?: number,
): Resource<T> {
  const subject = useMemo(() => ({}), inputs);
  const [state, setState] = useState<{ subject?: object; data?: T; error?: Error }>({});
  const [reloads, setReloads] = useState(0);
  const latestLoad = useRef(load);
  latestLoad.current = load;

  useEffect(() => {
    const controller = new AbortController();
    const { signal } = controller;
    let timer: number | undefined;
    const runWhenVisible = () => {
      if (document.hidden) document.addEventListener("visibilitychange", runWhenVisible, { once: true, signal });
      else run();
    };
    const run = async () => {
      try {
        const data = await latestLoad.current(signal);
        if (!signal.aborted) setState({ subject, data });
      } catch (thrown) {
        if (!signal.aborted)
          setState((old) => ({
            subject,
            data: old.subject === subject ? old.data : undefined,
            error: asError(thrown),
          }));
      }
      if (everyMs && !signal.aborted) timer = setTimeout(runWhenVisible, everyMs);
    };
    run();
    return () => {
      controller.abort();
      clearTimeout(timer);
    };
  }, [subject, everyMs, reloads]);

  const reload = useCallback(() => setReloads((count) => count + 1), []);
  return state.subject === subject ? { data: state.data, error: state.error, reload } : { reload };
}
