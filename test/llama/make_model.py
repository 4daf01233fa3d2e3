"""Writes a small Llama with random weights, for llama-server.

Usage: make_model.py FILE

Its output means nothing, but its forward pass is real, and nobody chose what that costs.
"""

import sys

import gguf
import numpy as np

LAYERS, WIDTH, HIDDEN, HEADS, CONTEXT = 6, 512, 1408, 8, 8192
# The words that the tests' prompts are made of, so that each is one token.
WORDS = (
    "the of a is to in and for be an by or as it if not are that with on from this can "
    "name type class object value function method"
)


def vocabulary() -> list[tuple[str, int]]:
    """Has every start of each word, since the tokenizer reaches a word by merging a letter at a time."""
    kinds = gguf.TokenType
    pieces = {f"▁{word}"[:end] for word in WORDS.split() for end in range(1, len(word) + 2)}
    pieces |= set(WORDS.replace(" ", ""))
    special = [("<unk>", kinds.UNKNOWN), ("<s>", kinds.CONTROL), ("</s>", kinds.CONTROL)]
    single_bytes = [(f"<0x{byte:02X}>", kinds.BYTE) for byte in range(256)]
    return special + single_bytes + [(piece, kinds.NORMAL) for piece in sorted(pieces)]


def describe(writer: gguf.GGUFWriter, tokens: list[tuple[str, int]]) -> None:
    writer.add_context_length(CONTEXT)
    writer.add_embedding_length(WIDTH)
    writer.add_block_count(LAYERS)
    writer.add_feed_forward_length(HIDDEN)
    writer.add_head_count(HEADS)
    writer.add_head_count_kv(HEADS)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_rope_dimension_count(WIDTH // HEADS)
    writer.add_tokenizer_model("llama")
    writer.add_token_list([text for text, _ in tokens])
    writer.add_token_types([kind for _, kind in tokens])
    writer.add_token_scores([float(text.startswith("▁")) for text, _ in tokens])
    writer.add_chat_template("{% for message in messages %}{{ message['content'] }}{% endfor %}")


def add_weights(writer: gguf.GGUFWriter, tokens: list[tuple[str, int]]) -> None:
    random = np.random.default_rng(1)

    def matrix(rows: int, columns: int) -> np.ndarray:
        return (random.standard_normal((rows, columns)) / columns**0.5).astype(np.float16)

    ones = np.ones(WIDTH, np.float32)
    # Only the words get large logits, so that it never ends a reply or writes half a character.
    output = matrix(len(tokens), WIDTH) * np.float16(8)
    output[[kind != gguf.TokenType.NORMAL for _, kind in tokens]] = 0
    writer.add_tensor("token_embd.weight", matrix(len(tokens), WIDTH))
    writer.add_tensor("output_norm.weight", ones)
    writer.add_tensor("output.weight", output)
    shapes = {"ffn_gate": (HIDDEN, WIDTH), "ffn_up": (HIDDEN, WIDTH), "ffn_down": (WIDTH, HIDDEN)}
    shapes |= {f"attn_{name}": (WIDTH, WIDTH) for name in ("q", "k", "v", "output")}
    for layer in range(LAYERS):
        for name in ("attn_norm", "ffn_norm"):
            writer.add_tensor(f"blk.{layer}.{name}.weight", ones)
        for name, shape in shapes.items():
            writer.add_tensor(f"blk.{layer}.{name}.weight", matrix(*shape))


def main() -> None:
    writer, tokens = gguf.GGUFWriter(sys.argv[1], "llama"), vocabulary()
    describe(writer, tokens)
    add_weights(writer, tokens)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    main()
