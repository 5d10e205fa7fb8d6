// Keeps the page in step with the form, so that no figure outlasts the values that it came from.

const NO_PATIENT =
  "Nothing has been entered, so these are no patient's predictions. " +
  "They are what the model gives a record in which every value is blank.";

// A form's own properties are hidden by any field of the same name, so none is used here.
const part = (name) => document.getElementById(`calculator-${name}`);
const model = JSON.parse(part("model").textContent);
const run = runner(model.steps);
const plainNumber = new RegExp(model.plain_number);
const controls = model.fields.map((_, place) => part(place));
const whole = part("whole");
let shownFor = null;

function showMessages(patient, problems) {
  controls.forEach((control, place) => {
    const isEmpty = Number.isNaN(patient.readings[place].value);
    const isCode = !isEmpty && patient.isBlank(model.fields[place]);
    const remark = isCode ? "This is the study's code for a blank." : "";
    part(`${place}-message`).textContent = problems[place] ?? remark;
    control.setAttribute("aria-invalid", Boolean(problems[place]));
    control.parentNode.classList.toggle("blank", isEmpty);
  });
}

function showStatus(kind, text) {
  part("status").className = kind;
  part("status").textContent = text;
}

function showResults(patient, alternatives) {
  part("results").append(...model.results.map((result) => cardOf(result, patient, alternatives)));
}

// The figures for an empty form are shown only when they are asked for.
function update(isAsked) {
  const readings = controls.map((control) => readControl(control, plainNumber));
  const state = JSON.stringify(readings);
  if (state === shownFor && !isAsked) return;
  shownFor = state;
  part("results").replaceChildren();
  part("remarks").replaceChildren();

  const patient = new Patient(model, run, readings);
  const problems = patient.problems((variable) => refusalOf(patient, variable));
  const isRefused = problems.some(Boolean) || patient.values.get(model.faults) > 0;
  const isEmpty = !isRefused && model.fields.every((field) => patient.isBlank(field));
  showMessages(patient, problems);
  whole.classList.toggle("empty", isEmpty && !isAsked);
  part("meaning").hidden = isRefused || isEmpty;
  if (isRefused) {
    const wrong = model.fields.filter((_, place) => problems[place]).map((field) => field.title);
    showStatus("warning", `No prediction. Correct ${wrong.join("; ") || "the values above"}.`);
  } else if (!isEmpty) {
    showStatus("", "Predictions for this patient:");
    part("remarks").append(...unsureOf(patient), ...gapsOf(patient));
    showResults(patient, patient.alternatives());
  } else if (isAsked) {
    showStatus("warning", NO_PATIENT);
    part("remarks").append(...unsureOf(patient));
    showResults(patient, null);
  } else {
    showStatus("note", "The predictions appear here as you fill in the form.");
  }
}

// A date that is half typed sends no input event, and nor does a form that a browser refills.
for (const kind of ["input", "change", "keyup", "focusout", "pageshow"]) {
  addEventListener(kind, () => update(false));
}
whole.addEventListener("submit", (event) => {
  event.preventDefault();
  update(true);
  const firstWrong = whole.querySelector("[aria-invalid=true]");
  (firstWrong ?? part("status")).focus();
  if (!firstWrong) part("status").scrollIntoView();
});
part("clear").addEventListener("click", () => {
  for (const control of controls) control.value = "";
  shownFor = null;
  update(false);
});
update(false);
part("idle").hidden = true;
whole.hidden = false;
