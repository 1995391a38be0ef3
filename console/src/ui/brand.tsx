export function Brand() {
  return (
    <div class="brand">
      <svg viewBox="0 0 32 32" aria-hidden="true">
        <rect width="32" height="32" rx="8" fill="#0f766e" />
        <path
          d="M8 15l8-7 8 7v9H8zM13 24v-4a3 3 0 0 1 6 0v4"
          fill="none"
          stroke="#fff"
          stroke-width="2.2"
          stroke-linejoin="round"
        />
      </svg>
      Hutch
    </div>
  );
}
