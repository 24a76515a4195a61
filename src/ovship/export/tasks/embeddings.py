"""Embeddings, computed as the checkpoint's sentence-transformers files say."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from ovship import progress
from ovship.checkpoint.source import Source
from ovship.checkpoint.tensors import SINGLE_FILE, read_tensors
from ovship.errors import InputError
from ovship.export.tasks.base import TaskSetup
from ovship.files import read_json, read_json_list
from ovship.graph.reader import MODEL_XML
from ovship.repository.graph_file import GRAPH_FILE, Graph, read_graph, unsupported_parts
from ovship.targets.features import CALCULATOR_OF
from ovship.targets.runtime import Runtime
from ovship.tokenizer.convert import Conversion

if TYPE_CHECKING:
    from ovship.graph.edits import Dense, Edits

MODULES = "modules.json"
_LENGTH_FILE, _PROMPTS_FILE = "sentence_bert_config.json", "config_sentence_transformers.json"
_IN_THE_SERVER = {"cls": "CLS", "lasttoken": "LAST", "mean": "MEAN"}
_MODES = {
    "cls_token": "cls",
    "mean_tokens": "mean",
    "max_tokens": "max",
    "mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "weightedmean_tokens": "weightedmean",
    "lasttoken": "lasttoken",
}
_ACTIVATIONS = ("Identity", "Tanh", "ReLU", "GELU")


class Embeddings(TaskSetup):
    name = "embeddings"
    direct_output = "hidden"
    optimum_task = "feature-extraction"

    def prepare(self) -> None:
        self._dense: list[tuple[str, str]] = []
        self._mode: str | None = None
        normalize = self._read_modules() if MODULES in self.source.files else self._read_graph()
        if self.options.pooling:
            self._mode = next(mode for mode, name in _IN_THE_SERVER.items() if name == self.options.pooling)
        elif self._mode is None:
            # As sentence-transformers does with a plain checkpoint.
            self._mode = "lasttoken" if "CausalLM" in str(self.config.get("architectures")) else "mean"
            progress.note(f"{self.source.label} names no pooling, so it is {self._mode}; --pooling changes that")
        # CLS is the server's own default, and its oldest release has no field for it.
        pooling = {} if self._mode == "cls" else {"pooling": _IN_THE_SERVER.get(self._mode)}
        graph = Graph(CALCULATOR_OF[self.name], {"models_path": "./", **pooling})
        self._in_graph = bool(self._dense or None in pooling.values() or unsupported_parts(graph, self.release))
        if self._in_graph or not pooling:
            has_field = not unsupported_parts(
                Graph(graph.calculator, {"models_path": "", "pooling": "CLS"}), self.release
            )
            pooling = {"pooling": "CLS"} if has_field else {}
        normalize = normalize if self.options.normalize is None else self.options.normalize
        self.graph_fields = {"normalize_embeddings": normalize, **pooling}
        self._read_text_settings()

    def _json(self, name: str) -> dict[str, Any]:
        if name not in self.source.files:
            return {}
        self.files.append(name)
        return read_json(self.source.path(name))

    def _refuse(self, what: str) -> InputError:
        return InputError(f"{self.source.label}: OVMS cannot compute these embeddings, because of {what}")

    def _read_graph(self) -> bool:
        """An earlier export keeps its settings in its graph."""
        if not self.source.files.issuperset((GRAPH_FILE, MODEL_XML)):
            return True
        options = read_graph(self.source.path(GRAPH_FILE)).options
        self.files.append(GRAPH_FILE)
        self._mode = next(mode for mode, name in _IN_THE_SERVER.items() if name == options.get("pooling", "CLS"))
        return bool(options.get("normalize_embeddings", True))

    def _read_modules(self) -> bool:
        """Returns whether the embeddings are normalized."""
        self.files.append(MODULES)
        modules = read_json_list(self.source.path(MODULES))
        kinds = [str(module.get("type")).rpartition(".")[2] for module in modules]
        normalized = kinds[-1:] == ["Normalize"]
        middle = kinds[2 : len(kinds) - normalized]
        if kinds[:2] != ["Transformer", "Pooling"] or set(middle) - {"Dense"} or modules[0].get("path"):
            raise self._refuse(f"the modules {', '.join(kinds)} in {MODULES}")
        pooling = self._json(f"{modules[1].get('path')}/config.json")
        modes = pooling.get("pooling_mode") or [m for key, m in _MODES.items() if pooling.get(f"pooling_mode_{key}")]
        modes = [modes] if isinstance(modes, str) else modes
        if len(modes) != 1 or modes[0] not in _MODES.values():
            raise self._refuse(f"the pooling modes {modes}")
        self._mode = modes[0]
        if pooling.get("include_prompt") is False:
            raise self._refuse("include_prompt = false in its pooling")
        for module in modules[2 : 2 + len(middle)]:
            settings = self._json(f"{module.get('path')}/config.json")
            activation = str(settings.get("activation_function", "Tanh")).rpartition(".")[2]
            weights = f"{module.get('path')}/{SINGLE_FILE}"
            if activation not in _ACTIVATIONS or weights not in self.source.files or settings.get("use_residual"):
                raise self._refuse(f"its module {module.get('path')}, which is not a plain Dense in safetensors")
            self.files.append(weights)
            self._dense.append((weights, activation))
        return normalized

    def _read_text_settings(self) -> None:
        text, tokenizer = self._json(_LENGTH_FILE), self._json("tokenizer_config.json")
        if text.get("do_lower_case") and not tokenizer.get("do_lower_case"):
            raise self._refuse(f"do_lower_case in {_LENGTH_FILE}, which its tokenizer does not apply")
        if "message" in (text.get("modality_config") or ()):
            raise self._refuse(f"the chat template that {_LENGTH_FILE} puts around each text")
        length = text.get("max_seq_length") or tokenizer.get("model_max_length")
        self.context_limit = length if type(length) is int and length > 0 else None
        prompts = self._json(_PROMPTS_FILE)
        if prompt := (prompts.get("prompts") or {}).get(prompts.get("default_prompt_name")):
            self.limits.append(f"clients must put the model's default prompt {prompt!r} before each text")

    def start_tokenizer(self, source: Source, folder: Path, runtime: Runtime) -> Conversion:
        # OVMS finds the first and the last token by their place in a row padded on the right.
        return Conversion(source, folder, runtime, self.options.trust_remote_code, padding_side="right", decodes=False)

    def edits(self, tokenizer: Conversion | None) -> "Edits | None":
        from ovship.graph.edits import Edits

        return Edits(self._mode, [self._load_dense(*layer) for layer in self._dense]) if self._in_graph else None

    def _load_dense(self, file: str, activation: str) -> "Dense":
        from ovship.checkpoint.values import read_floats
        from ovship.graph.edits import Dense

        arrays = {name: read_floats(tensor) for name, tensor in read_tensors([self.source.path(file)]).items()}
        if "linear.weight" not in arrays:
            raise InputError(f"{self.source.label}: {file} has no linear.weight")
        return Dense(arrays["linear.weight"], arrays.get("linear.bias"), activation)
