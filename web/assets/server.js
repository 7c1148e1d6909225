// Talking to the page's server, and telling the operator what came of it.

export class Refused extends Error {
  /** @param {number} status @param {string} message */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** Fails with the server's own words. @param {string} path @param {URLSearchParams} [body] */
export async function request(path, body) {
  const options = { method: body ? "POST" : "GET", body, headers: { Accept: "application/json" } };
  const response = await fetch(path, options).catch(() => {
    throw new Refused(0, "writ does not answer. Check the connection.");
  });
  if (response.status === 401) {
    // The same address now shows the way to sign in.
    location.reload();
  }
  if (!response.ok) {
    const refusal = await response.json().catch(() => ({ message: `The server answered ${response.status}.` }));
    throw new Refused(response.status, refusal.message);
  }
  return response;
}

/** @param {string} path @param {URLSearchParams} fields @returns {Promise<any>} */
export async function post(path, fields) {
  return (await request(path, fields)).json();
}

/** Gets markup that the server has escaped. @param {string} path */
export async function fetchDocument(path) {
  return new DOMParser().parseFromString(await (await request(path)).text(), "text/html");
}

/** @param {string} words @param {"notice" | "problem"} [kind] */
export function say(words, kind = "notice") {
  const place = document.getElementById("message");
  if (place && place.textContent !== words) {
    place.textContent = words;
    place.className = words ? kind : "";
  }
}

/** Loads `path`, or this page again, and says `words` there. @param {string} words @param {"notice" | "problem"} kind @param {string} [path] */
export function sayAfterLoading(words, kind, path) {
  sessionStorage.setItem("message", JSON.stringify([words, kind]));
  if (path) {
    location.replace(path);
  } else {
    location.reload();
  }
}

export function sayWhatWasLeft() {
  const [words, kind] = JSON.parse(sessionStorage.getItem("message") ?? '[""]');
  sessionStorage.removeItem("message");
  say(words, kind);
}
