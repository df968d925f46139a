"""An ONNX graph under construction, whose values are known by their names."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from hornbeam.runtime.arrays import Array

ML = "ai.onnx.ml"
_OPSETS = {"": 19, ML: 4}
_REGEX_OPSET = 20
_IR_VERSION = 9


def tensor(values: Any, dtype: Any = np.float64) -> onnx.TensorProto:
    return numpy_helper.from_array(np.asarray(values, dtype))


class Graph:
    def __init__(self, reserved: Iterable[str]) -> None:
        self._taken = set(reserved)
        self._nodes: list[onnx.NodeProto] = []
        self._inputs: list[onnx.ValueInfoProto] = []
        self._constants: list[onnx.TensorProto] = []
        self._node_count, self._opsets = 0, dict(_OPSETS)

    def unused_name(self, name: str) -> str:
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        return name

    def input(self, name: str, dtype: Any, shape: Sequence[int] = ()) -> str:
        """``shape`` is that of one row."""
        self._inputs.append(_described(name, dtype, shape))
        return name

    def constant(self, values: Array | np.generic) -> str:
        self._constants.append(
            numpy_helper.from_array(np.asarray(values), self.unused_name(f"c{len(self._taken)}"))
        )
        return self._constants[-1].name

    def apply(self, operator: str, *operands: str | Array | np.generic, **attributes: Any) -> str:
        """The first result of an operator. An operand that is not a name is a constant."""
        names = [each if isinstance(each, str) else self.constant(each) for each in operands]
        n_results = 2 if operator == "TopK" else 1
        results = [self.unused_name(f"v{self._node_count}") for _ in range(n_results)]
        self._node_count += 1
        if operator == "RegexFullMatch":
            self._opsets[""] = _REGEX_OPSET
        self._nodes.append(helper.make_node(operator, names, results, **attributes))
        return results[0]

    def look_up(self, name: str, keys: Any, values: Any, default: int) -> str:
        """The integer in ``values`` for each item of ``name`` that is in ``keys``."""
        if isinstance(keys, list) and isinstance(keys[0], str):
            attributes: dict[str, Any] = {"keys_strings": keys}
        else:
            attributes = {"keys_tensor": tensor(keys, None)}
        attributes |= {
            "values_tensor": tensor(values, np.int64),
            "default_tensor": tensor([default], np.int64),
        }
        return self.apply("LabelEncoder", name, domain=ML, **attributes)

    def apply_if(self, condition: str, build_result: Callable[[], str], otherwise: str) -> str:
        """An int64 vector. The nodes that ``build_result`` adds run only if ``condition`` holds."""
        return self.apply(
            "If",
            condition,
            then_branch=self._build_branch(build_result),
            else_branch=self._build_branch(lambda: self.apply("Identity", otherwise)),
        )

    def _build_branch(self, build_result: Callable[[], str]) -> onnx.GraphProto:
        outer, self._nodes, self._constants = (self._nodes, self._constants), [], []
        result = build_result()
        outputs = [_described(result, np.int64, ())]
        branch = helper.make_graph(self._nodes, result, [], outputs, self._constants)
        self._nodes, self._constants = outer
        return branch

    def finish(
        self, result: str, output_name: str, shape: Sequence[int], metadata: dict[str, str]
    ) -> bytes:
        name = self.unused_name(output_name)
        self._nodes.append(helper.make_node("Identity", [result], [name]))
        outputs = [_described(name, np.float64, shape)]
        model = helper.make_model(
            helper.make_graph(self._nodes, "hornbeam", self._inputs, outputs, self._constants),
            opset_imports=[helper.make_opsetid(*opset) for opset in self._opsets.items()],
            ir_version=_IR_VERSION,
            producer_name="hornbeam",
        )
        helper.set_model_props(model, metadata)
        return model.SerializeToString()


def _described(name: str, dtype: Any, shape: Sequence[int]) -> onnx.ValueInfoProto:
    element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return helper.make_tensor_value_info(name, element, ["rows", *shape])
