"""Scalar reward models behind a server: vLLM, SGLang, TEI and OpenRLHF."""

import json
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

from pydantic import Field, model_validator

from rmtests.core.errors import UsageError
from rmtests.core.messages import Trajectory, as_messages, messages_of, prompt_text, tools_of
from rmtests.core.questions import Context, Question, Score
from rmtests.core.secrets import hide_secret_fields
from rmtests.core.text import digest, printable, suggestion
from rmtests.models import template
from rmtests.models.base import CallError, FatalError, ModelSpec, Reply, Tokens
from rmtests.models.local.chat import (
    TEMPLATE_COLUMN,
    Format,
    layout_of,
    load_tokenizer,
    template_columns,
    token_ids,
)
from rmtests.models.remote.endpoint import Endpoint
from rmtests.models.remote.errors import ServerError
from rmtests.models.remote.model import (
    RemoteModel,
    RemoteOptions,
    estimate_tokens,
    likely_input_tokens,
    max_input_tokens,
)

_TEMPLATE_VARIABLES = ("response", "conversation", *template.COMMON_NAMES)
# A model's outputs for one input, by their index or name.
Outputs = dict[int | str, Any]
# Keeps a request well under TEI's limit of 2 MB, even with every character escaped.
_MAX_BATCH_CHARACTERS = 150_000
_VLLM_FIELDS = {"tools", "name", "tool_calls", "tool_call_id", "reasoning", "reasoning_content"}


class ServedOptions(RemoteOptions):
    batch_size: int = Field(16, gt=0, strict=True)
    tokenizer: str | None = Field(None, min_length=1)
    trust_remote_code: bool = Field(False, strict=True)
    template: str | None = None
    label: int | str | None = None

    @model_validator(mode="after")
    def _one_source_of_text(self) -> Self:
        if self.tokenizer and self.template is not None:
            raise ValueError("Give 'tokenizer' or 'template', not both")
        return self


