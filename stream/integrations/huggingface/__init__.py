"""Training Hugging Face models on streams. It needs `pip install transformers accelerate`."""

from importlib.util import find_spec

if find_spec("transformers") is None or find_spec("accelerate") is None:
    raise ImportError(
        "StreamTrainer needs transformers and accelerate. Run: pip install transformers accelerate"
    )

from trajfeed.stream.integrations.huggingface.trainer import StreamTrainer

__all__ = ["StreamTrainer"]
