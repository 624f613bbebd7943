"""Writes the files that come from the op table: the builder methods of C++ and Python, the schema and the reference."""

import argparse
import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

ROOT = Path(__file__).parents[1]
NOTICE = "Written by `make generate` from the op table in runtime/ops. Do not edit."
LINE_LENGTH = 120

# Result types that are shared or were named before the rule; any other is OpNameResult.
RESULT_TYPES = {
    "y mean inv_variance": "Normalized",
    "y inv_variance": "RmsNormalized",
    "y mean inv_variance next_running_mean next_running_variance": "BatchNormalized",
    "eq_scale eq_bias mean inv_variance next_running_mean next_running_variance": "Finalized",
    "sum sq_sum count": "Sums",
    "dx dscale dbias": "Gradients",
}

# Their released C++ signatures do not follow `cpp_parameters`, so graph.hpp declares them by hand.
IRREGULAR_IN_CPP = {
    *(f"{kind}norm{way}" for kind in ("layer", "rms", "batch", "instance", "group") for way in ("", "_backward")),
    *(f"{name}{way}" for name in ("leaky_relu", "gelu") for way in ("", "_backward")),
    *(f"reduce_{kind}" for kind in ("sum", "mean", "max", "min")),
    "batchnorm_inference",
    "bn_finalize",
    "matmul",
}


class Spelling(NamedTuple):
    cpp: str
    python: str


ATTRIBUTE_TYPES = {
    "flag": Spelling("bool", "bool"),
    "integer": Spelling("std::int64_t", "int"),
    "count": Spelling("std::int64_t", "int"),
    "bound": Spelling("Dim", "int | str"),
    "dtype": Spelling("DType", "str"),
    "number": Spelling("double", "float"),
    "any_number": Spelling("double", "float"),
    "choice": Spelling("std::string", "str"),
    "axes": Spelling("std::vector<int>", "Sequence[int]"),
    "shape": Spelling("Dims", "Shape"),
}


@dataclass
class Port:
    name: str
    required: bool
    takes_number: bool
    is_list: bool

    @property
    def cpp_type(self) -> str:
        return "const std::vector<Tensor>&" if self.is_list else "Port" if self.takes_number else "Tensor"


@dataclass
class Attribute:
    name: str
    type: str
    required: bool
    default: Any
    choices: list[str]

    @property
    def is_list(self) -> bool:
        return self.type in ("axes", "shape")


@dataclass
class Op:
    name: str
    alias: str
    summary: str
    inputs: list[Port]
    outputs: list[str]
    attributes: list[Attribute]

    @property
    def camel_case(self) -> str:
        return self.name.title().replace("_", "")

    @property
    def result_type(self) -> str:
        if len(self.outputs) == 1:
            return "Tensor"
        return RESULT_TYPES.get(" ".join(self.outputs), self.camel_case + "Result")

    @property
    def options(self) -> list[Attribute]:
        return [attribute for attribute in self.attributes if not attribute.required]


def read_op(row: dict[str, Any]) -> Op:
    # A builder names every statistic, and unused ones are dropped, so `phase` has nothing to say there.
    attributes = [Attribute(**attribute) for attribute in row["attributes"] if attribute["name"] != "phase"]
    return Op(**row | {"inputs": [Port(**port) for port in row["inputs"]], "attributes": attributes})


def result_types(ops: list[Op]) -> dict[str, list[str]]:
    return {op.result_type: op.outputs for op in ops if len(op.outputs) > 1}


def cpp_parameters(op: Op, with_defaults: bool) -> str:
    """Required ports, required attributes, optional ports, then a struct of the optional attributes."""
    default = " = {}" if with_defaults else ""
    parameters = [f"{port.cpp_type} {port.name}" for port in op.inputs if port.required]
    for attribute in op.attributes:
        if attribute.required:
            kind = ATTRIBUTE_TYPES[attribute.type].cpp
            is_large = attribute.is_list or attribute.type == "choice"
            parameters.append(f"const {kind}& {attribute.name}" if is_large else f"{kind} {attribute.name}")
    parameters += [f"Port {port.name}{default}" for port in op.inputs if not port.required]
    if op.options:
        parameters.append(f"const {op.camel_case}Options& options{default}")
    return ", ".join(parameters)


