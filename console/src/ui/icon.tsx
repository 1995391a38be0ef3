// Line drawings on a grid of 24. They always stand beside a text or in a labelled control.
const PATHS = {
  alert: "M12 4 2.5 20h19zM12 10v4m0 3v.01",
  back: "m14 6-6 6 6 6",
  camera: "M3 8h4l2-3h6l2 3h4v11H3zM12 10a3 3 0 1 0 0 6 3 3 0 0 0 0-6",
  chart: "M5 20v-7m7 7V4m7 16V9",
  check: "m5 13 4 4L19 7",
  close: "M6 6l12 12M18 6 6 18",
  copy: "M9 9h11v11H9zM5 15H4V4h11v1",
  cube: "m12 3 8 4.5v9L12 21l-8-4.5v-9zM4 7.5l8 4.5 8-4.5M12 12v9",
  disk: "M4 6c0-4 16-4 16 0s-16 4-16 0v12c0 4 16 4 16 0V6M4 12c0 4 16 4 16 0",
  download: "M12 4v11m-5-5 5 5 5-5M4 20h16",
  file: "M6 3h8l5 5v13H6zM14 3v5h5",
  folder: "M3 5h6l2 3h10v11H3z",
  fork: "M6 4v4a4 4 0 0 0 4 4h4a4 4 0 0 0 4-4V4M12 12v8",
  grid: "M4 4h6v6H4zm10 0h6v6h-6zM4 14h6v6H4zm10 0h6v6h-6z",
  info: "M12 3a9 9 0 1 0 0 18 9 9 0 0 0 0-18m0 8v5m0-8v.01",
  layers: "m12 3 9 5-9 5-9-5zM3 12.5l9 5 9-5M3 16.5l9 5 9-5",
  leave: "M10 4H5v16h5m5-12 4 4-4 4m4-4H10",
  lock: "M5 11h14v9H5zm3 0V8a4 4 0 0 1 8 0v3",
  menu: "M4 7h16M4 12h16M4 17h16",
  moon: "M20 14A8 8 0 1 1 10 4a7 7 0 0 0 10 10",
  next: "m10 6 6 6-6 6",
  pause: "M9 5v14m6-14v14",
  play: "M7 5v14l12-7z",
  plus: "M12 5v14M5 12h14",
  refresh: "M20 12a8 8 0 1 1-2.5-5.8L20 9m0-5v5h-5",
  screen: "M3 5h18v11H3zm6 15h6m-3-4v4",
  search: "M11 4a7 7 0 1 0 0 14 7 7 0 0 0 0-14m5 12 4 4",
  stop: "M6 6h12v12H6z",
  sun: "M12 8a4 4 0 1 0 0 8 4 4 0 0 0 0-8m0-6v2m0 16v2M2 12h2m16 0h2M5 5l1 1m12 12 1 1M5 19l1-1M18 6l1-1",
  terminal: "m5 7 5 5-5 5m8 1h6",
  trash: "M4 7h16M9 7V4h6v3M6 7l1 13h10l1-13",
  upload: "M12 16V5m-5 5 5-5 5 5M4 20h16",
};

export type IconName = keyof typeof PATHS;

export function Icon({ name }: { name: IconName }) {
  return (
    <svg class="icon" viewBox="0 0 24 24" aria-hidden="true">
      <path d={PATHS[name]} />
    </svg>
  );
}
