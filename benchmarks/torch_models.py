"""Small models from public classes, with random weights, and the real peak of a step. Needs torch and transformers."""

import gc
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import transformers
from torch.profiler import ProfilerActivity, profile
from torch.utils.checkpoint import checkpoint


class Case(NamedTuple):
    model: Any
    batch: tuple[Any, ...]
    loss_fn: Callable[..., Any]  # from the model and the batch
    blocks: list[Any]  # the modules that checkpointing would wrap


def decoder(layers: int = 6, batch: int = 8, width: int = 128, dropout: float = 0.0) -> Case:
    rates = dict.fromkeys(("resid_pdrop", "embd_pdrop", "attn_pdrop"), dropout)
    sizes = {"n_layer": layers, "n_embd": width, "n_head": 4, "n_positions": 128, "vocab_size": 512}
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes, **rates, use_cache=False))
    return Case(model, (torch.randint(512, (batch, 128)),), _next_token_loss, list(model.transformer.h))


def encoder(layers: int = 6, batch: int = 8, width: int = 128) -> Case:
    """With BERT's dropout of 0.1."""
    config = transformers.BertConfig(**_transformer_sizes(layers, width), vocab_size=512, max_position_embeddings=128)
    model = transformers.BertForSequenceClassification(config)
    inputs = (torch.randint(512, (batch, 128)), torch.randint(2, (batch,)))
    return Case(model, inputs, _class_loss, list(model.bert.encoder.layer))


def vision_transformer(layers: int = 6, batch: int = 16, width: int = 128) -> Case:
    config = transformers.ViTConfig(**_transformer_sizes(layers, width), image_size=64, patch_size=8, num_labels=10)
    model = transformers.ViTForImageClassification(config)
    blocks = [module for module in model.modules() if type(module).__name__ == "ViTLayer"]
    return Case(model, (torch.randn(batch, 3, 64, 64), torch.randint(10, (batch,))), _class_loss, blocks)


def resnet(layers: int = 16, batch: int = 16, width: int = 64) -> Case:
    """With 16 layers, ResNet-50 at a quarter of its width."""
    depths = [max(depth * layers // 16, 1) for depth in (3, 4, 6, 3)]
    widths = [width << stage for stage in range(4)]
    config = transformers.ResNetConfig(embedding_size=width // 4, hidden_sizes=widths, depths=depths, num_labels=10)
    model = transformers.ResNetForImageClassification(config)
    blocks = [layer for stage in model.resnet.encoder.stages for layer in stage.layers]
    return Case(model, (torch.randn(batch, 3, 96, 96), torch.randint(10, (batch,))), _class_loss, blocks)


CASES: dict[str, Callable[..., Case]] = {
    "decoder": decoder,
    "encoder": encoder,
    "vision_transformer": vision_transformer,
    "resnet": resnet,
}


def make_case(name: str, device: str = "cpu", **sizes: Any) -> Case:
    """The same weights and batch every time."""
    transformers.logging.set_verbosity_error()
    torch.manual_seed(0)
    case = CASES[name](**sizes)
    case.model.to(device).train()
    return case._replace(batch=tuple(tensor.to(device) for tensor in case.batch))


def _transformer_sizes(layers: int, width: int) -> dict[str, int]:
    return {"num_hidden_layers": layers, "hidden_size": width, "num_attention_heads": 4, "intermediate_size": 4 * width}


def _next_token_loss(model: Any, tokens: Any) -> Any:
    return model(input_ids=tokens, labels=tokens).loss


def _class_loss(model: Any, inputs: Any, labels: Any) -> Any:
    return model(inputs, labels=labels).loss


def checkpoint_blocks(case: Case) -> None:
    for block in case.blocks:
        block.forward = _checkpointed(block.forward)


def _checkpointed(forward: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args, **kwargs: checkpoint(forward, *args, use_reentrant=False, **kwargs)


def peak_bytes(step: Callable[[], object], device: str = "cpu") -> int:
    """The most that the step has allocated at once, by torch's profiler or by its CUDA allocator."""
    gc.collect()
    if device != "cpu":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        step()
        return int(torch.cuda.max_memory_allocated() - before)
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as profiler:
        step()
    events = [event for event in profiler.profiler.kineto_results.events() if event.name() == "[memory]"]
    live = peak = 0
    for event in sorted(events, key=lambda event: event.start_ns()):
        live += event.nbytes()
        peak = max(peak, live)
    return peak
