"""`InferenceSession`: an optimized model behind the Python interface of ONNX Runtime."""

from __future__ import annotations

import enum
import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from saturate.frontend.models import ReadyModel
from saturate.onnx.description import ModelMetadata, NodeArg
from saturate.onnx.values import IOBinding, OrtValue
from saturate.optimize import optimize

CPU = "CPUExecutionProvider"


class GraphOptimizationLevel(enum.IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


@dataclass
class SessionOptions:
    """Only `intra_op_num_threads` has an effect. The others tune parts that do not exist here."""

    intra_op_num_threads: int = 0
    inter_op_num_threads: int = 0
    graph_optimization_level: int = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: int = ExecutionMode.ORT_SEQUENTIAL
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    log_severity_level: int = -1
    _entries: dict[str, str] = field(default_factory=dict, repr=False)

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return self._entries[key]


@dataclass
class RunOptions:
    """None of these has an effect."""

    log_severity_level: int = -1
    logid: str = ""


def get_available_providers() -> list[str]:
    return [CPU]


def get_device() -> str:
    return "CPU"


class InferenceSession:
    """A model, from a path or from bytes. Further keywords are those of `saturate.optimize`.

    `sess_options` may be ONNX Runtime's own. `optimized` is the function that `run` calls.
    """

    def __init__(
        self,
        path_or_bytes: str | bytes | os.PathLike[str],
        sess_options: Any = None,
        providers: Sequence[str | tuple[str, Any]] | None = None,
        provider_options: Any = None,
        **options: Any,
    ) -> None:
        if not isinstance(path_or_bytes, str | bytes | os.PathLike):
            raise TypeError(f"a model is a path or bytes, not {type(path_or_bytes).__name__}")
        self._options = SessionOptions() if sess_options is None else sess_options
        self.set_providers(providers)
        self._function = ReadyModel(path_or_bytes)
        self._model = self._function.model
        # Exporters give one name to sizes that differ, and ONNX Runtime lets that pass.
        self._model.ties_named_sizes = False
        options.setdefault("threads", self._options.intra_op_num_threads or None)
        self.optimized = optimize(self._function, **options)
        self._dtypes = dict(zip(self._model.names, self._model.dtypes, strict=True))
        self._places = {name: at for at, name in enumerate(self._model.output_names)}

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: Any = None,
    ) -> list[Any]:
        """The named outputs, or all of them. A list in the feed takes the dtype of its input."""
        places = self._asked(output_names)
        results = self._results({name: self._input(name, x) for name, x in input_feed.items()})
        return [results[at] for at in places]

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: Any = None,
    ) -> list[OrtValue]:
        """As `run`. A cache that is fed back is not copied, but grows in place."""
        places, feed = self._asked(output_names), input_dict_ort_values
        for name, x in feed.items():
            if not isinstance(x, OrtValue):
                raise TypeError(f"input {name!r} must be an OrtValue, not {type(x).__name__}")
        results = self._appended(feed) or self._results({k: x._seen() for k, x in feed.items()})
        values = list(map(OrtValue, results))
        return [values[at] for at in places]

    def io_binding(self) -> IOBinding:
        return IOBinding()

    def run_with_iobinding(self, iobinding: IOBinding, run_options: Any = None) -> None:
        if not iobinding.targets:
            raise ValueError("no output is bound: call bind_output first")
        results = self.run_with_ort_values(list(iobinding.targets), iobinding.inputs)
        pairs = list(zip(iobinding.targets.items(), results, strict=True))
        bound = [(name, target, result) for (name, target), result in pairs if target]
        for name, target, result in bound:
            made, wanted = ((x.data_type(), x.shape()) for x in (result, target))
            if made != wanted:
                raise ValueError(f"output {name!r} is {made}, but is bound to {wanted}")
        for _, target, result in bound:
            target.update_inplace(result._seen())
        iobinding.outputs = [target or result for (_, target), result in pairs]

    def _asked(self, names: Sequence[str] | None) -> list[int]:
        if unknown := [name for name in names or () if name not in self._places]:
            known = ", ".join(self._places)
            raise ValueError(f"{self._model.name} gives {known}, but not {unknown[0]!r}")
        return [self._places[name] for name in names or self._model.output_names]

    def _input(self, name: str, x: Any) -> Any:
        if isinstance(x, OrtValue):
            return x._seen()
        return np.array(x, self._dtypes.get(name)) if isinstance(x, list) else x

    def _appended(self, feed: Mapping[str, OrtValue]) -> list[Any] | None:
        """Every output, with each cache as a `Stored`. None if the caches must be copied."""
        names, caches = self._model.names, self._function.caches
        if not caches or feed.keys() != self._dtypes.keys() or max(caches) >= len(names):
            return None
        # Any other input must have memory of its own, since a cache's is written.
        arguments = {name: feed[name].numpy() for at, name in enumerate(names) if at not in caches}
        for at, cache in caches.items():
            past = feed[names[at]]._seen()
            if np.ndim(past) <= cache.axis or not past.size or past.dtype != self._model.dtypes[at]:
                return None
            arguments[names[at]] = feed[names[at]]._with_room(cache.axis)
        try:
            results = self._results(arguments)
        except BufferError:
            return None
        for at, cache in caches.items():
            filled = np.empty(results[cache.output], bool)
            results[cache.output] = arguments[names[at]]._replace(filled=filled)
        return results

    def _results(self, feed: Mapping[str, Any]) -> list[Any]:
        if feed.keys() == self._dtypes.keys():  # by position, a known call is checked natively
            results = self.optimized(*map(feed.get, self._dtypes))
        else:
            results = self.optimized(**feed)
        return [results] if len(self._model.output_names) == 1 else list(results)

    def get_inputs(self) -> list[NodeArg]:
        return list(self._model.description.inputs)

    def get_outputs(self) -> list[NodeArg]:
        return list(self._model.description.outputs)

    def get_overridable_initializers(self) -> list[NodeArg]:
        return list(self._model.description.overridable)

    def get_modelmeta(self) -> ModelMetadata:
        return self._model.description.metadata

    def get_session_options(self) -> Any:
        return self._options

    def get_providers(self) -> list[str]:
        return [CPU]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {CPU: {}}

    def set_providers(
        self, providers: Sequence[str | tuple[str, Any]] | None = None, provider_options: Any = None
    ) -> None:
        names = [x if isinstance(x, str) else x[0] for x in providers or ()]
        if others := [name for name in names if name != CPU]:
            message = f"{', '.join(others)} is not available, so the model runs on the CPU"
            warnings.warn(message, UserWarning, stacklevel=2)
