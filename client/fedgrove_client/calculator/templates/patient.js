// Reads one patient from the form, and works out all that the page says of them.

// A comma before three digits may be a decimal mark, or may separate thousands.
const AMBIGUOUS_COMMA = /^[+-]?[1-9]\d{0,2},\d{3}$/;

// Returns {value} as `Program.read` describes it, or {problem} in a sentence.
function readControl(control, plainNumber) {
  if (control.type === "date" && !control.validity.valid) {
    return { problem: "Give a whole date, with a year of four digits." };
  }
  if (control.tagName === "SELECT") {
    return { value: control.selectedIndex > 0 ? control.selectedIndex - 1 : NaN };
  }
  const text = control.value.trim().replace("−", "-");
  if (!text) return { value: NaN };
  if (control.type === "date") return { value: Number(text.replaceAll("-", "")) };
  // Many phones offer only a comma for the decimal mark.
  const pointed = text.replace(",", ".");
  if (AMBIGUOUS_COMMA.test(text)) {
    return { problem: `Write ${text.replace(",", "")} or ${pointed}, whichever you mean.` };
  }
  if (!plainNumber.test(pointed) || !Number.isFinite(Number(pointed))) {
    return { problem: "Give a number alone, or leave this blank." };
  }
  return { value: Number(pointed) };
}

class Patient {
  // `readings` holds what `readControl` gave for each of the model's fields.
  constructor(model, run, readings) {
    this.model = model;
    this.run = run;
    this.readings = readings;
    this.cells = model.fields.map((field, place) => [field.cell, readings[place].value ?? NaN]);
    this.values = run(this.cells);
  }

  value(variable) {
    return this.values.get(variable.step);
  }

  isBlank(variable) {
    return Number.isNaN(this.value(variable));
  }

  isUnsure(variable) {
    return variable.unsure.includes(this.isBlank(variable) ? null : this.value(variable));
  }

  // Returns each field's problem, if it has one. A derived value's problem goes to the fields that
  // it comes from, unless one of them already has a problem.
  problems(describe) {
    const problems = this.readings.map((reading) => reading.problem);
    for (const variable of this.model.variables) {
      const isRefused = this.values.get(variable.check) === 1;
      if (isRefused && !variable.fields.some((place) => problems[place])) {
        for (const place of variable.fields) problems[place] = describe(variable);
      }
    }
    return problems;
  }

  // Returns, for each predictor, every step's value had that one predictor its reference value.
  // What is derived from it follows, and is not refused if it then leaves its range.
  alternatives() {
    return this.model.variables
      .filter((variable) => variable.reference !== null)
      .filter((variable) => variable.reference !== this.value(variable))
      .map((variable) => {
        const given = [...this.cells, [variable.step, variable.reference], [this.model.faults, 0]];
        return { variable, values: this.run(given) };
      });
  }

  // Returns the figure to explain, and each predictor's difference in it, with the largest first.
  // Of several cumulative chances, the one nearest to a half has the most room to move.
  drivers(result, alternatives) {
    const sum = (figure, values) => figure.steps.reduce((all, step) => all + values.get(step), 0);
    const distance = (figure) => Math.abs(sum(figure, this.values) - 0.5);
    const [figure] = [...result.explained].sort((a, b) => distance(a) - distance(b));
    const value = sum(figure, this.values);
    const differences = alternatives.map(({ variable, values }) => ({
      variable,
      difference: value - sum(figure, values),
    }));
    differences.sort((a, b) => Math.abs(b.difference) - Math.abs(a.difference));
    return { figure, value, differences };
  }
}