class ServedModel(RemoteModel):
    route: str
    schema: ClassVar[type[ServedOptions]] = ServedOptions
    options: ServedOptions
    # Whether the server takes only finished text, so that a chat template must be applied here.
    needs_text: ClassVar[bool] = False

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec)
        self._template = self._template_digest = None
        if self.options.template is not None:
            path = spec.folder / Path(self.options.template).expanduser()
            source = template.read_template(path)
            self._template = template.JinjaTemplate(source, str(path), _TEMPLATE_VARIABLES)
            self._template_digest = digest(source)
            if self._template.variables.isdisjoint(("response", "conversation")):
                message = "the template does not show the response. Add {{ response }}."
                raise template.template_error(path, message)
        # Whether rmtests formats the input, and whether it uses a tokenizer's chat template for it.
        self.renders = bool(self.needs_text or self.options.tokenizer or self._template)
        self.tokenizes = self.renders and self._template is None
        self.batch_size = self.options.batch_size

    @abstractmethod
    def item(self, question: Score) -> Any:
        """One question's part of a request. May raise `CallError`."""

    @abstractmethod
    def request(self, items: list[Any]) -> dict[str, Any]:
        """The body of a request for raw scores."""

    @abstractmethod
    def outputs(self, reply: Any) -> list[Outputs]:
        """Each item's outputs, in the request's order. May fail on a reply of another shape."""

    def path(self, endpoint: Endpoint) -> str:
        return endpoint.url.path.removesuffix(self.route).removesuffix("/v1") + self.route

    def settings(self) -> dict[str, Any]:
        not_shown = {*RemoteOptions.model_fields, "batch_size", "trust_remote_code"}
        return {
            "url": self.public_address(),
            **self.options.model_dump(exclude=not_shown),
            "template": self._template_digest,
            "extra_body": hide_secret_fields(self.options.extra_body),
        }

    def key(self, question: Question) -> Any:
        if self._template:
            return self.text(_as_score(question))
        return [*super().key(question), *self.columns(question.context).values()]

    def columns(self, context: Context) -> Mapping[str, Any]:
        if self._template:
            return template.columns_read([self._template], context)
        return template_columns(context)

    def notices(self) -> list[str]:
        return self.format.notices() if "format" in vars(self) else []

    def identity(self) -> Any:
        # URLs that differ only in what is hidden may lead to different models.
        settings = self.settings() | {"url": self.address()}
        server = [[self.spec.text, settings], self.endpoint and self.endpoint.fingerprint()]
        # The chat template under one tokenizer's name may change.
        chat_template = self.tokenizes and self.tokenizer.chat_template
        return [server, digest(chat_template, self.options.extra_body)]

    def load(self) -> None:
        super().load()
        # Only TEI's route takes a prompt and a response as a cross-encoder's two texts.
        if self.tokenizer is None or isinstance(self, TEI):
            return
        if self.format.layout == "pair" and any(self.tokenizer("a", "a").get("token_type_ids", ())):
            raise UsageError(
                f"{self.spec.text} needs segment ids (token_type_ids), which this server does not "
                "accept, so its scores would be wrong. Use tei: or hf: instead. If the model was "
                "trained on a single text, write that text with the model option 'template'."
            )

    @cached_property
    def tokenizer(self) -> Any:
        """None unless this side applies a tokenizer's chat template."""
        if not self.tokenizes:
            return None
        try:
            return load_tokenizer(
                self.options.tokenizer or self.spec.target,
                self.spec.folder,
                trust_remote_code=self.options.trust_remote_code,
            )
        except UsageError as error:
            if self.options.tokenizer:
                raise
            raise UsageError(
                f"A {self.spec.kind}: server applies no chat template, so rmtests needs the "
                "tokenizer. Set the model option 'tokenizer' to the checkpoint's Hub name or "
                f"folder, or set 'template' to a Jinja file. {error}"
            ) from error

    @cached_property
    def format(self) -> Format:
        return Format(self.tokenizer, layout_of(self.tokenizer))

    def text(self, question: Score) -> str:
        """The text that training saw, with its special tokens written out."""
        if self._template is None:
            return self.format.for_row(question.context).text(question.prompt, question.response)
        return _render(self._template, question)

    def body(self, question: Question) -> dict[str, Any]:
        return self.options.extra_body | self.request([self.item(_as_score(question))])

    def batches(self, questions: Sequence[Question]) -> Iterator[list[int]]:
        batch: list[int] = []
        characters = 0
        for index, question in enumerate(questions):
            size = sum(map(len, _texts(question)))
            is_full = len(batch) == self.batch_size or characters + size > _MAX_BATCH_CHARACTERS
            if batch and is_full:
                yield batch
                batch, characters = [], 0
            batch.append(index)
            characters += size
        if batch:
            yield batch

    async def call(self, questions: Sequence[Question]) -> list[Reply | CallError]:
        items = [self._item_or_error(_as_score(question)) for question in questions]
        ready = [item for item in items if not isinstance(item, CallError)]
        if not ready:
            return items
        reply = await self.post(self.options.extra_body | self.request(ready))
        results = iter(self._read(reply, len(ready)))
        return [item if isinstance(item, CallError) else next(results) for item in items]

    def max_tokens(self, question: Question) -> Tokens:
        texts = [self.text(_as_score(question))] if self._template else _texts(question)
        return Tokens(max_input_tokens(texts))

    def likely_tokens(self, question: Question) -> Tokens:
        return Tokens(likely_input_tokens(_texts(question)))

    def _item_or_error(self, question: Score) -> Any:
        try:
            return self.item(question)
        except CallError as error:
            return error

    def _read(self, reply: Any, count: int) -> list[Reply | CallError]:
        try:
            rows = self.outputs(reply)
        except (TypeError, LookupError):
            rows = []
        values = [value for row in rows for value in row.values()]
        # `type`, since True is an int too.
        numeric = all(value is None or type(value) in (int, float) for value in values)
        if not (rows and all(rows) and numeric):
            raise self.client().malformed(f"is not in the format of a {self.spec.kind}: server")
        if len(rows) != count:
            raise self.client().malformed("does not have one score for each input")
        return [self._select_output(row) for row in rows]

    def _select_output(self, outputs: Outputs) -> Reply | CallError:
        label = self.options.label
        if label is None and len(outputs) == 1:
            (label,) = outputs
        if label is None or label not in outputs:
            names = (printable(repr(name), 60) for name in outputs)
            raise FatalError(
                "Set the model option 'label' to the output that is the reward. "
                + suggestion("", sorted(names))
            )
        if outputs[label] is None:
            return CallError(
                "The server returned null, which means that the score is NaN or infinite."
            )
        return Reply(outputs[label])


