"""Trace lines of cuBLASLt, as written with CUBLASLT_LOG_LEVEL=2 or more. hipBLASLt's have the same form."""

import re

from tcbench.common.errors import UsageError
from tcbench.core.table_rows import Row
from tcbench.families.gemm.shape_files import parse_blas_call
from tcbench.families.gemm.shapes import Shape

_TRACE = re.compile(r"\[Trace\]\[(?:cublasLt\w*Matmul|rocblaslt_matmul)\]")
_DESCRIPTORS = re.compile(
    "".join(rf"{name}esc=\[([^\]]*+)\](?: [B-D]=\S++)? ?" for name in ("Ad", "Bd", "Cd", "Dd", "computeD"))
)
_ADDRESS = re.compile(r"=0[xX]\w+")
_SCALARS = re.compile(r"(?: alpha=(\S+))? beta=(\S+)")
_MATRIX_KEYS = ("type", "rows", "cols", "ld", "order", "batchcount", "stridedbatchoffset")
_COMPUTE_KEY = re.compile(
    r"computetype|scaletype|trans[ab]|epilogue\w*|bias\w*|[ab]scalepointer|smcounttarget|pointermode"
    r"|fastaccum\w*"
)
_INCOMPLETE = "incomplete"


def extract_call(line: str) -> str | None:
    """Returns the five descriptors, alpha and beta, one per line."""
    if not (trace := _TRACE.search(line)):
        return None
    descriptors = _DESCRIPTORS.search(line, trace.end())
    scalars = descriptors and _SCALARS.search(line, max(line.rfind(" beta=") - 40, 0))
    if not descriptors or not scalars:
        return _INCOMPLETE
    *matrices, compute = descriptors.groups()
    return "\n".join([*matrices, _ADDRESS.sub("=", compute), *scalars.groups("")])


def parse_call(call: str) -> tuple[Shape, list[str]]:
    if call == _INCOMPLETE:
        raise UsageError("the trace lacks a descriptor or beta")
    *descriptors, alpha, beta = call.split("\n")
    *matrices, compute = (
        {key.lower(): value for key, value in re.findall(r"(\w+)=(\S*)", text)} for text in descriptors
    )
    cells = {
        "alpha": ("alpha", alpha),
        "beta": ("beta", beta),
        "batch": ("batchCount", matrices[-1].get("batchcount", "1")),
        "compute_type": ("computeType", compute.get("computetype", "")),
        "epilogue": ("epilogue", compute.get("epilogue", "").removeprefix("EPILOGUE_DEFAULT")),
    }
    unknown_keys = [key for key in compute if not _COMPUTE_KEY.fullmatch(key)]
    sizes = {}
    for operand, matrix in zip("abcd", matrices, strict=True):
        name = f"{operand.upper()}desc"
        if missing := [key for key in ("type", "rows", "cols") if not matrix.get(key)]:
            raise UsageError(f"{name} has no {missing[0]}")
        unknown_keys += [key for key in matrix if key not in _MATRIX_KEYS]
        trans = compute.get(f"trans{operand}", "OP_N")
        sizes[operand] = (matrix["rows"], matrix["cols"])[:: 1 if trans == "OP_N" else -1]
        cells |= {
            operand: (name, f"{matrix['type']}:{matrix.get('order', 'COL').rpartition('ORDER_')[2]}"),
            f"trans_{operand}": (f"trans{operand}", trans),
            f"ld{operand}": (f"{name} ld", matrix.get("ld", "")),
            f"stride_{operand}": (f"{name} stridedBatchOffset", matrix.get("stridedbatchoffset", "")),
        }
    (m, k), n = sizes["a"], sizes["b"][1]
    if (sizes["b"], sizes["d"]) != ((k, n), (m, n)):
        raise UsageError("the sizes of Adesc, Bdesc and Ddesc do not match")
    row = Row(cells | {"m": ("M", m), "n": ("N", n), "k": ("K", k)})
    row.warnings.extend(f"the attribute {key!r:.40} is unknown, and is ignored" for key in unknown_keys)
    return parse_blas_call(row), row.warnings
