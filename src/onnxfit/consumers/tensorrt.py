"""A detector for one's own TensorRT program, with NMS inside the engine. The input stays as it is."""

from collections.abc import Iterator
from dataclasses import replace

from onnxfit.consumers import contracts, infer_program, launching
from onnxfit.consumers.consumer import LABELS_FILE, MODEL_FILE, Breach, Consumer, Fitted, Launch, Request, Wrapped
from onnxfit.consumers.detection import Original
from onnxfit.consumers.launching import ENGINE_FILE
from onnxfit.consumers.nms_methods import NmsMethod, choose_method, emit_onnx_nms, emit_plugin, plugin_of
from onnxfit.consumers.wrapping import labels_file
from onnxfit.deploy.commands import build_command
from onnxfit.errors import UsageError
from onnxfit.files.read import Source
from onnxfit.graph.node import Graph
from onnxfit.rules.lower.opset import PLUGIN_DOMAIN
from onnxfit.targets.releases import Target
from onnxfit.vision.geometry.masks import BoxMasks
from onnxfit.vision.heads import heads
from onnxfit.vision.heads.end2end import EndToEnd
from onnxfit.vision.nms import emit_detections
from onnxfit.vision.recognition import record


class TensorRT(Consumer):
    """Keeps its input. Gives detections, in the form that `--nms` chooses, and comes with `infer.py`."""

    name = "tensorrt"
    special_flags = launching.ENGINE_FLAGS | {"--nms", "--fp16-io"}
    editable_files = (infer_program.SCRIPT,)

    def breaches(self, graph: Graph, target: Target | None) -> Iterator[Breach]:
        return contracts.known_ranks(graph)

    def wrap(self, request: Request) -> Wrapped:
        original, options, without_plugin = Original(request), request.options, None
        if isinstance(original.layout.geometry, BoxMasks):
            raise UsageError("this model was adapted for DeepStream, and has no prototypes left; give its original")
        method, notes = choose_method(
            options.nms_method,
            request.target,
            original.nms,
            is_batched=options.is_batched,
            takes_a_plugin=original.layout.head.takes_a_plugin,
        )
        if plugin := plugin_of(method, options.is_batched):
            source, without_plugin = (
                _with_plugin(original, plugin, request.target),
                _with_rows(original, NmsMethod.ONNX),
            )
            notes.append(
                f"{plugin} cannot run here: its inputs were verified, and the detections "
                "through ONNX's NonMaxSuppression"
            )
        else:
            source = _with_rows(original, method)
        wrapped = original.wrapped_as(
            source,
            original.layout.preparation,
            check=lambda fitted: original.check(
                without_plugin or fitted, half=options.engine.fp16, has_threshold=method is not NmsMethod.GRAPH
            ),
            notes=notes,
        )
        return replace(wrapped, recognised=f"{wrapped.recognised}; NMS: {method}", without_plugin=without_plugin)

    def files(self, request: Request, wrapped: Wrapped) -> dict[str, bytes]:
        return {LABELS_FILE: labels_file(wrapped.labels), infer_program.SCRIPT: infer_program.script()}

    def config_paths(self, request: Request) -> list[str]:
        return [infer_program.CONFIG]

    def launch(self, request: Request, wrapped: Wrapped, fitted: Fitted) -> Launch:
        commands = launching.for_each_release(
            fitted.settings, lambda settings: [build_command(settings, MODEL_FILE, ENGINE_FILE)]
        )
        return Launch(
            commands=[*commands, f"# Then: python3 {infer_program.SCRIPT} PICTURE_VIDEO_OR_CAMERA"],
            configs={infer_program.CONFIG: infer_program.config(request, wrapped, fitted)},
            notes=launching.notes_on_plugins(request, fitted),
        )


def _with_plugin(original: Original, plugin: str, target: Target) -> Source:
    wrapper = original.wrapper()
    wrapper.model.set_opset(1, PLUGIN_DOMAIN)
    outputs = emit_plugin(wrapper.op, wrapper.decode(), original.nms, plugin, target)
    return wrapper.finish(outputs, wrapper.metadata(record(plugin, original.layout.preparation)))


def _with_rows(original: Original, method: NmsMethod) -> Source:
    wrapper, nms = original.wrapper(), original.nms
    op, found = wrapper.op, wrapper.decode()
    head = next(head for head in heads().values() if isinstance(head, EndToEnd) and head.task == nms.geometry.task)
    if method is NmsMethod.GRAPH:
        rows = head.encode_in_graph(op, emit_detections(op, found, wrapper.size, nms))
        limits = {"iou": nms.most_overlap, "candidates": nms.candidates, "max_detections": nms.max_detections}
    else:
        rows, limits = emit_onnx_nms(op, found, nms), {}
    outputs = {"detections": rows} | ({"prototypes": prototypes} if (prototypes := wrapper.prototypes()) else {})
    recorded = record(head.name, original.layout.preparation, built_in=limits)
    return wrapper.finish(outputs, wrapper.metadata(recorded, nms.geometry))