def _render(text: template.JinjaTemplate, question: Score) -> str:
    # A reward model was not trained on our transcript, and must not lose a tool call.
    detailed = any(turn.details.keys() - {"tools"} for turn in question.prompt)
    needed = {
        "conversation": detailed or isinstance(question.response, Trajectory),
        "tools": bool(tools_of(question.prompt)),
    }
    if missing := [name for name in needed if needed[name] and name not in text.variables]:
        raise template.template_error(
            text.place,
            "the data has tools, tool calls, reasoning or responses of several turns, but the "
            f"template does not read {missing[0]}, so the model would not see them. Use that "
            "variable in the template.",
        )
    variables = template.common_variables(question) | {
        "response": question.response,
        "conversation": as_messages(question.prompt, question.response),
    }
    if "conversation" not in text.variables:
        template.require_shown([text], variables, ["response"], text.place)
    return text.render(variables)


def _as_score(question: Question) -> Score:
    assert isinstance(question, Score)
    return question


def _texts(question: Question) -> list[str]:
    return [prompt_text(question.prompt), _as_score(question).response]


class VLLMOptions(ServedOptions):
    # Some reward models are served only with a score for each token. The last is the reward.
    task: Literal["classify", "token_classify"] = "classify"


class VLLM(ServedModel):
    schema = VLLMOptions
    options: VLLMOptions

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec)
        self._per_token = self.options.task == "token_classify"
        self.route = "/pooling" if self._per_token else "/classify"
        if not self.renders:
            # `messages` holds one conversation. The server batches the requests in flight.
            self.batch_size = 1

    def key(self, question: Question) -> Any:
        turns = (
            () if self.renders else (*question.prompt, *messages_of(_as_score(question).response))
        )
        if dropped := sorted({name for turn in turns for name in turn.details} - _VLLM_FIELDS):
            raise UsageError(
                f"The data's messages have {dropped[0]!r}, which vLLM does not pass to its chat "
                "template. Set the model option 'tokenizer', so that rmtests applies the template."
            )
        return super().key(question)

    def item(self, question: Score) -> Any:
        if self.renders:
            return self.text(question)
        messages = as_messages(question.prompt, question.response)
        chat = {"messages": [_vllm_message(message, n) for n, message in enumerate(messages)]}
        given: Any = self.options.extra_body.get(TEMPLATE_COLUMN) or {}
        variables = {**given, **self.columns(question.context).get(TEMPLATE_COLUMN, {})}
        # These routes have no field for tools, and ignore one.
        if tools := tools_of(question.prompt):
            variables["tools"] = tools
        return chat | {TEMPLATE_COLUMN: variables} if variables else chat

    def request(self, items: list[Any]) -> dict[str, Any]:
        return {
            "model": self.spec.target,
            **({"input": items} if self.renders else items[0]),
            **({"task": self.options.task} if self._per_token else {}),
            "add_special_tokens": False,
            "use_activation": False,
        }

    def outputs(self, reply: Any) -> list[Outputs]:
        rows = reply["data"]
        scores = {
            row["index"]: row["data"][-1] if self._per_token else row["probs"] for row in rows
        }
        return [_by_position(scores[index]) for index in range(len(rows))]

    def classify_error(self, error: ServerError, body: dict[str, Any]) -> CallError:
        if "messages" in body and error.mentions("provide a chat template"):
            return FatalError(
                "The served model has no chat template. Set the model option 'tokenizer' or "
                "'template', so that rmtests formats the input."
            )
        # The route exists only for a model that gives one score for a whole text.
        no_route = error.status == 404 and error.message == "Not Found"
        if not self._per_token and (no_route or "support Classification" in error.message):
            return FatalError(
                "The server has no /classify. If its model gives a reward for each token, set the "
                'model option task = "token_classify". Otherwise check the base URL, and that '
                "vLLM loaded the model as a classifier."
            )
        if self._per_token and "task" in error.codes.split():
            return FatalError(
                f"The server does not return token-level scores: {error.message}. Remove the "
                "model option 'task'."
            )
        return super().classify_error(error, body)


class SGLang(ServedModel):
    # Not /v1/classify, whose softmax turns a single score into 1.0.
    route = "/classify"
    needs_text = True

    def item(self, question: Score) -> Any:
        # Given text, the server adds the tokenizer's BOS to the one that the template wrote.
        text = self.text(question)
        return token_ids(self.tokenizer, text) if self.tokenizes else text

    def request(self, items: list[Any]) -> dict[str, Any]:
        # Else a server started with --allow-auto-truncate cuts a long input silently.
        return {"input_ids" if self.tokenizes else "text": items, "embedding_truncate": "NONE"}

    def outputs(self, reply: Any) -> list[Outputs]:
        return [_by_position(row["embedding"]) for row in _as_list(reply)]