def cpp_field(attribute: Attribute) -> str:
    kind = ATTRIBUTE_TYPES[attribute.type].cpp
    if attribute.default is not None and attribute.type == "dtype":
        return f"{kind} {attribute.name} = DType::{attribute.default};"
    if attribute.default is not None:
        return f"{kind} {attribute.name} = {json.dumps(attribute.default)};"
    return f"{kind if attribute.is_list else f'std::optional<{kind}>'} {attribute.name}{{}};"


def cpp_types(ops: list[Op]) -> str:
    structs = [f"struct {name} {{\n  Tensor {', '.join(ports)};\n}};\n" for name, ports in result_types(ops).items()]
    for op in ops:
        if op.options and op.name not in IRREGULAR_IN_CPP:
            fields = "".join(f"  {cpp_field(attribute)}\n" for attribute in op.options)
            structs.append(f"struct {op.camel_case}Options {{\n{fields}}};\n")
    return (
        f"// {NOTICE}\n"
        "// The results and options of `Graph`'s methods. An empty list of axes stands for the op's default.\n"
        "// A result `next_NAME` is there only where the input NAME was given.\n"
        "// clang-format off\n#pragma once\n\n#include <normrun/nodes.hpp>\n\nnamespace normrun {\n\n"
        + "\n".join(structs)
        + "\n}  // namespace normrun\n"
    )


def cpp_declarations(ops: list[Op]) -> str:
    methods = [f"/// {op.summary}\n{op.result_type} {op.name}({cpp_parameters(op, True)});\n" for op in ops]
    return f"// {NOTICE}\n// Methods of `Graph`, which includes this file.\n\n" + "".join(methods)


def cpp_definition(op: Op) -> str:
    ports = "{" + ", ".join(port.name for port in op.inputs) + "}"
    if any(port.is_list for port in op.inputs):
        ports = f"{{{op.inputs[0].name}.begin(), {op.inputs[0].name}.end()}}"
    lines = ["Json node = Json::object();"] if op.attributes else []
    for attribute in op.attributes:
        value = attribute.name if attribute.required else f"options.{attribute.name}"
        guard = ""
        if not attribute.required and attribute.default is None:
            guard, value = (f"if (!{value}.empty()) ", value) if attribute.is_list else (f"if ({value}) ", f"*{value}")
        value = f"normrun::to_json({value})" if attribute.type in ("shape", "bound", "dtype") else value
        value = f"number_to_json({value})" if attribute.type == "any_number" else value
        lines.append(f'{guard}node["{attribute.name}"] = {value};')
    call = f'state_->add_node("{op.name}", {ports}{", node" if op.attributes else ""})'
    if len(op.outputs) == 1:
        lines.append(f"return {call}[0];")
    else:
        results = ", ".join(f"results[{index}]" for index in range(len(op.outputs)))
        lines += [f"const auto results = {call};", f"return {{{results}}};"]
    body = "".join(f"  {line}\n" for line in lines)
    return f"{op.result_type} Graph::{op.name}({cpp_parameters(op, False)}) {{\n{body}}}\n"


def cpp_definitions(ops: list[Op]) -> str:
    head = f'// {NOTICE}\n// clang-format off\n#include "api/graph_state.hpp"\n'
    head += '#include "graph/numbers.hpp"\n\nnamespace normrun {\n\n'
    return head + "\n".join(map(cpp_definition, ops)) + "\n}  // namespace normrun\n"


def wrapped(indent: int, opening: str, items: list[str], closing: str) -> str:
    """One line if it fits, else an item a line. Ruff's formatter leaves both as they are."""
    margin = " " * indent
    line = margin + opening + ", ".join(items) + closing
    if len(line) <= LINE_LENGTH:
        return line + "\n"
    return f"{margin}{opening}\n" + "".join(f"{margin}    {item},\n" for item in items) + f"{margin}{closing}\n"


def python_attribute(attribute: Attribute) -> str:
    kind = f"Literal{json.dumps(attribute.choices)}" if attribute.choices else ATTRIBUTE_TYPES[attribute.type].python
    if attribute.required:
        return f"{attribute.name}: {kind}"
    if attribute.default is None:
        return f"{attribute.name}: {kind} | None = None"
    default = json.dumps(attribute.default) if isinstance(attribute.default, str) else attribute.default
    return f"{attribute.name}: {kind} = {default}"


