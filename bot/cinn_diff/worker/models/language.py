"""Small models over token sequences: BERT, a LLaMA-style decoder, and Paddle's own Transformer encoder."""

from __future__ import annotations

from typing import Any

import numpy as np
import paddle
from paddle import nn
from paddle.nn import functional

from ...core.arrays import Array
from .blocks import SelfAttention, Tensor, attend, check_heads, feed_forward, split_heads

MAX_POSITIONS = 512
MASKED = -1e4


class BertLayer(nn.Layer):
    def __init__(self, hidden_size: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.attention = SelfAttention(hidden_size, heads)
        self.attention_norm = nn.LayerNorm(hidden_size, epsilon=1e-12)
        self.feed_forward = feed_forward(hidden_size)
        self.output_norm = nn.LayerNorm(hidden_size, epsilon=1e-12)
        self.dropout = nn.Dropout(dropout)

    def forward(self, x: Tensor, bias: Tensor) -> Tensor:
        x = self.attention_norm(x + self.dropout(self.attention(x, bias)))
        return self.output_norm(x + self.dropout(self.feed_forward(x)))


class Bert(nn.Layer):
    """A small BERT encoder. Token 0 is padding."""

    def __init__(self, vocab_size: int, positions: int, hidden_size: int, blocks: list[BertLayer]) -> None:
        super().__init__()
        self.words = nn.Embedding(vocab_size, hidden_size)
        self.positions = nn.Embedding(positions, hidden_size)
        self.norm = nn.LayerNorm(hidden_size, epsilon=1e-12)
        self.blocks = nn.LayerList(blocks)
        self.pooler = nn.Linear(hidden_size, hidden_size)

    def forward(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        bias = (tokens == 0).astype("float32").unsqueeze([1, 2]) * MASKED
        x = self.norm(self.words(tokens) + self.positions(paddle.arange(tokens.shape[1], dtype="int64")))
        for block in self.blocks:
            x = block(x, bias)
        return x, paddle.tanh(self.pooler(x[:, 0]))


class RMSNorm(nn.Layer):
    def __init__(self, hidden_size: int) -> None:
        super().__init__()
        self.weight = self.create_parameter([hidden_size], default_initializer=nn.initializer.Constant(1.0))

    def forward(self, x: Tensor) -> Tensor:
        return x * paddle.rsqrt((x * x).mean(-1, keepdim=True) + 1e-6) * self.weight


def rotate(x: Tensor, angles: Tensor) -> Tensor:
    """Apply rotary position embedding: rotate the two halves of the last axis by `angles`."""
    first, second = x.split(2, -1)
    cos = paddle.cos(angles)
    sin = paddle.sin(angles)
    return paddle.concat([first * cos - second * sin, second * cos + first * sin], -1)


class LlamaLayer(nn.Layer):
    def __init__(self, hidden_size: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.head_size = hidden_size // heads
        self.attention_norm = RMSNorm(hidden_size)
        self.mlp_norm = RMSNorm(hidden_size)
        self.qkv = nn.Linear(hidden_size, 3 * hidden_size, bias_attr=False)
        self.out = nn.Linear(hidden_size, hidden_size, bias_attr=False)
        self.gate = nn.Linear(hidden_size, 3 * hidden_size, bias_attr=False)
        self.up = nn.Linear(hidden_size, 3 * hidden_size, bias_attr=False)
        self.down = nn.Linear(3 * hidden_size, hidden_size, bias_attr=False)

    def forward(self, x: Tensor, angles: Tensor, causal: Tensor) -> Tensor:
        projected = self.qkv(self.attention_norm(x)).split(3, -1)
        query, key, value = (split_heads(part, self.heads, self.head_size) for part in projected)
        x = x + self.out(attend(rotate(query, angles), rotate(key, angles), value, causal))
        normed = self.mlp_norm(x)
        return x + self.down(functional.silu(self.gate(normed)) * self.up(normed))


class Llama(nn.Layer):
    def __init__(self, vocab_size: int, hidden_size: int, heads: int, layers: int) -> None:
        super().__init__()
        check_heads(hidden_size, heads)
        pairs = hidden_size // heads // 2
        frequencies = 10000.0 ** -(np.arange(pairs, dtype=np.float32) / pairs)
        self.register_buffer("frequencies", paddle.to_tensor(frequencies))
        self.words = nn.Embedding(vocab_size, hidden_size)
        self.blocks = nn.LayerList([LlamaLayer(hidden_size, heads) for _ in range(layers)])
        self.norm = RMSNorm(hidden_size)
        self.head = nn.Linear(hidden_size, vocab_size, bias_attr=False)

    def forward(self, tokens: Tensor) -> Tensor:
        positions = paddle.arange(tokens.shape[1], dtype="int64").astype("float32")
        angles = positions.unsqueeze(1) * self.frequencies
        causal = (positions.unsqueeze(0) > positions.unsqueeze(1)).astype("float32") * MASKED
        x = self.words(tokens)
        for block in self.blocks:
            x = block(x, angles, causal)
        return self.head(self.norm(x))


class Transformer(nn.Layer):
    def __init__(self, hidden_size: int, heads: int, layers: int, dropout: float) -> None:
        super().__init__()
        check_heads(hidden_size, heads)
        block = nn.TransformerEncoderLayer(hidden_size, heads, 4 * hidden_size, dropout)
        self.encoder = nn.TransformerEncoder(block, layers)

    def forward(self, x: Tensor) -> Tensor:
        return self.encoder(x)


def bert(
    random: np.random.Generator,
    *,
    batch_size: int = 4,
    seq_len: int = 32,
    vocab_size: int = 1000,
    hidden_size: int = 64,
    heads: int = 4,
    layers: int = 2,
    dropout: float = 0.1,
) -> tuple[Any, list[Array]]:
    """Return a small BERT and its tokens. Every second sequence ends in padding."""
    tokens = random.integers(vocab_size, size=(batch_size, seq_len), dtype=np.int64)
    tokens[1::2, seq_len - seq_len // 4 :] = 0
    blocks = [BertLayer(hidden_size, heads, dropout) for _ in range(layers)]
    return Bert(vocab_size, max(seq_len, MAX_POSITIONS), hidden_size, blocks), [tokens]


def llama(
    random: np.random.Generator,
    *,
    batch_size: int = 4,
    seq_len: int = 32,
    vocab_size: int = 1000,
    hidden_size: int = 64,
    heads: int = 4,
    layers: int = 2,
) -> tuple[Any, list[Array]]:
    """Return a small LLaMA-style decoder and its random tokens."""
    tokens = random.integers(vocab_size, size=(batch_size, seq_len), dtype=np.int64)
    return Llama(vocab_size, hidden_size, heads, layers), [tokens]


def transformer(
    random: np.random.Generator,
    *,
    batch_size: int = 4,
    seq_len: int = 32,
    hidden_size: int = 64,
    heads: int = 4,
    layers: int = 2,
    dropout: float = 0.1,
) -> tuple[Any, list[Array]]:
    """Return Paddle's Transformer encoder and a random input."""
    x = random.standard_normal((batch_size, seq_len, hidden_size), dtype=np.float32)
    return Transformer(hidden_size, heads, layers, dropout), [x]
