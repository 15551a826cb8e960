"""The GEMM shapes of transformer language models, from their published dimensions."""

from dataclasses import dataclass

from tcbench.families.gemm.shapes import Shape

PREFILL_TOKEN_COUNT = 2048
DECODE_TOKEN_COUNTS = (1, 16, 64)  # one token for each sequence of a batch


@dataclass(frozen=True)
class LanguageModel:
    """M×N×K is tokens × outputs × inputs. Projections that share an input are fused, as in serving."""

    hidden_size: int
    head_count: int
    key_value_head_count: int
    feed_forward_size: int
    vocabulary_size: int
    is_gated: bool = True

    def list_prefill_shapes(self) -> list[Shape]:
        """Omits the vocabulary projection, because prefill needs only the last token's logits."""
        return self._list_layer_shapes(PREFILL_TOKEN_COUNT)

    def list_decode_shapes(self) -> list[Shape]:
        return [
            shape
            for token_count in DECODE_TOKEN_COUNTS
            for shape in (
                *self._list_layer_shapes(token_count),
                Shape(token_count, self.vocabulary_size, self.hidden_size),
            )
        ]

    def _list_layer_shapes(self, token_count: int) -> list[Shape]:
        query_key_value_size = (
            self.hidden_size // self.head_count * (self.head_count + 2 * self.key_value_head_count)
        )
        gate_and_up_size = self.feed_forward_size * (2 if self.is_gated else 1)
        return [
            Shape(token_count, query_key_value_size, self.hidden_size),
            Shape(token_count, self.hidden_size, self.hidden_size),
            Shape(token_count, gate_and_up_size, self.hidden_size),
            Shape(token_count, self.hidden_size, self.feed_forward_size),
        ]


MODELS = {
    "gpt2": LanguageModel(768, 12, 12, 3072, 50257, is_gated=False),
    "llama2_7b": LanguageModel(4096, 32, 32, 11008, 32000),
    "llama3_8b": LanguageModel(4096, 32, 8, 14336, 128256),
    "llama3_70b": LanguageModel(8192, 64, 8, 28672, 128256),
    "qwen2_7b": LanguageModel(3584, 28, 4, 18944, 152064),
}
