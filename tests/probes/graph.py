"""A graph under construction, whose nodes are spelled as its opset has them."""

from functools import cache
from itertools import count

import numpy as np
import onnx
from onnx import helper, numpy_helper

from probes.running import run
from probes.tensors import FEEDS, Tensor, at, declare, is_static, onnx_type, require


@cache
def schema_of(op, opset):
    return onnx.defs.get_schema(op, opset) if onnx.defs.has(op, opset) else None


def walk(nodes):
    for node in nodes:
        yield node
        for attribute in node.attribute:
            yield from walk(attribute.g.node)


def _read_by(node):
    return {name for inner in walk([node]) for name in inner.input} | {
        output.name for inner in walk([node]) for attribute in inner.attribute for output in attribute.g.output
    }


class Graph:
    def __init__(self, opset, constant_nodes=False, raw_data=True):
        self.opset, self.constant_nodes, self.raw_data = opset, constant_nodes, raw_data
        self.nodes, self.initializers, self.inputs = [], [], []
        self._declared, self._numbers = {}, count()

    def name(self, prefix="t"):
        return f"{prefix}{next(self._numbers):02}"

    def input(self, samples, shape=None):
        tensor = Tensor(self.name("x"), samples)
        lengths = [n if isinstance(n, int) else f"n{n[0]}_{n[1]}" for n in shape or tensor.shape]
        self._declared[tensor.name] = helper.make_tensor_value_info(tensor.name, onnx_type(tensor.dtype), lengths)
        self.inputs.append(tensor)
        return tensor

    def stored(self, array, name=""):
        if self.raw_data:
            return numpy_helper.from_array(array, name)
        return helper.make_tensor(name, onnx_type(array.dtype), array.shape, array.ravel().tolist())

    def constant(self, values, dtype=None):
        array, name = np.asarray(values, dtype), self.name("c")
        if self.constant_nodes:
            self.nodes.append(helper.make_node("Constant", [], [name], value=self.stored(array)))
        else:
            self.initializers.append(self.stored(array, name))
        return Tensor(name, [array, array])

    def emit(self, op, *inputs, outputs=1, domain="", as_input=None, trailing_blanks=False, **parameters):
        """A keyword becomes an attribute or an input, or is dropped if the opset has neither. None is left out.

        `outputs` is a count, or says of each output whether it has a name.
        """
        schema = None if domain else schema_of(op, self.opset)
        formal = [entry.name.lower() for entry in schema.inputs] if schema else []
        operands, attributes = dict(enumerate(inputs)), {}
        for key, value in parameters.items():
            if value is None:
                continue
            if not schema or key in schema.attributes:
                require(is_static(value if isinstance(value, list) else [value]) and value != [])
                attributes[key] = value
            elif key in formal:
                operands[formal.index(key)] = value
        names = [self._name_of(operands.get(i), as_input) for i in range(max(len(formal), len(inputs)))]
        while names and not names[-1] and not trailing_blanks:
            names.pop()
        results = [self.name() if named else "" for named in ([True] * outputs if type(outputs) is int else outputs)]
        self.nodes.append(helper.make_node(op, names, results, domain=domain or None, **attributes))
        return results[0] if outputs == 1 else [name for name in results if name]

    def _name_of(self, operand, as_input):
        if not isinstance(operand, Tensor | str | None):
            operand = (as_input or self.constant)(operand)
        return getattr(operand, "name", operand) or ""

    def measure(self, length, by_scalar=False):
        """A vector of one length, computed from the Shape of an input."""
        holder = next((tensor for tensor in self.inputs if length in tensor.shape), None)
        if holder:
            shape, axis = self.emit("Shape", holder), holder.shape.index(length)
            if by_scalar:
                return self.emit("Unsqueeze", self.emit("Gather", shape, axis), axes=[0])
            return self.emit("Gather", shape, [axis])
        first, second = (at(length, feed) for feed in FEEDS)
        sizes = (2, 2 + abs(second - first))
        shape = self.emit("Shape", self.input([np.ones(size, np.float32) for size in sizes], [sizes]))
        return self.emit("Add", shape, [first - 2]) if second >= first else self.emit("Sub", [first + 2], shape)

    def subgraph(self, start, inputs, outputs):
        """Takes the nodes from `start` on out of this graph. Inputs and outputs are (name, type, shape)."""
        nodes, self.nodes = self.nodes[start:], self.nodes[:start]
        inputs, outputs = ([declare(*entry) for entry in entries] for entries in (inputs, outputs))
        return helper.make_graph(nodes, self.name("g"), inputs, outputs)

    def model(self, outputs):
        """What the declared outputs need, and its feeds."""
        needed, nodes = {output.name for output in outputs}, []
        for node in reversed(self.nodes):
            if not needed.isdisjoint(node.output):
                nodes.insert(0, node)
                needed |= _read_by(node) - {""}
        inputs = [tensor for tensor in self.inputs if tensor.name in needed]
        initializers = [tensor for tensor in self.initializers if tensor.name in needed]
        graph = helper.make_graph(nodes, "probe", [self._declared[t.name] for t in inputs], outputs, initializers)
        opsets = [helper.make_opsetid("", self.opset)]
        ir_version = max(helper.find_min_ir_version_for(opsets), 4)
        opsets += [helper.make_opsetid(domain, 1) for domain in sorted({node.domain for node in walk(nodes)} - {""})]
        feeds = [{tensor.name: tensor.samples[feed] for tensor in inputs} for feed in FEEDS]
        return helper.make_model(graph, opset_imports=opsets, ir_version=ir_version), feeds

    def evaluate(self, names):
        names = [names] if isinstance(names, str) else names
        results = run(*self.model([helper.make_empty_tensor_value_info(name) for name in names]))
        return [Tensor(name, [result[name] for result in results]) for name in names]
