// The list that a run would make under other terms. It follows campaign/allocation.py and assignment.py step by
// step. A row stands for `weight` customers, and a pair (row, offer) has the index row * offerCount + offer.
function allocator(data) {
  const { size, offers, constants } = data;
  const offerCount = offers.length;
  const column = (name) => {
    const packed = data.columns[name] ?? 0;
    if (typeof packed === "number") return new Float64Array(size).fill(packed);
    return new Float32Array(Uint8Array.from(atob(packed), (letter) => letter.charCodeAt(0)).buffer);
  };
  const byPair = (name) => {
    const columns = offers.map((_, offer) => column(`${name}_${offer}`));
    return Float64Array.from({ length: size * offerCount }, (_, pair) => columns[pair % offerCount][rowOf(pair)]);
  };
  const rowOf = (pair) => Math.floor(pair / offerCount);
  let value; // by row, under the terms at hand
  const [risk, ownValue, weight, owner, side] = ["risk", "value", "weight", "owner", "side"].map(column);
  const [learned, contactCost, offerCost, noise] = ["reduction", "contact_cost", "offer_cost", "noise"].map(byPair);
  const ownerCount = owner.reduce((most, each) => Math.max(most, each), 0) + 1;
  const uses = (limit, pair, cost) =>
    limit.offer !== null && limit.offer !== pair % offerCount ? 0 : limit.key === "budget" ? cost[pair] : 1;

  // `values` has one for each of data.fields.
  function allocate(values) {
    const fields = data.fields.map((field, place) => ({ ...field, place, size: values[place] }));
    const ofOffers = (key) => fields.filter((field) => field.key === key);
    const charge = (field, amount) => (field.formula === null ? field.size : field.size * amount);
    const [contact, gift, rates] = ["contact_cost", "offer_cost", "save_rate"].map(ofOffers);
    const [flatValue] = ofOffers("customer_value");
    value = flatValue ? new Float64Array(size).fill(flatValue.size) : ownValue;
    const isMeasured = rates[0].size === null;
    const atRates = (given) => learned.map((own, pair) => own * 0 + given[pair % offerCount] * risk[rowOf(pair)]);
    const costOf = (reduction) =>
      reduction.map((lowered, pair) => {
        const offer = pair % offerCount;
        const accepts = offers[offer].ifStays ? 1 - risk[rowOf(pair)] + lowered : 1;
        return charge(contact[offer], contactCost[pair]) + charge(gift[offer], offerCost[pair]) * accepts;
      });
    const set = fields.filter((field) => field.size !== null);
    const terms = {
      limits: set.filter((field) => ["budget", "max_contacts"].includes(field.key)),
      perOwner: set.find((field) => field.key === "max_contacts_per_owner"),
      controlShare: data.controlShare,
      tested: new Set(),
      isDrawn: isMeasured && offers.some((offer) => offer.error),
    };
    const reduction = isMeasured ? learned : atRates(rates.map((rate) => rate.size));
    const cost = costOf(reduction);
    let list = solve(reduction, cost, terms);

    // A low estimate must not end the evidence that could correct it.
    if (isMeasured && data.controlShare) {
      const hoped = atRates(offers.map((offer) => offer.assumed)).map((each, pair) => (learned[pair] >= 0 ? each : NaN));
      const full = solve(hoped, costOf(hoped), terms).contacts;
      const least = Math.min(full, Math.max(constants.smallestTest, Math.round(constants.testShare * full)));
      if (list.contacts < least) {
        const tested = hopeful(hoped, costOf(hoped), list.placed, 2 * (least - list.contacts));
        const mixed = reduction.map((own, pair) => (tested.has(rowOf(pair)) ? hoped[pair] : own));
        list = { ...solve(mixed, costOf(mixed), { ...terms, tested }), isTest: true };
      }
    }
    const total = (of) => list.taken.reduce((sum, [pair, count]) => sum + count * of(pair), 0);
    return {
      ...list,
      cost: total((pair) => cost[pair]),
      profit: total((pair) => reduction[pair] * value[rowOf(pair)] - cost[pair]),
      byOffer: offers.map((_, offer) => total((pair) => pair % offerCount === offer)),
    };
  }

  // The rows with no place yet that would earn most at these reductions, up to `count` customers.
  function hopeful(reduction, cost, placed, count) {
    const profit = (pair) => reduction[pair] * value[rowOf(pair)] - cost[pair];
    const pairs = [...risk.keys()].filter((row) => !placed.has(row)).map((row) => bestPair(row, profit));
    const paying = pairs.filter((pair) => profit(pair) > 0).sort((a, b) => profit(b) - profit(a));
    return new Set(paying.map(rowOf).filter((row) => (count -= weight[row]) >= 0));
  }

  // Offers often tie at their prices. A slight perturbation lets a price split the tied customers between them.
  function jittered({ profit, paying, rows }) {
    const sorted = Float64Array.from(paying, (pair) => profit[pair]).sort();
    const scale = (constants.jitter * (sorted[(sorted.length - 1) >> 1] + sorted[sorted.length >> 1])) / 2;
    const roots = [2, 3, 5, 7, 11, 13, 17, 19, 23, 29, 31, 37].slice(0, offerCount).map(Math.sqrt);
    const shaken = profit.slice();
    rows.forEach((row, place) => {
      const uniform = roots.map((root) => (place * root) % 1);
      const mean = uniform.reduce((a, b) => a + b) / offerCount;
      uniform.forEach((each, offer) => (shaken[row * offerCount + offer] += scale * (each - mean)));
    });
    return shaken;
  }

  function solve(reduction, cost, terms) {
    const profit = reduction.map((each, pair) => (each >= 0 ? each * value[rowOf(pair)] - cost[pair] : -Infinity));
    const paying = [...profit.keys()].filter((pair) => profit[pair] > 0);
    const problem = { ...terms, profit, cost, paying, rows: [...new Set(paying.map(rowOf))] };
    const varies = (limit) => paying.some((pair) => uses(limit, pair, cost) !== uses(limit, paying[0], cost));
    if (!terms.limits.some(varies)) return walk(problem, profit);
    const shaken = jittered(problem);
    const prices = limitPrices({ ...problem, profit: shaken });
    const priced = (prices.some(Boolean) ? shaken : profit).map((own, pair) =>
      terms.limits.reduce((left, limit, place) => left - prices[place] * uses(limit, pair, cost), own),
    );
    let list = walk(problem, priced);
    if (!terms.controlShare && !list.controls && list.contacts <= constants.exactContacts) {
      list = improved(problem, priced, list);
    }
    // Where two limits bind at once, the walk reaches only one of them.
    const used = (limit) => list.taken.reduce((sum, [pair, count]) => sum + count * uses(limit, pair, cost), 0);
    const full = terms.limits.filter((limit) => used(limit) >= 0.995 * limit.size);
    return { ...list, binding: [...new Set([...list.binding, ...full])] };
  }

  // Each round ends where a limit is reached. A control gets a place only if a contact would have.
  function walk({ profit, cost, rows, limits, perOwner, tested, isDrawn }, priced) {
    const isOpen = new Uint8Array(profit.length).fill(1);
    const left = limits.map((limit) => limit.size * (1 + 1e-7) + constants.slack);
    const room = new Float64Array(ownerCount).fill(perOwner?.size ?? Infinity);
    const waiting = Float64Array.from(weight);
    const error = Math.hypot(...offers.map((offer) => offer.error)) / Math.sqrt(offerCount);
    const list = { taken: [], contacts: 0, controls: 0, binding: [], placed: new Set() };
    const isPaying = (pair) => isOpen[pair] && profit[pair] > 0;
    const drawn = (row, best) => {
      const stake = Math.abs(risk[row] * value[row]);
      const temperature = Math.max(constants.temperature * stake * error, 1e-9);
      const mayPay = (pair) => isOpen[pair] && profit[pair] + stake * offers[pair % offerCount].error > 0;
      const worth = (pair) => (profit[pair] > 0 ? priced[pair] : Math.min(priced[pair], priced[best] + profit[pair]));
      return bestPair(row, (pair) => (mayPay(pair) ? worth(pair) / temperature + noise[pair] : -Infinity));
    };
    for (let reached = true; reached; ) {
      reached = null;
      const pairs = rows.map((row) => (waiting[row] ? bestPair(row, (p) => (isPaying(p) ? priced[p] : -Infinity)) : -1));
      for (const best of pairs.filter((pair) => pair >= 0).sort((a, b) => priced[b] - priced[a])) {
        const row = rowOf(best);
        const pair = isDrawn ? drawn(row, best) : best;
        const isControl = side[row] & (tested.has(row) ? 2 : 1);
        let count = Math.min(isControl ? 1 : waiting[row], room[owner[row]]);
        if (!count && !list.binding.includes(perOwner)) list.binding.push(perOwner);
        limits.forEach((limit, place) => {
          const fitting = Math.floor(left[place] / uses(limit, pair, cost));
          if (fitting < count) [count, reached] = [fitting, limit];
        });
        if (count) list.placed.add(row);
        if (isControl) list.controls += count * waiting[row];
        else if (count) {
          list.taken.push([pair, count]);
          list.contacts += count;
          room[owner[row]] -= count;
          limits.forEach((limit, place) => (left[place] -= count * uses(limit, pair, cost)));
        }
        waiting[row] = reached ? waiting[row] - count : 0;
        if (reached) break;
      }
      if (reached) {
        if (!list.binding.includes(reached)) list.binding.push(reached);
        const rest = left[limits.indexOf(reached)]; // those who still fit may pass one who does not
        isOpen.forEach((_, pair) => uses(reached, pair, cost) > rest && (isOpen[pair] = 0));
      }
    }
    return list.contacts ? list : { ...list, controls: 0, placed: new Set() };
  }

  function bestPair(row, worth) {
    let [best, most] = [-1, -Infinity];
    for (let pair = row * offerCount; pair < (row + 1) * offerCount; pair++) {
      const own = worth(pair);
      if (own > most) (best = pair), (most = own);
    }
    return best;
  }

  // The price of a unit of each limit, which minimises the Lagrangian dual.
  function limitPrices({ profit, cost, rows, paying, limits, perOwner, controlShare }) {
    const sizes = limits.map((limit) => limit.size / (1 - controlShare) + constants.slack);
    const used = limits.map((limit) => Float64Array.from(profit, (_, pair) => uses(limit, pair, cost)));
    const worth = new Float64Array(profit.length).fill(-Infinity);
    const worthOf = (pair) => worth[pair];
    const dual = (prices) => {
      for (const pair of paying) {
        worth[pair] = profit[pair];
        for (let place = 0; place < prices.length; place++) worth[pair] -= (prices[place] / sizes[place]) * used[place][pair];
      }
      const taken = rows.map((row) => bestPair(row, worthOf)).filter((pair) => worth[pair] > 0);
      if (perOwner) taken.sort((a, b) => worth[b] - worth[a]);
      const room = new Float64Array(ownerCount).fill(perOwner ? perOwner.size / (1 - controlShare) : Infinity);
      const slope = prices.map(() => 1);
      let height = prices.reduce((a, b) => a + b);
      for (const pair of taken) {
        const count = Math.min(weight[rowOf(pair)], Math.floor(room[owner[rowOf(pair)]]));
        room[owner[rowOf(pair)]] -= count;
        height += count * worth[pair];
        for (let place = 0; place < prices.length; place++) slope[place] -= (count * used[place][pair]) / sizes[place];
      }
      return { height, slope };
    };
    return minimised(dual, limits.length).map((price, place) => price / sizes[place]);
  }

  // The ellipsoid method, for a convex function whose minimum lies between 0 and its height at 0 on every axis.
  function minimised(convex, count) {
    const axes = [...Array(count).keys()];
    let best = { point: axes.map(() => 0), ...convex(axes.map(() => 0)) };
    let centre = axes.map(() => best.height / 2);
    let shape = axes.map((row) => axes.map((each) => (row === each ? (count * best.height ** 2) / 4 : 0)));
    const dot = (a, b) => a.reduce((sum, each, axis) => sum + each * b[axis], 0);
    for (let step = 0; step < Math.min(1500, 50 * count * count); step++) {
      const negative = centre.findIndex((each) => each < 0);
      const found = negative < 0 ? convex(centre) : { slope: axes.map((axis) => -(axis === negative)) };
      if (found.height < best.height) best = { point: centre, ...found };
      const direction = shape.map((row) => dot(row, found.slope));
      const gap = Math.sqrt(dot(direction, found.slope));
      if (!(gap > (negative < 0 ? 1e-8 * best.height : 0))) break;
      centre = centre.map((each, axis) => each - direction[axis] / gap / (count + 1));
      const [growth, cut] = count > 1 ? [count ** 2 / (count ** 2 - 1), 2 / (count + 1)] : [1, 0.75];
      shape = shape.map((row, a) => row.map((each, b) => growth * (each - (cut * direction[a] * direction[b]) / gap ** 2)));
    }
    return best.point;
  }

  // A run solves a short list exactly. This takes the best of many greedy lists, each in a slightly shaken order.
  function improved({ profit, cost, paying, limits, perOwner }, priced, walked) {
    const seen = new Float64Array(ownerCount);
    const isNearTop = (pair) => !perOwner || ++seen[owner[rowOf(pair)]] <= offerCount * (3 * perOwner.size + 20);
    const likeliest = [...paying].sort((a, b) => priced[b] - priced[a]).filter(isNearTop);
    const pairs = likeliest.slice(0, offerCount * (3 * walked.contacts + 100));
    const earned = (list) => list.taken.reduce((sum, [pair, count]) => sum + count * profit[pair], 0);
    const order = new Float64Array(profit.length);
    let [best, most, seed] = [walked, earned(walked), 1];
    const random = () => (seed = (seed * 16807) % 2147483647) / 2147483647;
    for (let tries = Math.min(1500, 150000 / pairs.length); tries > 0; tries--) {
      const [shake, dearness] = [random() ** 2, 0.8 + 0.4 * random()];
      for (const pair of pairs) order[pair] = profit[pair] * (1 + shake * (random() - 0.5)) - dearness * (profit[pair] - priced[pair]);
      const left = limits.map((limit) => limit.size * (1 + 1e-7) + constants.slack);
      const room = new Float64Array(ownerCount).fill(perOwner?.size ?? Infinity);
      const [list, placed] = [{ ...walked, taken: [], contacts: 0 }, new Set()];
      for (const pair of pairs.sort((a, b) => order[b] - order[a])) {
        const row = rowOf(pair);
        let count = placed.has(row) ? 0 : Math.min(weight[row], room[owner[row]]);
        limits.forEach((limit, place) => (count = Math.min(count, Math.floor(left[place] / uses(limit, pair, cost)))));
        if (!count) continue;
        placed.add(row);
        list.taken.push([pair, count]);
        list.contacts += count;
        room[owner[row]] -= count;
        limits.forEach((limit, place) => (left[place] -= count * uses(limit, pair, cost)));
      }
      if (earned(list) > most) [best, most] = [list, earned(list)];
    }
    return best;
  }

  return allocate;
}
