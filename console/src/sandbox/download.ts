// Saves a reply as a file. The browser holds it first, since a link cannot carry the sandbox's token.

const DOWNLOAD_MAX_BYTES = 1 << 30;
const REVOKE_AFTER_MS = 60_000;

export async function saveAs(name: string, response: Response): Promise<void> {
  let size = 0;
  let failure: Error | undefined;
  const limit = new TransformStream<Uint8Array, Uint8Array>({
    transform(chunk, controller) {
      size += chunk.length;
      if (size <= DOWNLOAD_MAX_BYTES) return controller.enqueue(chunk);
      failure = new Error("It is over 1 GiB, which is the most that the console downloads. Use the hutch command.");
      controller.error(failure);
    },
  });
  // With this type no browser renders it, whatever its name or content.
  const headers = { "Content-Type": "application/octet-stream" };
  const blob = await new Response(response.body?.pipeThrough(limit), { headers }).blob().catch((error) => {
    throw failure ?? error;
  });
  const link = document.createElement("a");
  link.href = URL.createObjectURL(blob);
  link.download = name;
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), REVOKE_AFTER_MS);
}
