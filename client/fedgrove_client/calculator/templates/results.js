// Puts a patient's predictions into words. The study's own words only ever become text.

const DRIVERS_SHOWN = 3;

function element(tag, attributes, ...children) {
  const made = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

function paragraph(kind, text) {
  return element("p", { class: kind }, text);
}

function written(number, options) {
  const size = Math.abs(number).toLocaleString("en", options);
  return number < 0 && /[1-9]/.test(size) ? `−${size}` : size;
}

// Returns a figure without its unit. A probability is in percentage points.
function digits(result, value) {
  const { decimals } = result;
  if (decimals === null) return written(value, { maximumSignificantDigits: 3 });
  const places = { minimumFractionDigits: decimals, maximumFractionDigits: decimals };
  return written(result.is_probability ? 100 * value : value, places);
}

function figureWords(result, value) {
  if (result.is_probability && value < 0.001) return "under 0.1%";
  if (result.is_probability && value > 0.999) return "over 99.9%";
  return digits(result, value) + result.suffix;
}

function valueWords(variable, value) {
  if (Number.isNaN(value)) return "left blank";
  if (variable.levels.length) return variable.levels[value];
  // A derived value has more digits than mean anything, and a typed one keeps all of its own.
  const options = { maximumSignificantDigits: variable.is_derived ? 4 : 15, useGrouping: false };
  return written(value, options) + (value === 1 ? variable.suffix_of_one : variable.suffix);
}

function lineOf(result, line, values) {
  const label = element("dt", {}, line.label);
  if (line.why_blank) return [label, element("dd", { class: "note" }, line.why_blank)];
  const [value, low, high] = line.columns.map(([column, step], place) => {
    const number = values.get(step);
    const isLowEnd = place === 1;
    const words = isLowEnd ? digits(result, number) : figureWords(result, number);
    return element("data", { value: number, "data-column": column }, words);
  });
  const figure = [label, element("dd", {}, element("b", {}, value))];
  if (!line.interval) return figure;
  return [...figure, element("dt", {}, line.interval), element("dd", {}, low, " to ", high)];
}

function driverOf(result, patient, { variable, difference }) {
  const size = (difference > 0 ? "+" : "") + digits(result, difference);
  const value = element("b", {}, valueWords(variable, patient.value(variable)));
  const reference = valueWords(variable, variable.reference);
  return element(
    "li",
    {},
    element("data", { value: difference, "data-predictor": variable.name }, size),
    element("span", {}, `${variable.title}: `, value, `, compared with ${reference}`),
  );
}

function driversOf(result, patient, alternatives) {
  if (!result.explained.length) return [];
  const { figure, value, differences } = patient.drivers(result, alternatives);
  const items = differences
    .filter(({ difference }) => /[1-9]/.test(digits(result, difference)))
    .map((driver) => driverOf(result, patient, driver));
  if (!items.length) return [paragraph("note", "No one value, changed alone, would move it.")];
  const stated = figure.steps.length > 1 ? ` (${figureWords(result, value)})` : "";
  const heading = paragraph("note", `What drove ${figure.words}${stated}${result.measured_in}:`);
  const largest = element("ul", {}, ...items.slice(0, DRIVERS_SHOWN));
  const rest = items.slice(DRIVERS_SHOWN);
  if (!rest.length) return [heading, largest];
  const summary = element("summary", {}, `${rest.length} more`);
  return [heading, largest, element("details", {}, summary, element("ul", {}, ...rest))];
}

// Without `alternatives`, the card has no drivers.
function cardOf(result, patient, alternatives) {
  return element(
    "div",
    { class: "result" },
    element("h3", {}, result.title),
    ...(result.warning ? [paragraph("warning", result.warning)] : []),
    element("dl", {}, ...result.lines.flatMap((line) => lineOf(result, line, patient.values))),
    ...result.notes.map((note) => paragraph("note", note)),
    ...(alternatives ? driversOf(result, patient, alternatives) : []),
  );
}

function stated(patient, variables) {
  const words = (variable) => `${variable.title}: ${valueWords(variable, patient.value(variable))}`;
  return variables.map(words).join("; ");
}

function unsureOf(patient) {
  const unsure = patient.model.variables.filter((variable) => patient.isUnsure(variable));
  if (!unsure.length) return [];
  const what = `These predictions are unsure (${stated(patient, unsure)}).`;
  const why = "The study had too few such people to measure the effect.";
  return [paragraph("warning", `${what} ${why}`)];
}

// Says what was left blank, and what was or could not be worked out from the rest.
function gapsOf(patient) {
  const { fields, variables } = patient.model;
  const titles = (some) => some.map((variable) => variable.title).join("; ");
  const blank = fields.filter((field) => patient.isBlank(field));
  const derived = variables.filter((variable) => variable.is_derived);
  const unknown = derived.filter((variable) => patient.isBlank(variable));
  const workedOut = derived.filter((variable) => !patient.isBlank(variable));

  const gaps = [];
  if (blank.length) gaps.push(`Left blank (${blank.length} of ${fields.length}): ${titles(blank)}.`);
  if (unknown.length) gaps.push(`Could not be worked out: ${titles(unknown)}.`);
  const remarks = [];
  if (gaps.length) {
    const meaning = "A blank counts as not recorded, and the figures may change once it is known.";
    remarks.push(paragraph("conclusion caution", `${gaps.join(" ")} ${meaning}`));
  }
  if (workedOut.length) remarks.push(paragraph("", `Worked out: ${stated(patient, workedOut)}.`));
  return remarks;
}

function refusalOf(patient, variable) {
  if (!variable.is_derived || variable.levels.length) return variable.refusal;
  const value = valueWords(variable, patient.value(variable));
  return `${variable.title} would be ${value}. ${variable.refusal}`;
}
