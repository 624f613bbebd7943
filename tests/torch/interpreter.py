"""The backend's pass with eager PyTorch in Inductor's place, which saves the tests seconds for each kernel."""

import torch
from functorch.compile import make_boxed_func, min_cut_rematerialization_partition
from normrun.torch._backend.replace import prepare_joint, take_regions
from torch._dynamo.backends.common import aot_autograd
from torch._inductor.decomposition import select_decomp_table
from torch._inductor.fx_passes.post_grad import remove_noop_ops, view_to_reshape


def partition(module, *arguments, **keys):
    remove_noop_ops(module.graph)
    prepare_joint(module.graph)
    return min_cut_rematerialization_partition(module, *arguments, **keys)


class Interpreted:
    def __init__(self, model, **options):
        self.decisions, self.graphs = [], []
        self.runner = lambda module: module.forward
        backend = aot_autograd(
            fw_compiler=self._compile,
            inference_compiler=lambda module, inputs: prepare_joint(module.graph)
            or self._compile(module, inputs, True),
            decompositions=select_decomp_table(),
            partition_fn=partition,
        )
        self._compiled = torch.compile(model, backend=backend, **{"fullgraph": True, "dynamic": False} | options)

    def __call__(self, *inputs):
        return self._compiled(*inputs)

    def _compile(self, module, inputs, is_inference=False):
        view_to_reshape(module)
        remove_noop_ops(module.graph)
        self.decisions += take_regions(module.graph, is_inference)
        module.graph.lint()
        module.recompile()
        self.graphs.append(module.graph)
        return make_boxed_func(self.runner(module))

    @property
    def reasons(self):
        return [decision.reason for decision in self.decisions]

    def remaining(self):
        """The names of the ops that are left to Inductor, apart from views."""
        calls = [node.target for graph in self.graphs for node in graph.nodes if hasattr(node.target, "overloadpacket")]
        return {target.overloadpacket.__name__ for target in calls if not target.is_view} - {"region"}
