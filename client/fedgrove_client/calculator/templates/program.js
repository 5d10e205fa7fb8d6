// Runs the steps that `fedgrove_client.program` makes. It holds operators, and no model's formula.
//
// A term is a number, null for a blank, a step's name, or [operator, ...operands]. While a program
// runs, a blank is NaN and a truth value is 0 or 1.

// Each of these gives a blank if an operand is blank, or if its result is not finite.
const STRICT = {
  "+": (a, b) => a + b,
  "-": (a, b) => a - b,
  "*": (a, b) => a * b,
  "/": (a, b) => a / b,
  "=": (a, b) => a === b,
  "<>": (a, b) => a !== b,
  "<": (a, b) => a < b,
  "<=": (a, b) => a <= b,
  ">": (a, b) => a > b,
  ">=": (a, b) => a >= b,
  and: (a, b) => a && b,
  not: (a) => !a,
  abs: Math.abs,
  ceil: Math.ceil,
  exp: Math.exp,
  floor: Math.floor,
  ln: Math.log,
  power: Math.pow,
  sqrt: Math.sqrt,
};

// An array comes as the bytes of little-endian doubles, in base 64.
function doubles(text) {
  const bytes = Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0));
  return new Float64Array(bytes.buffer);
}

function interpolate(x, knots, heights, blank) {
  if (Number.isNaN(x)) return blank;
  const next = knots.findIndex((knot) => x < knot);
  if (next === 0) return heights[0];
  if (next === -1) return heights[heights.length - 1];
  const share = (x - knots[next - 1]) / (knots[next] - knots[next - 1]);
  return heights[next - 1] + share * (heights[next] - heights[next - 1]);
}

// Returns a function that works out the term from a Map of the earlier steps' values.
function compile(term) {
  if (typeof term === "string") return (values) => values.get(term);
  if (!Array.isArray(term)) return () => term ?? NaN;
  const [operator, ...rest] = term;
  const hasTable = ["lookup", "interpolate", "dot"].includes(operator);
  const table = hasTable ? rest.pop() : null;
  const operands = rest.map(compile);
  const [first] = operands;
  switch (operator) {
    case "lookup": {
      const results = new Map(table);
      return (values) => results.get(first(values)) ?? NaN;
    }
    case "interpolate": {
      const [blank, ...points] = doubles(table);
      const knots = points.slice(0, points.length / 2);
      const heights = points.slice(points.length / 2);
      return (values) => interpolate(first(values), knots, heights, blank);
    }
    case "dot": {
      const weights = doubles(table);
      return (values) => first(values).reduce((sum, x, place) => sum + x * weights[place], 0);
    }
    case "vector":
      return (values) => operands.map((operand) => operand(values));
    case "is_null":
      return (values) => Number(Number.isNaN(first(values)));
    case "case":
      return (values) => {
        const last = operands.length - 1;
        for (let place = 0; place < last; place += 2) {
          if (operands[place](values) === 1) return operands[place + 1](values);
        }
        return operands[last](values);
      };
    default:
      return (values) => {
        const numbers = operands.map((operand) => operand(values));
        const result = Number(STRICT[operator](...numbers));
        return numbers.every(Number.isFinite) && Number.isFinite(result) ? result : NaN;
      };
  }
}

// Returns a function from some steps' names and values to a Map of every step's value. A step that
// is given keeps its value, and later steps follow from it.
function runner(steps) {
  const compiled = steps.map(([name, term]) => [name, compile(term)]);
  return (given) => {
    const values = new Map(given);
    for (const [name, step] of compiled) {
      if (!values.has(name)) values.set(name, step(values));
    }
    return values;
  };
}
