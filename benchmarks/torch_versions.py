"""Each workload as a PyTorch user would write it, with the built-in operator where there is one."""

from __future__ import annotations

import math

import torch
from torch import Tensor
from torch.nn import functional


def smooth_blend(a: Tensor, b: Tensor, position: Tensor) -> Tensor:
    t = position.clamp(0, 1)
    return torch.lerp(a, b, t * t * (3 - 2 * t))


def whiten_image(pixels: Tensor, mean: Tensor, spread: Tensor) -> Tensor:
    return (pixels.float() / 255 - mean) / spread


def mix_audio(voice: Tensor, music: Tensor, fade: Tensor) -> Tensor:
    return (voice + music * fade).clamp(-32768, 32767).to(torch.int16)


def gated_residual(x: Tensor, gate: Tensor, update: Tensor) -> Tensor:
    return torch.lerp(x, update, gate)


def shifted_prelu(x: Tensor, shift: Tensor, slope: Tensor) -> Tensor:
    return functional.prelu(x + shift, slope)


def box_muller(u: Tensor, v: Tensor) -> Tensor:
    return torch.sqrt(-2 * torch.log(u)) * torch.cos(2 * math.pi * v)


def mish_f64(x: Tensor) -> Tensor:
    return functional.mish(x)


def leapfrog(position: Tensor, velocity: Tensor, force: Tensor) -> Tensor:
    velocity.add_(force - position, alpha=0.01)
    return position.add_(velocity, alpha=0.01)


def split_signs(x: Tensor, bias: Tensor) -> Tensor:
    y = x + bias
    return torch.cat([y.relu(), (-y).relu()], dim=1)


def channels_first(x: Tensor, gain: Tensor) -> Tensor:
    return (x * gain).transpose(1, 2).flatten(1)


def sobel(image: Tensor) -> Tensor:
    down = image[:-2] + 2 * image[1:-1] + image[2:]
    across = image[:, :-2] + 2 * image[:, 1:-1] + image[:, 2:]
    gx, gy = down[:, 2:] - down[:, :-2], across[2:] - across[:-2]
    return torch.sqrt(gx * gx + gy * gy)


def cosine_rows(a: Tensor, b: Tensor) -> Tensor:
    return functional.cosine_similarity(a, b, dim=1)


def column_range(x: Tensor) -> Tensor:
    return x.amax(dim=0) - x.amin(dim=0)


def huber_loss(guess: Tensor, target: Tensor) -> Tensor:
    return functional.huber_loss(guess, target)


def group_norm(x: Tensor, weight: Tensor) -> Tensor:
    return functional.group_norm(x, 1, weight[:, 0])


def log_softmax(x: Tensor) -> Tensor:
    return x.log_softmax(dim=1)


def interpolate(table: Tensor, cell: Tensor, fraction: Tensor) -> Tensor:
    return torch.lerp(table[cell], table[cell + 1], fraction)


def cheapest_offer(cost: Tensor, price: Tensor) -> Tensor:
    return (cost + price).argmin(dim=1)


def trapezoids(y: Tensor, step: Tensor) -> Tensor:
    return ((y[:, 1:] + y[:, :-1]) * step[1:] * 0.5).cumsum(dim=1)


def product(a: Tensor, b: Tensor) -> Tensor:
    return a @ b


def linear_relu(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return functional.linear(x, weight, bias).relu()


def linear_bfloat16(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return functional.linear(x, weight, bias)


def integer_scores(x: Tensor, weight: Tensor) -> Tensor:
    return torch._int_mm(x, weight.T)


def residual(a: Tensor, x: Tensor) -> Tensor:
    return a @ x - 1


product_f64 = product


def gram(x: Tensor) -> Tensor:
    return x.T @ x


def there_and_back(a: Tensor, x: Tensor) -> Tensor:
    return (a @ x) @ a


def compose_poses(a: Tensor, b: Tensor) -> Tensor:
    return a @ b


def self_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return functional.scaled_dot_product_attention(q, k, v)
