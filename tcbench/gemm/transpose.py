"""Plans a GEMM as its transpose, which exchanges M and N."""

from tcbench.cuda.device import Gpu
from tcbench.cuda.plan import Plan
from tcbench.gemm.layout import Binding, GemmLayout, GemmPlanner


def plan_transposed(planner: GemmPlanner, layout: GemmLayout, gpu: Gpu) -> Plan[Binding]:
    """Returns the plan of `planner` for Cᵀ = Bᵀ · Aᵀ. It takes the bindings of the untransposed `layout`."""
    plan = planner(layout.transposed, gpu)

    def launch(binding: Binding) -> None:
        plan.launch(Binding(binding.b, binding.a, *binding[2:]))

    return Plan(f"{plan.label}, transposed", plan.kernels, launch)


def plan_oriented(planner: GemmPlanner, is_transposed: bool, layout: GemmLayout, gpu: Gpu) -> Plan[Binding]:
    return plan_transposed(planner, layout, gpu) if is_transposed else planner(layout, gpu)
