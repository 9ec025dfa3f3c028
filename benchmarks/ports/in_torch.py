"""The PyTorch ports: modules made of its fused layers, for TorchScript and `torch.compile`."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention

from benchmarks.models import networks, programs
from benchmarks.runners import Backend, Call

torch.set_grad_enabled(False)


def filled(module: nn.Module, *arrays: np.ndarray) -> nn.Module:
    for parameter, array in zip(module.parameters(), arrays, strict=True):
        parameter.copy_(torch.from_numpy(array))
    return module


def linear(layer: networks.Dense) -> nn.Module:
    return filled(nn.Linear(*layer.weight.shape), layer.weight.T, layer.bias)


def norm(layer: networks.Normalise) -> nn.Module:
    return filled(nn.LayerNorm(len(layer.scale)), layer.scale, layer.shift)


def mlp(model: networks.Perceptron) -> nn.Module:
    hidden = [it for layer in model.hidden for it in (linear(layer), nn.Tanh())]
    return nn.Sequential(*hidden, linear(model.output))


def cnn(model: networks.Classifier) -> nn.Module:
    layers = []
    for stage in model.stages:
        outputs, inputs, size, _ = stage.filters.shape
        convolve = filled(nn.Conv2d(inputs, outputs, size, padding=1), stage.filters, stage.bias)
        layers += [convolve, nn.ReLU(), nn.MaxPool2d(2)]
    network = nn.Sequential(*layers, nn.Flatten(), linear(model.scores))
    return network.to(memory_format=torch.channels_last)


def pointwise(model: networks.Activations) -> nn.Module:
    return nn.Sequential(norm(model.normalise), nn.GELU("tanh"), nn.Softmax(-1))


class Lstm(nn.Module):
    def __init__(self, model: networks.Lstm) -> None:
        super().__init__()
        weight, bias = model.drive.weight, model.drive.bias
        cells = nn.LSTM(len(weight), model.width)
        self.cells = filled(cells, weight.T, model.feedback.T, bias, np.zeros_like(bias))

    def forward(self, sequence: Tensor) -> Tensor:
        return self.cells(sequence)[0]


class Block(nn.Module):
    def __init__(self, block: networks.EncoderBlock | programs.DecoderBlock) -> None:
        super().__init__()
        self.project = nn.Sequential(norm(block.before_attention), linear(block.project))
        self.merge = linear(block.merge)
        self.mix = nn.Sequential(
            norm(block.before_mixing), linear(block.widen), nn.GELU("tanh"), linear(block.narrow)
        )


class EncoderBlock(Block):
    def __init__(self, block: networks.EncoderBlock) -> None:
        super().__init__(block)
        self.heads = block.heads

    def forward(self, x: Tensor) -> Tensor:
        parts = self.project(x).view(x.shape[0], x.shape[1], 3, self.heads, -1)
        query, key, value = parts.permute(2, 0, 3, 1, 4).unbind()
        context = scaled_dot_product_attention(query, key, value)
        x = x + self.merge(context.transpose(1, 2).flatten(2))
        return x + self.mix(x)


class DecoderBlock(Block):
    def __init__(self, block: programs.DecoderBlock) -> None:
        super().__init__(block)
        self.register_buffer("cache", torch.from_numpy(np.stack([[block.keys], [block.values]])))

    def forward(self, x: Tensor, position: int) -> Tensor:
        parts = self.project(x).view(3, 1, self.cache.shape[2], 1, -1)
        self.cache[:, :, :, position : position + 1] = parts[1:]
        keys, values = self.cache[:, :, :, : position + 1].unbind()
        x = x + self.merge(scaled_dot_product_attention(parts[0], keys, values).flatten())
        return x + self.mix(x)


class Decoder(nn.Module):
    def __init__(self, model: programs.Decoder) -> None:
        super().__init__()
        self.words, self.places = torch.from_numpy(model.words), torch.from_numpy(model.places)
        self.blocks = nn.ModuleList(map(DecoderBlock, model.blocks))
        self.scores = nn.Sequential(norm(model.normalise), linear(model.scores))
        self.position = model.position

    def forward(self, token: int) -> Tensor:
        x = self.words[token] + self.places[self.position]
        for block in self.blocks:
            x = block(x, self.position)
        self.position = (self.position + 1) % len(self.places)
        return self.scores(x)


class Tracker(nn.Module):
    def __init__(self, model: programs.Tracker) -> None:
        super().__init__()
        for name, array in vars(model).items():
            self.register_buffer(name, torch.from_numpy(array))

    def forward(self, reading: Tensor) -> Tensor:
        mean = self.motion @ self.mean
        covariance = self.motion_noise.addmm(self.motion @ self.covariance, self.motion.T)
        cross = self.sensor @ covariance
        gain = torch.linalg.solve(self.sensor_noise.addmm(cross, self.sensor.T), cross).T
        self.mean = mean.addmv(gain, reading.addmv(self.sensor, mean, alpha=-1))
        covariance = covariance.addmm(gain, cross, alpha=-1)
        self.covariance = (covariance + covariance.T) / 2
        return self.sensor @ self.mean


class Diffusion(nn.Module):
    def __init__(self, model: programs.Diffusion) -> None:
        super().__init__()
        self.rate, self.steps = model.rate, model.steps

    def forward(self, start: Tensor) -> Tensor:
        grid = start.clone()
        inner = grid[1:-1, 1:-1]
        for _ in range(self.steps):
            around = grid[:-2, 1:-1] + grid[2:, 1:-1]
            around.add_(grid[1:-1, :-2]).add_(grid[1:-1, 2:])
            inner.mul_(1 - 4 * self.rate).add_(around, alpha=self.rate)
        return grid


class NearestCentre(nn.Module):
    def __init__(self, model: programs.NearestCentre) -> None:
        super().__init__()
        centres = model.centres
        self.closeness = filled(nn.Linear(*centres.T.shape), centres, (centres**2).sum(1) / -2)

    def forward(self, points: Tensor) -> Tensor:
        return self.closeness(points).argmax(1)


MODULES = {
    "mlp": mlp,
    "lstm": Lstm,
    "encoder": EncoderBlock,
    "cnn": cnn,
    "pointwise": pointwise,
    "decoder": Decoder,
    "kalman": Tracker,
    "stencil": Diffusion,
    "centres": NearestCentre,
}


def scripted(name: str, model: Any, example: Any) -> Call:
    return torch.jit.freeze(torch.jit.script(MODULES[name](model).eval())).forward


def compiled(name: str, model: Any, example: Any) -> Call:
    return torch.compile(MODULES[name](model).eval(), options={"freezing": True})


def convert(argument: Any) -> Any:
    return torch.from_numpy(argument) if isinstance(argument, np.ndarray) else argument


SCRIPT, COMPILE = Backend(scripted, convert), Backend(compiled, convert)
