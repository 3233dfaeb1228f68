// What a page asks of Airflow's server while it is open. A saved report asks nothing.

const LOOK_SECONDS = { health: 20, run: 5, message: 10 };
const WHOLE_AFTER_MS = 300_000; // reload it all: a mute can end, or a result grow old, without a new version

const readData = async (page) => ({ ...Object.assign(...(await Promise.all([...page.querySelectorAll(".data")].map((block) => unpack(block.textContent))))), readAt: Date.now() });

async function ask(address, options) {
  const answer = await fetch(address, { redirect: "manual", signal: AbortSignal.timeout(120_000), ...options });
  if (answer.status === 401 || answer.type === "opaqueredirect") throw new Error("Your login has ended. Reload the page.");
  return answer;
}

async function askText(address, options) {
  const answer = await ask(address, options);
  const text = await answer.text();
  if (!answer.ok) throw new Error(answer.headers.get("content-type")?.startsWith("text/plain") ? text : `Airflow answered ${answer.status}. Reload the page.`);
  return text;
}

// Gives null if nothing has changed.
async function newerData(data) {
  const asked = queryNow();
  const query = new URLSearchParams(asked);
  if (data.version && asked === data.asked && Date.now() - data.readAt < WHOLE_AFTER_MS) query.set("version", data.version);
  const answer = await ask(`?${query}`);
  if (answer.status === 204) return null;
  // Only the data is parsed: the page's own style would break our security policy.
  const blocks = (await answer.text()).match(/<script type="text\/plain" class="data">[^<]*<.script>/g);
  if (!blocks) throw new Error(`Airflow answered ${answer.status}.`);
  return { ...(await readData(new DOMParser().parseFromString(blocks.join(""), "text/html"))), asked };
}

function sendAction(site, action) {
  const headers = { "Content-Type": "application/json", ...(site.csrf_token && { "X-CSRFToken": site.csrf_token }) };
  return askText("action", { method: "POST", headers, body: JSON.stringify(action) }).catch((error) => {
    const isLost = error instanceof TypeError || error instanceof DOMException || /^Airflow answered 5/.test(error.message);
    throw isLost ? new Error("No answer came, so it may have been saved. Reload the page to see.") : error;
  });
}

const chartsOf = (site, source, part) =>
  site.is_live ? askText(`charts?${new URLSearchParams({ source: site.sources[source], part })}`) : Promise.resolve(document.getElementById(`part-${part}`).textContent);
