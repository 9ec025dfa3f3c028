"""The two models with their published weights, as targets for the command."""

from samples.hub import download
from samples.hub.gpt2 import TextGenerator
from samples.hub.minilm import SentenceEncoder

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
GPT2 = "distilbert/distilgpt2"


class MiniLM(SentenceEncoder):
    def __init__(self) -> None:
        super().__init__(download.config(MINILM), download.weights(MINILM))


class Gpt2(TextGenerator):
    def __init__(self) -> None:
        super().__init__(download.config(GPT2), download.weights(GPT2))
