// Asking the service, and telling what went wrong in words for someone on the page.
// URLs are relative, so the page also works below a proxy's prefix.

export async function ask(url, request) {
  const reply = await fetch(url, request).catch(() => {
    throw new Error("The service did not answer. Check that it is still running, and try again.");
  });
  const content = await reply.json().catch(() => null);
  if (reply.ok && content) return content;
  throw new Error(
    content?.detail?.replace("The encoded image", "This file") ??
      `The reply, with status ${reply.status}, was cut short or came from a proxy. Try again.`,
  );
}

// A copy in memory, which can be sent again even if the file is moved or edited meanwhile.
export async function readPhoto(file, { max_megabytes }) {
  if (file.size > max_megabytes * 1e6) {
    throw new Error(
      `This file is over the limit of ${max_megabytes} MB. Choose a smaller one, or start the ` +
        "service with a higher --max-megabytes.",
    );
  }
  const content = await file.arrayBuffer().catch(() => {
    throw new Error("This can't be read as a file. Choose one photo that you can open.");
  });
  return new File([content], file.name);
}

export function predict(photo, options, signal) {
  const body = new FormData(); // The errors for a bare body explain how a program sends one.
  body.append("file", photo, "photo");
  return ask(`predict?${new URLSearchParams(options)}`, { method: "POST", body, signal });
}

// The API's reply at a higher threshold. That holds for a picture that ran whole, because the
// model applies its threshold last, to float32 scores.
export function narrowed({ preview, tiled, ...reply }, threshold) {
  const passes = ({ confidence }) => Math.fround(confidence) >= Math.fround(threshold);
  const detections = reply.detections.filter(passes);
  const truncated = reply.truncated && detections.length === reply.detections.length;
  return { ...reply, truncated, detections };
}
