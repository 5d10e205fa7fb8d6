"""A program as a PMML 4.4 document.

Its steps are derived fields and its predictions are output fields. PMML wants a model as well, so
there is a regression that passes the first prediction through.
"""

import re
from importlib import metadata
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from fedgrove_client.program.steps import UNREADABLE, InputColumn, Program, spellings
from fedgrove_shared.errors import UserError
from fedgrove_shared.study.expression import Expression
from fedgrove_shared.variables import Date, Number

_NAMESPACES = {
    "xmlns": "http://www.dmg.org/PMML-4_4",
    "xmlns:data": "http://jpmml.org/jpmml-model/InlineTable",
}
"""A table's cells may have any names, but JPMML loads those of the second far more quickly."""
_DOUBLE = {"optype": "continuous", "dataType": "double"}
_TEXT = {"optype": "categorical", "dataType": "string"}
_DATE = r"^(\d{4})-(\d{2})-(\d{2}).*$"
_FUNCTIONS = {
    "=": "equal",
    "<>": "notEqual",
    "<": "lessThan",
    "<=": "lessOrEqual",
    ">": "greaterThan",
    ">=": "greaterOrEqual",
    "is_null": "isMissing",
    "power": "pow",
}
"""Other operators have PMML's own names."""
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def as_pmml(program: Program, notice: str) -> str:
    columns = [source.column for source in program.sources.values()]
    if both := sorted(program.outputs.keys() & columns):
        raise UserError(
            f"{both[0]!r} names both a column and a prediction, which PMML cannot tell apart. "
            "Export the model as SQL."
        )
    root = Element("PMML", _NAMESPACES, version="4.4")
    header = SubElement(root, "Header", description=notice)
    SubElement(header, "Application", name="fedgrove", version=metadata.version("fedgrove"))
    dictionary = SubElement(root, "DataDictionary")
    model = SubElement(root, "RegressionModel", functionName="regression")
    schema = SubElement(model, "MiningSchema")
    output = SubElement(model, "Output")
    steps = SubElement(model, "LocalTransformations")

    for name, source in program.sources.items():
        treatment = "returnInvalid" if isinstance(source.variable, Number) else "asIs"
        SubElement(schema, "MiningField", name=source.column, invalidValueTreatment=treatment)
        SubElement(steps, "DerivedField", _DOUBLE, name=name).append(_reading(dictionary, source))
    for name, term in program.steps.items():
        SubElement(steps, "DerivedField", _DOUBLE, name=name).append(_element(term))
    for column, term in program.outputs.items():
        field = SubElement(output, "OutputField", _DOUBLE, name=column, feature="transformedValue")
        field.append(_element(term))
    table = SubElement(model, "RegressionTable", intercept="0")
    SubElement(
        table, "NumericPredictor", name=next(iter(program.outputs.values())).value, coefficient="1"
    )

    indent(root, " ")
    document = tostring(root, "unicode")
    if letter := _NOT_XML.search(document):
        raise UserError(f"A name or a level in the study has {letter[0]!r}, which XML cannot hold.")
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{document}\n'


def _reading(dictionary: Element, source: InputColumn) -> Element:
    """Declare the column, and return its value as a number."""
    field = SubElement(dictionary, "DataField", name=source.column)
    meanings = spellings(source)
    value = Element("FieldRef", field=source.column)
    if isinstance(source.variable, Number):
        field.attrib |= _DOUBLE
    elif isinstance(source.variable, Date):
        field.attrib |= _TEXT
        digits = _apply("replace", value, _constant(_DATE, "string"), _constant("$1$2$3", "string"))
        shaped = _apply("matches", value, _constant(_DATE, "string"))
        read = _apply("if", shaped, digits, _constant(repr(UNREADABLE), "string"))
        value = _apply("if", _apply("isNotMissing", value), read)
    else:
        field.attrib |= _TEXT
        levels = [(text, str(level)) for text, level in meanings.items() if level is not None]
        value = _table(source.column, levels)
        value.set("defaultValue", repr(UNREADABLE))
    for text, level in meanings.items():
        SubElement(field, "Value", value=text, property="missing" if level is None else "valid")
    return value


def _element(node: Expression) -> Element:
    match node.operator:
        case "column":
            return Element("FieldRef", field=node.value)
        case "literal" if node.is_blank:
            return Element("Constant", dataType="double", missing="true")
        case "literal":
            return _constant(repr(node.value), "double")
        case "lookup":
            return _table(node.operands[0].value, [(repr(k), repr(v)) for k, v in node.value])
        case "case":
            *parts, result = map(_element, node.operands)
            for condition, chosen in zip(parts[-2::-2], parts[::-2], strict=True):
                result = _apply("if", condition, chosen, result)
            return result
        case "floor" | "ceil":
            return _whole(node.operator, *node.operands)
    return _apply(_FUNCTIONS.get(node.operator, node.operator), *map(_element, node.operands))


def _whole(direction: str, number: Expression) -> Element:
    """Round by way of `rint`, which gives a double. JPMML's `floor` and `ceil` overflow at 2³¹."""
    overshoots, back = ("greaterThan", "-") if direction == "floor" else ("lessThan", "+")
    overshot = _apply(overshoots, _apply("rint", _element(number)), _element(number))
    correction = _apply("if", overshot, _constant("1", "double"), _constant("0", "double"))
    return _apply(back, _apply("rint", _element(number)), correction)


def _apply(function: str, *operands: Element) -> Element:
    element = Element("Apply", function=function)
    element.extend(operands)
    return element


def _constant(text: str, data_type: str) -> Element:
    element = Element("Constant", dataType=data_type)
    element.text = text
    return element


def _table(field: str, pairs: list[tuple[str, str]]) -> Element:
    element = Element("MapValues", outputColumn="data:output", dataType="double")
    SubElement(element, "FieldColumnPair", field=field, column="data:input")
    table = SubElement(element, "InlineTable")
    for key, result in pairs:
        row = SubElement(table, "row")
        SubElement(row, "data:input").text = key
        SubElement(row, "data:output").text = result
    return element
