// Mute, unmute and accept: buttons for someone who may edit the DAG, and commands in a saved report.

const SPANS = { "1h": "1 hour", "6h": "6 hours", "1d": "1 day", "2d": "2 days", "7d": "7 days", "30d": "30 days" };
const EFFECTS = {
  mute: "The monitor sends no alert for any check of it, or for the failures that it explains. They stay listed. A gate still stops, and its callback mentions nobody.",
  unmute: "Every mute with this pattern ends, also one that is planned. The next run posts what they held back.",
  accept: "It is fine as this card shows it. This ends its learned failures, and cannot be undone.",
};

const actionTitle = ({ verb, target, others }) => `${sentence(verb)} ${target}${others.length ? ` and ${whole(others.length)} more` : ""}`;

function askAndSend(site, action) {
  const { verb } = action;
  const problem = h("p.refusal", { role: "alert" });
  const submit = h("button.action.main", sentence(verb));
  async function onsubmit(event) {
    event.preventDefault();
    submit.disabled = true;
    try {
      const said = await sendAction(site, { ...action, ...Object.fromEntries(new FormData(event.target)) });
      await site.refresh();
      dialog.close();
      announce(said);
    } catch (error) {
      problem.textContent = error.message;
      submit.disabled = false;
    }
  }
  const spans = Object.entries(SPANS).map(([value, label]) => h("option", { value, selected: value === "2d" && "" }, label));
  const dialog = h(
    "dialog",
    { "aria-label": sentence(verb), onclose: () => dialog.remove() },
    h(
      "form",
      { onsubmit },
      h("h2", actionTitle(action)),
      h("p.faint", EFFECTS[verb]),
      h("label", "Reason", h("input", { name: "reason", required: "", maxlength: 500, autocomplete: "off" })),
      verb === "mute" && h("label", "For", h("select", { name: "span" }, spans)),
      problem,
      h("div.actions", submit, h("button.action", { type: "button", onclick: () => dialog.close() }, "Cancel")),
    ),
  );
  document.body.append(dialog);
  dialog.showModal();
}

function announce(text) {
  const toast = document.getElementById("said");
  toast.textContent = text;
  setTimeout(() => toast.textContent === text && toast.replaceChildren(), 10_000);
}

// `offers` are [verb, command, target], and `source` is the place of their task in `site.sources`.
function actionsOf(offers, source, site, seen = []) {
  const distinct = [...new Map(offers.map((offer) => [offer[1], offer])).values()];
  const verbs = [...new Set(distinct.map(([verb]) => verb))];
  if (!distinct.length) return null;
  if (!site.is_live) {
    return h("details.detail", h("summary", h("b", `To ${verbs.join(" or ")} it`)), h("pre", { tabindex: 0 }, distinct.map(([, command]) => command).join("\n")));
  }
  const task = site.sources?.[source];
  function button(verb) {
    const [target, ...others] = new Set(distinct.filter((offer) => offer[0] === verb).map((offer) => offer[2]));
    const action = { verb, source: task, target, others, seen: verb === "accept" ? seen : [] };
    return h("button.action", { type: "button", "aria-label": actionTitle(action), onclick: () => askAndSend(site, action) }, sentence(verb));
  }
  return site.editable?.includes(task) && h("div.actions", verbs.map(button));
}

const offersOf = (owner, target) => Object.entries(owner?.commands || {}).map(([verb, command]) => [verb, command, target]);
const muteActions = (mute, site) => actionsOf(offersOf(mute, mute.pattern), mute.source, site);

// They act on the whole group. A source's mute quiets what it explains, so those need none.
function findingActions(own, site, followers = []) {
  const findings = [...own, ...followers.flatMap((group) => group.findings)];
  const needs = (finding) => ([verb]) => verb !== "mute" || own.includes(finding) || !finding.context?.upstream;
  const offers = findings.flatMap((finding) => [...offersOf(finding, finding.table).filter(needs(finding)), ...offersOf(finding.muted, finding.muted?.pattern)]);
  return actionsOf(offers, own[0]?.source, site, findings.map(({ table, check, observed }) => ({ table, check, observed })));
}
