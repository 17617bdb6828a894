// Shows the list that the planner's fields would give, the lines of churn.toml behind it, and a few scenarios.
function startPlanner(form) {
  const data = JSON.parse(form.dataset.planner);
  const { fields, offers } = data;
  const allocate = allocator(data);
  const inputs = [...form.querySelectorAll("input")];
  const part = (name) => form.querySelector(`[data-part="${name}"]`);
  const published = fields.map((field) => field.value);
  const isRate = (field) => field.key === "save_rate";
  const isLimit = (field) => /^(budget|max_)/.test(field.key);
  const tidy = (number) => Number(number.toPrecision(12));
  const whole = (number) => Math.round(Math.abs(number)).toLocaleString("en-US");
  const [before, after] = JSON.parse(form.dataset.unit);
  const money = (amount) => `${Math.round(amount) < 0 ? "−" : ""}${before}${whole(amount)}${after}`;
  const change = (amount, show) => (Math.round(amount) ? `${amount > 0 ? "+" : ""}${show(amount)}` : "no change");
  const count = (number) => `${number < 0 ? "−" : ""}${whole(number)}`;
  const listedRate = (field) => Math.max(0, Number((offers[field.offer].rate ?? 0).toFixed(2)));
  const replayed = data.hasCampaign ? allocate(published) : null;
  const current = { ...replayed, ...data.listed };

  function fill(values) {
    fields.forEach((field, place) => {
      inputs[place].value = values[place] === null ? "" : tidy(values[place] * (isRate(field) ? 100 : 1));
    });
  }

  // A typed save rate ends the measuring for every offer, so the others take their average on this list.
  function typed() {
    const values = inputs.map((input, place) => (input.value ? tidy(input.valueAsNumber / (isRate(fields[place]) ? 100 : 1)) : null));
    const hasRate = fields.some((field, place) => isRate(field) && values[place] !== null);
    return values.map((value, place) => value ?? (hasRate && isRate(fields[place]) ? listedRate(fields[place]) : null));
  }

  function binding(list) {
    const names = list.binding.map(({ key, offer }) => {
      const name = { budget: "the budget", max_contacts: "the number of contacts" }[key] ?? "each owner's number";
      return offer === null ? name : `${name} for “${offers[offer].name}”`;
    });
    return names.join(" and ") || (list.contacts ? "none, as no further contact pays" : "none, as no contact pays");
  }

  function toml(values) {
    const quoted = (text) => JSON.stringify(text).replaceAll("\x7f", "\\u007f");
    const tables = new Map([["campaign", []]]);
    const add = (offer, line) => {
      const name = offers[offer]?.name;
      const table = name ? `campaign.offers.${/^[\w-]+$/.test(name) ? name : quoted(name)}` : "campaign";
      tables.set(table, [...(tables.get(table) ?? []), line]);
    };
    fields.forEach((field, place) => {
      const { key, offer, formula } = field;
      const value = values[place];
      if (value === published[place]) return;
      if (value === null) add(offer, `# remove the line that sets ${key}`);
      else if (formula !== null) add(offer, `${key} = ${quoted(`${value} * (${formula}${formula.includes("--") ? "\n" : ""})`)}`);
      else if (!isRate(field) || !offers[offer].name) add(offer, `${key} = ${value}`);
      else {
        if (data.isMeasured && offer === 0) add(null, `save_rate = ${value}`);
        add(offer, `assumed_save_rate = ${value}`);
      }
    });
    const changed = [...tables].filter(([, lines]) => lines.length);
    return changed.map(([table, lines]) => [`[${table}]`, ...lines].join("\n")).join("\n\n");
  }

  function show() {
    const wrong = inputs.find((input) => !input.validity.valid);
    const values = wrong ? published : typed();
    const lines = toml(values);
    part("toml").textContent = lines;
    part("paste").hidden = !lines;
    const list = lines ? allocate(values) : current;
    for (const [name, write] of Object.entries({ contacts: count, cost: money, profit: money })) {
      const since = lines ? change(list[name] - current[name], write) : "as listed";
      part(name).textContent = wrong ? "–" : write(list[name]);
      part(`${name}-change`).textContent = wrong || !replayed ? "" : since;
    }
    part("binding").textContent = wrong ? fault(wrong) : description(list);
  }

  function fault(input) {
    const { label } = fields[inputs.indexOf(input)];
    return input.validity.valueMissing ? `Fill in “${label}”.` : `${label}: ${input.validationMessage}`;
  }

  function description(list) {
    const named = offers.map((offer, place) => `${offer.name} ${whole(list.byOffer[place])}`);
    const sentences = [`The limit that binds: ${binding(list)}.`];
    if (offers.length > 1) sentences.push(`By offer: ${named.join(", ")}.`);
    if (list.isTest) sentences.push("Few contacts pay, so some are listed as a test of the save rate.");
    if (list.controls) sentences.push(`Another ${whole(list.controls)} are held back as controls.`);
    return sentences.join(" ");
  }

  function scenarios() {
    const changed = (test, to) => published.map((value, place) => (test(fields[place]) ? to(value, fields[place]) : value));
    const isBudget = (field) => field.key === "budget" && field.offer === null;
    const budget = published[fields.findIndex(isBudget)];
    const doubled = (key) => changed((field) => field.key === key, (cost) => 2 * cost);
    const others = [
      [budget === null ? "Half the spending" : "Half the budget", changed(isBudget, () => Math.round((budget ?? current.cost) / 2))],
      ["No limits", changed(isLimit, () => null)],
      ["Offers cost double", doubled("offer_cost")],
      ["Contacts cost double", doubled("contact_cost")],
      [`Half the save rate${data.isMeasured ? ", for all alike" : ""}`, changed(isRate, (rate, field) => (rate ?? listedRate(field)) / 2)],
    ];
    return [["This list", published], ...others.filter(([, values]) => toml(values))];
  }

  function addScenario([name, values]) {
    const list = values === published ? current : allocate(values);
    const row = part("scenario").content.firstElementChild.cloneNode(true);
    const texts = [name, count(list.contacts), money(list.cost), money(list.profit), binding(list)];
    row.querySelectorAll("button, td").forEach((cell, place) => (cell.textContent = texts[place]));
    row.querySelector("button").addEventListener("click", () => (fill(values), show()));
    part("scenarios").append(row);
  }

  fields.forEach((field, place) => {
    inputs[place].required = !isLimit(field) && !(isRate(field) && data.isMeasured);
    if (isRate(field) && data.isMeasured) inputs[place].placeholder = `learned; now ${Math.round(100 * listedRate(field))}`;
  });
  let pending;
  form.addEventListener("input", () => {
    clearTimeout(pending);
    form.ariaBusy = "true";
    pending = setTimeout(() => (show(), (form.ariaBusy = "false")), 150);
  });
  form.addEventListener("submit", (event) => event.preventDefault());
  fill(published);
  show();
  if (!replayed) return;
  scenarios().forEach(addScenario);
  if (Math.abs(replayed.profit - current.profit) > 0.01 * Math.abs(current.profit) + 0.5) {
    part("gap").textContent = `With nothing changed, the planner gives ${money(replayed.profit)} where the run gave ${money(current.profit)}, so take its figures as rough.`;
  }
}