def python_parameters(op: Op) -> list[str]:
    """The ports in order, then the attributes. Those are given by keyword, but for a required shape or list of axes."""
    parameters = ["self"]
    is_optional = False
    for port in op.inputs:
        is_optional |= not port.required
        kind = "Port = None" if is_optional else "Operand" if port.takes_number else "Tensor"
        parameters.append(f"{port.name}: {'Sequence[Tensor]' if port.is_list else kind}")
    positional = [each for each in op.attributes if each.required and each.is_list and not is_optional]
    keywords = [python_attribute(attribute) for attribute in op.attributes if attribute not in positional]
    return [*parameters, *map(python_attribute, positional), *(["*", *keywords] if keywords else [])]


def python_method(op: Op) -> str:
    ports = ["*" * port.is_list + port.name for port in op.inputs]
    optional = [port.name for port in op.inputs if not port.required]
    attributes = [
        f"{each.name}=list({each.name})" if each.required and each.is_list else f"{each.name}={each.name}"
        for each in op.attributes
    ]
    text = wrapped(4, f"def {op.name}(", python_parameters(op), f") -> {op.result_type}:")
    text += f'        """{op.summary}"""\n'
    if len(op.outputs) == 1:
        text += wrapped(8, "return self._apply(", [f'"{op.name}"', *ports, *attributes], ")")
    else:
        outputs = [
            f'None if {port[5:]} is None else "{port}"'
            if port.startswith("next_") and port[5:] in optional
            else f'"{port}"'
            for port in op.outputs
        ]
        text += wrapped(8, "inputs = [", ports, "]") + wrapped(8, "outputs = [", outputs, "]")
        text += wrapped(8, "results = self._node(", [f'"{op.name}"', "inputs", "outputs", *attributes], ")")
        text += f"        return {op.result_type}(*results)\n"
    return text + (f"\n    {op.alias} = {op.name}\n" if op.alias else "")


def python_module(ops: list[Op]) -> str:
    parts = [
        f'"""{NOTICE}"""\n\nfrom collections.abc import Sequence\nfrom typing import Literal, NamedTuple\n\n'
        "from ._document import Document, Operand, Port, Shape, Tensor\n"
    ]
    for name, ports in result_types(ops).items():
        # A field may hide a method of tuple, as `count` does.
        fields = [f"    {port}: Tensor{'  # type: ignore[assignment]' * hasattr(tuple, port)}\n" for port in ports]
        parts.append(f"class {name}(NamedTuple):\n" + "".join(fields))
    docstring = '    """A method for each op. A result `next_NAME` is None unless the input NAME was given."""\n\n'
    parts.append("class OpMethods(Document):\n" + docstring + "\n".join(map(python_method, ops)))
    return "\n\n".join(parts)


def generated_files(program: str) -> dict[str, str]:
    def ask(*flags: str) -> str:
        return subprocess.run([program, "ops", *flags], check=True, stdout=subprocess.PIPE, encoding="utf-8").stdout

    ops = [read_op(row) for row in json.loads(ask("--signatures"))]
    regular = [op for op in ops if op.name not in IRREGULAR_IN_CPP]
    introduction = (ROOT / "docs/ops.md").read_text("utf-8").partition("| Op |")[0]
    return {
        "runtime/include/normrun/op_types.hpp": cpp_types(ops),
        "runtime/include/normrun/op_methods.inc": cpp_declarations(regular),
        "runtime/api/graph_ops.cpp": cpp_definitions(regular),
        "python/normrun/_op_methods.py": python_module(ops),
        "graphs/schema.json": json.dumps(json.loads(ask("--schema")), indent=1) + "\n",
        "docs/ops.md": introduction + ask(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", help="the normrun program, built from this tree")
    parser.add_argument("--check", action="store_true", help="write nothing, and fail if a file is out of date")
    arguments = parser.parse_args()
    for name, text in generated_files(arguments.program).items():
        file = ROOT / name
        if file.exists() and file.read_text("utf-8") == text:
            continue
        if arguments.check:
            sys.exit(f"{name} is out of date: run `make generate`")
        file.write_text(text, "utf-8")
        print("wrote", name)


if __name__ == "__main__":
    main()
