"""The cuDNN implementations: a named algorithm, the heuristic's first choice and a search."""

from contextlib import suppress
from itertools import chain, islice

from tcbench.common.errors import Unsupported
from tcbench.core.implementation import Arrays, Prepared
from tcbench.cuda.device import get_free_bytes
from tcbench.families.convolution.algorithms import ALGORITHMS
from tcbench.families.convolution.cudnn_engines import Candidate, EngineSearch, create_algorithm_candidate
from tcbench.families.convolution.problem import Convolution
from tcbench.vendor import cudnn
from tcbench.vendor.cudnn_graph import Heuristic

_MAX_ENGINES_PER_HEURISTIC = 40  # PyTorch's benchmark mode tries the first 10 of A
_SMALL_WORKSPACE_BYTES = 2**28
_NO_ENGINE_MESSAGE = "cuDNN has no engine for this convolution"


def prepare_named_algorithm(problem: Convolution, arrays: Arrays, name: str) -> Prepared:
    try:
        candidate = create_algorithm_candidate(problem, arrays, name)
    except Unsupported:
        cudnn.load_library()  # if cuDNN is not installed, report that instead
        raise Unsupported(f"{name} does not support this shape, precision or layout") from None
    if not _is_within_workspace_limit(candidate):
        raise Unsupported(f"{name} requires a workspace larger than half of the free GPU memory")
    return Prepared({candidate.label: candidate.bind(cudnn.allocate_workspace(candidate.workspace_bytes))})


def prepare_heuristic_choice(problem: Convolution, arrays: Arrays) -> Prepared:
    engines = EngineSearch(problem, arrays)
    for candidate in chain(
        engines.iterate_candidates(Heuristic.A), engines.iterate_candidates(Heuristic.FALLBACK)
    ):
        if _is_within_workspace_limit(candidate):
            with suppress(Unsupported):
                call = candidate.bind(cudnn.allocate_workspace(candidate.workspace_bytes))
                call()
                return Prepared({candidate.label: call})
    raise Unsupported(_NO_ENGINE_MESSAGE)


def prepare_search_candidates(problem: Convolution, arrays: Arrays) -> Prepared:
    engines = EngineSearch(problem, arrays)
    found = [
        candidate
        for heuristic in (Heuristic.A, Heuristic.B)
        for candidate in islice(engines.iterate_candidates(heuristic), _MAX_ENGINES_PER_HEURISTIC)
    ]
    found = found or list(engines.iterate_candidates(Heuristic.FALLBACK))
    for name in ALGORITHMS[problem.direction]:
        with suppress(Unsupported):
            found.append(create_algorithm_candidate(problem, arrays, name))
    eligible = {candidate.label: candidate for candidate in found if _is_within_workspace_limit(candidate)}
    workspace = cudnn.allocate_workspace(
        max((candidate.workspace_bytes for candidate in eligible.values()), default=0)
    )
    calls = {}
    for label, candidate in eligible.items():
        with suppress(Unsupported):  # some candidates report NOT_SUPPORTED only on execution
            call = candidate.bind(workspace)
            call()
            calls[label] = call
    if not calls:
        raise Unsupported(_NO_ENGINE_MESSAGE)
    return Prepared(calls)


def _is_within_workspace_limit(candidate: Candidate) -> bool:
    """Reserves half of the free memory for verification and other cases. The driver query is slow."""
    required_bytes = candidate.workspace_bytes
    return required_bytes <= _SMALL_WORKSPACE_BYTES or required_bytes <= get_free_bytes() // 2
