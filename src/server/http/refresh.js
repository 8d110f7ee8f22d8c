// Swaps in the latest content, which keeps the scroll position and outlasts a restart of the broker.
async function refresh() {
  if (!document.hidden && getSelection().isCollapsed) {
    const page = await fetch(location.href)
      .then((reply) => reply.text())
      .catch(() => "");
    const content = new DOMParser().parseFromString(page, "text/html").querySelector("main");
    if (content) document.querySelector("main").replaceWith(content);
    document.getElementById("stale").hidden = Boolean(content);
  }
  setTimeout(refresh, 2000);
}
setTimeout(refresh, 2000);
