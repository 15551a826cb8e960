"""Reads NVBench's JSON. Each state is a case, named `benchmark/Axis=value/...`."""

from collections.abc import Iterator
from typing import Any

from tcbench.common.errors import UsageError
from tcbench.reporting.readers.content import Content
from tcbench.reporting.readers.document import Document, build_document
from tcbench.reporting.rows import Row

_MAJOR_VERSION = 1
# Measurement, clock and name suffix, by preference. The suffix prevents comparing different kinds.
_MEASUREMENTS = (("cold", "gpu", ""), ("batch", "gpu", "/batch"), ("cpu_only", "cpu", "/cpu_only"))


def is_nvbench_json(value: Any) -> bool:
    return isinstance(value, dict) and {"devices", "benchmarks"} <= value.keys() and "context" not in value


def read_documents(content: Content) -> Iterator[Document]:
    for value in filter(is_nvbench_json, content.json_values):
        try:
            if (major := value["meta"]["version"]["json"]["major"]) != _MAJOR_VERSION:
                raise ValueError(f"the major version must be {_MAJOR_VERSION}, got {major!r}")
            context, rows = _build_context(value), list(_convert_benchmarks(value["benchmarks"]))
        except (KeyError, AttributeError, TypeError, ValueError, OverflowError) as error:
            cause = f"missing key {error}" if isinstance(error, KeyError) else str(error)
            raise UsageError(f"invalid NVBench JSON: {cause:.100}") from None
        yield build_document(context, rows)


def _build_context(value: Any) -> dict[str, str]:
    used_device_ids = {
        state.get("device") for benchmark in value["benchmarks"] for state in benchmark["states"] or ()
    }
    gpus = sorted({device["name"] for device in value["devices"] or () if device["id"] in used_device_ids})
    context = {"gpu": ", ".join(gpus), "executable": str(next(iter(value["meta"].get("argv", ())), ""))}
    return {key: text for key, text in context.items() if text}


def _convert_benchmarks(benchmarks: Any) -> Iterator[Row]:
    for family_index, benchmark in enumerate(benchmarks):
        states = benchmark["states"] or ()  # NVBench writes an empty list as null
        has_several_devices = len({state.get("device") for state in states}) > 1
        for index, state in enumerate(states):
            device = [f"Device={state['device']}"] if has_several_devices else []
            axes = [f"{axis['name']}={axis['value']}" for axis in state.get("axis_values") or ()]
            for row in _convert_state("/".join([benchmark["name"], *device, *axes]), state):
                yield row | {"family_index": family_index, "per_family_instance_index": index}


def _convert_state(name: str, state: Any) -> list[Row]:
    if state.get("is_skipped"):
        return [{"run_name": name, "skipped": True, "skip_message": state.get("skip_reason", "")}]
    values = {
        summary["tag"]: item["value"]
        for summary in state["summaries"] or ()
        for item in summary.get("data") or ()
        if item["name"] == "value" and item["value"] is not None
    }
    for measurement, clock, suffix in _MEASUREMENTS:
        prefix = f"nv/{measurement}/time/{clock}"
        if f"{prefix}/mean" in values:
            times = {"mean": float(values[f"{prefix}/mean"])}
            if relative_stddev := values.get(f"{prefix}/stdev/relative"):
                times["stddev"] = float(relative_stddev) * times["mean"]
            count = int(values.get(f"nv/{measurement}/sample_size", 1))
            common_fields = {"run_name": name + suffix, "repetitions": count, "time_unit": "s"}
            return [common_fields | {"aggregate_name": key, "real_time": time} for key, time in times.items()]
    return [{"run_name": name, "error_occurred": True, "error_message": "the state has no mean time"}]