class TEI(ServedModel):
    route = "/predict"

    def item(self, question: Score) -> list[str]:
        if not self.renders or (self.tokenizes and self.format.layout == "pair"):
            return [prompt_text(question.prompt), question.response]
        text = self.text(question)
        if self.tokenizes:
            # The server always adds the tokenizer's own opening and closing tokens.
            added = self.tokenizer("a")["input_ids"]
            if added[0] == self.tokenizer.bos_token_id:
                text = text.removeprefix(self.tokenizer.bos_token)
            if added[-1] == self.tokenizer.eos_token_id:
                text = text.removesuffix(self.tokenizer.eos_token)
        return [text]

    def request(self, items: list[Any]) -> dict[str, Any]:
        # Each input is a list of its own: two bare strings would be read as one pair.
        return {"inputs": items, "raw_scores": True, "truncate": False}

    def outputs(self, reply: Any) -> list[Outputs]:
        # The outputs come sorted by score, so only a name can pick one.
        rows = [reply] if isinstance(reply[0], dict) else reply
        return [{each["label"]: each["score"] for each in row} for row in rows]

    def classify_error(self, error: ServerError, body: dict[str, Any]) -> CallError:
        # Both come with the status of a transient error.
        if error.status == 424 and "not a classifier" in error.message:
            return FatalError("The server returns embeddings, not scores. Serve a classifier.")
        if error.status == 424 and "score is NaN" in error.message:
            return CallError("The server's score is NaN. Start the server with --dtype float32.")
        return super().classify_error(error, body)


class OpenRLHFOptions(ServedOptions):
    # The server's limit, past which it cuts the text silently.
    max_length: int = Field(2048, gt=0, strict=True)
    # False for a checkpoint that was trained on its chat template's text as it is.
    add_eos: bool = Field(True, strict=True)


class OpenRLHF(ServedModel):
    route = "/get_reward"
    schema = OpenRLHFOptions
    needs_text = True
    # The server works through one request at a time, so more would only time out in its queue.
    default_concurrency = 2
    options: OpenRLHFOptions

    @cached_property
    def format(self) -> Format:
        # The reward is read at the last token, which OpenRLHF's trainer always makes EOS.
        return super().format.as_in_openrlhf() if self.options.add_eos else super().format

    def key(self, question: Question) -> Any:
        # With no chat template, the identity does not cover the format of the text.
        if self.tokenizes and self.format.openrlhf and self.format.layout == "plain":
            return self.text(_as_score(question))
        return super().key(question)

    def item(self, question: Score) -> str:
        text = self.text(question)
        if self.tokenizes:
            length = len(token_ids(self.tokenizer, text))
        else:
            length = max(len(text.split()), round(estimate_tokens(text)))
        if length > self.options.max_length:
            has = "has" if self.tokenizes else "probably has"
            raise CallError(
                f"The input {has} over {self.options.max_length:,} tokens, so the server would cut "
                "off the end of the response. Raise both the server's max_len and the model option "
                "max_length."
            )
        return text

    def request(self, items: list[Any]) -> dict[str, Any]:
        return {"query": items}

    def outputs(self, reply: Any) -> list[Outputs]:
        return [_by_position(reward) for reward in _as_list(reply["rewards"])]


def _vllm_message(message: dict[str, Any], number: int) -> dict[str, Any]:
    """vLLM reads `reasoning` and drops `reasoning_content`, and takes only OpenAI's tool calls."""
    if "reasoning_content" in message:
        message.setdefault("reasoning", message["reasoning_content"])
    for index, call in enumerate(message.get("tool_calls", ())):
        function = dict(call.get("function", call))
        if not isinstance(arguments := function.get("arguments", {}), str):
            function["arguments"] = json.dumps(arguments, ensure_ascii=False)
        call_id = call.get("id") or f"call_{number}_{index}"
        message["tool_calls"][index] = {"id": call_id, "type": "function", "function": function}
    return message


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _by_position(values: Any) -> Outputs:
    return dict(enumerate(_as_list(values)))
