"""Each has something for `simplify` to remove, and tensors of rank 5 that accelerators refuse."""

import numpy as np

from .net import Net, Tensor


def scalar(net: Net, value: float) -> Tensor:
    return net.constant(np.array(value, np.float32))


def shuffled(net: Net, x: Tensor) -> Tensor:
    """Swaps two groups of channels, in three ops."""
    groups = net.reshape(x, (*x.shape[:-1], 2, x.shape[-1] // 2))
    return net.reshape(net.transpose(groups, (0, 1, 2, 4, 3)), x.shape)


def link(net: Net, x: Tensor) -> Tensor:
    """Six ops."""
    shifted = net.map("add", x, net.constant(net.weights(x.shape[-1:])))
    return shuffled(net, net.map("mul", net.map("tanh", shifted), scalar(net, 1)))


def chain(net: Net, ops: int) -> Tensor:
    x = net.input((1, 2, 3, 8))
    for _ in range(ops // 6):
        x = link(net, x)
    return x


def fan_out(net: Net, ops: int) -> Tensor:
    x = net.input((1, 2, 3, 8))
    return net.concat([link(net, x) for _ in range(ops // 6)])


def normalized(net: Net, x: Tensor) -> Tensor:
    """Nine ops."""
    centred = net.map("sub", x, net.mean(x))
    deviation = net.map("sqrt", net.map("add", net.mean(net.map("mul", centred, centred)), scalar(net, 1e-5)))
    scaled = net.map("mul", net.map("div", centred, deviation), net.constant(1 + net.weights(x.shape[-1:], 100)))
    return net.map("add", scaled, net.constant(net.weights(x.shape[-1:], 100)))


def attention(net: Net, x: Tensor, heads: int) -> Tensor:
    batch, length, width = x.shape
    packed = net.reshape(net.dense(x, 3 * width), (batch, length, 3, heads, width // heads))
    query, key, value = net.unstack(net.transpose(packed, (2, 0, 3, 1, 4)))
    scores = net.map("mul", net.matmul(query, net.transpose(key, (0, 1, 3, 2))), scalar(net, (heads / width) ** 0.5))
    mixed = net.matmul(net.map("softmax", scores), value)
    return net.dense(net.reshape(net.transpose(mixed, (0, 2, 1, 3)), x.shape), width)


def stack(net: Net, x: Tensor, blocks: int, heads: int) -> Tensor:
    width = x.shape[-1]
    for _ in range(blocks):
        x = net.map("add", x, attention(net, normalized(net, x), heads))
        x = net.map("add", x, net.dense(net.map("tanh", net.dense(normalized(net, x), 4 * width)), width))
    return x


def transformer(net: Net, blocks: int, length: int, width: int, heads: int) -> Tensor:
    return stack(net, net.input((1, length, width)), blocks, heads)


def transformer_blocks(net: Net, ops: int) -> Tensor:
    """A block has 35 ops in .tflite, and 41 in ONNX."""
    return transformer(net, ops // 35, length=4, width=8, heads=2)


def transformer_stacks(net: Net, ops: int) -> Tensor:
    """As many blocks in stacks side by side. Unlike one stack of thousands, these are right in float16."""
    x, blocks = net.input((1, 4, 8)), min(ops // 70, 57)
    return net.concat([stack(net, x, blocks, heads=2) for _ in range(ops // 35 // blocks)])


def mobile_net(net: Net) -> Tensor:
    x = net.conv(net.input((1, 224, 224, 3)), 32, 3, 2)
    for channels, stride in [(64, 1), (128, 2), (128, 1), (256, 2), (256, 1), (512, 2), *[(512, 1)] * 5, (1024, 2)]:
        x = net.conv(net.conv(x, None, 3, stride), channels, 1)
    return x


def shuffle_net(net: Net) -> Tensor:
    x = net.conv(net.input((1, 224, 224, 3)), 24, 3, 2)
    for channels, repeats in [(116, 4), (232, 8), (464, 4)]:
        x = net.conv(net.conv(x, None, 3, 2), channels, 1)
        for _ in range(repeats):
            branch = net.conv(net.conv(net.conv(x, channels // 2, 1), None, 3), channels, 1)
            x = shuffled(net, net.map("add", x, branch))
    return x


def res_net(net: Net, side: int = 224) -> Tensor:
    x = net.conv(net.input((1, side, side, 3)), 64, 7, 2)
    for channels in (64, 128, 256, 512):
        x = net.conv(x, channels, 3, 2)
        for _ in range(2):
            x = net.map("add", x, net.conv(net.conv(x, channels, 3), channels, 3))
    return x


def encoder(net: Net) -> Tensor:
    return transformer(net, blocks=6, length=128, width=384, heads=6)


IMAGE_MODELS = [mobile_net, shuffle_net, res_net]
