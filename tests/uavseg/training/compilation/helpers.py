"""Networks that are small enough to trace in a second, and the comparison of compiled and eager steps."""

import copy

import torch
from torch import nn

from mekd.layers import build_conv_bn_relu
from mekd.students.base import Decoder, Encoder, Student
from uavseg.training.compilation.graph import StepGraph
from uavseg.training.compilation.state import find_assigned_attributes, list_attributes
from uavseg.training.datamodule import build_train_loader
from uavseg.training.fit import build_task

MATCHED = "The results match those of eager steps"
FALLBACK = "Training continues without a compiled step, because "
MINIMAL_STUDENT = ("student=custom", f"student._target_={__name__}.build_minimal_student")


class PoolingEncoder(Encoder):
    channels = (8, 8, 8, 8)

    def __init__(self):
        super().__init__()
        self.stem = build_conv_bn_relu(3, 8, 3, stride=4)

    def forward(self, images):
        features = self.stem(images)
        return [features, *(nn.functional.avg_pool2d(features, factor) for factor in (2, 4, 8))]


class LinearDecoder(Decoder):
    width = 8

    def __init__(self, num_classes):
        super().__init__()
        self.dropout = nn.Dropout2d(0.3)
        self.classifier = nn.Conv2d(self.width, num_classes, 1)

    def forward_features(self, pyramid):
        return [pyramid[0]]


def build_minimal_student(num_classes):
    return Student(PoolingEncoder(), LinearDecoder(num_classes))


def use_backend(monkeypatch, backend):
    """Replace Inductor, which takes minutes on a CPU. Return a list that receives each traced graph."""
    graphs = []

    def compile_graph(graph, inputs):
        graphs.append(graph)
        return torch._dynamo.lookup_backend(backend)(graph, inputs)

    def compile_function(function, *, cuda_graphs):
        return torch.compile(function, fullgraph=True, dynamic=False, backend=compile_graph)

    torch.compiler.reset()
    monkeypatch.setattr("uavseg.training.compilation.graph.compile_function", compile_function)
    return graphs


def build_stage_task(stage):
    task = build_task(stage, stage.prepare_data()).to(memory_format=torch.channels_last).train()
    task.on_fit_start()
    return task


def load_batch(task):
    (batch,) = build_train_loader(task, range(task.batch_index, task.batch_index + 1))
    return task.prepare_batch(batch)


def assert_steps_agree(task, tolerance=1e-4):
    """Train a compiled task and an eager copy through every step of the stage, and compare them at each."""
    reference = copy.deepcopy(task, {id(task.data): task.data})
    graph = StepGraph(task)
    for step in range(task.step, task.last_step):
        results = []
        for model, compute_loss in ((task, graph), (reference, reference.compute_loss)):
            model.step = step
            model.on_train_batch_start({}, 0)
            batch = load_batch(model)
            attributes = list_attributes(model)
            loss, logged = compute_loss(batch)
            assert not find_assigned_attributes(attributes, list_attributes(model))
            model.zero_grad()
            loss.backward()
            gradients = {name: parameter.grad for name, parameter in model.named_parameters()}
            results.append((loss, logged, gradients, dict(model.named_buffers())))
        torch.testing.assert_close(*results, rtol=10 * tolerance, atol=tolerance)
        torch.optim.SGD(reference.parameters(), lr=0.01).step()
        with torch.no_grad():
            torch._foreach_copy_(list(task.parameters()), list(reference.parameters()))
