"""Runs the model beside this file on a picture, a folder of pictures, a video or a camera.

    python3 infer.py photo.jpg -o drawn.jpg        one line of JSON for each picture, on standard output
    python3 infer.py clip.mp4 -o drawn.mp4
    python3 infer.py csi://0 --show                or 0 for a USB camera, or a URL, or a GStreamer pipeline
    python3 infer.py photo.jpg --onnxruntime       with no GPU

It needs Python 3.6, NumPy and OpenCV, and the engine that launch.txt builds. infer.json describes the model.
The TensorRT class follows the API of releases 7 to 11, and has NEVER RUN ON HARDWARE, only against a fake.
Status: 0 done, 1 something could not be read and was skipped, 2 nothing could be done.
"""

import argparse
import colorsys
import ctypes
import ctypes.util
import importlib
import json
import math
import os
import sys
from typing import Any, Dict, Iterator, List, Optional, Tuple

import cv2
import numpy as np

Array = Any
Detection = Dict[str, Any]
Place = Tuple[int, int, int, int]  # Of the picture in the input: left, top, width and height.

HERE = os.path.dirname(os.path.abspath(__file__))
PICTURES = (".bmp", ".jpeg", ".jpg", ".png", ".ppm", ".tif", ".tiff", ".webp")
CSI = (
    "nvarguscamerasrc sensor-id={} ! video/x-raw(memory:NVMM),width=1280,height=720 ! nvvidconv ! "
    "video/x-raw,format=BGRx ! videoconvert ! video/x-raw,format=BGR ! appsink drop=1 max-buffers=1"
)
TO_DEVICE, TO_HOST = 1, 2


class Failure(Exception):
    pass


class OnnxRuntime:
    def __init__(self, config: Dict[str, Any]) -> None:
        if config["plugin"]:
            raise Failure(f"only TensorRT runs {config['plugin']}; adapt the model again with --nms graph")
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        runtime = importlib.import_module("onnxruntime")
        self.session = runtime.InferenceSession(os.path.join(HERE, config["model"]), providers=["CPUExecutionProvider"])

    def run(self, batch: Array) -> Dict[str, Array]:
        outputs = self.session.run(None, {self.session.get_inputs()[0].name: batch})
        return {output.name: array for output, array in zip(self.session.get_outputs(), outputs)}


class TensorRT:
    def __init__(self, config: Dict[str, Any], path: str, shape: Tuple[int, ...]) -> None:
        trt = importlib.import_module(config["library"])
        self.cuda = ctypes.CDLL(ctypes.util.find_library("cudart") or "/usr/local/cuda/lib64/libcudart.so")

        class Logger(trt.ILogger):  # type: ignore[misc,name-defined]
            def log(self, severity: Any, message: str) -> None:  # TensorRT's own would write among the JSON.
                if int(severity) <= int(trt.ILogger.WARNING):
                    print(f"TensorRT: {message}", file=sys.stderr)

        self.logger = trt.Logger() if trt.__version__.startswith("7.") else Logger()  # That of 7 has no subclasses.
        self.stream = ctypes.c_void_p()
        self._call("cudaStreamCreate", ctypes.pointer(self.stream))
        self.plugins = [ctypes.CDLL(library, ctypes.RTLD_GLOBAL) for library in config["plugin_libraries"]]
        trt.init_libnvinfer_plugins(self.logger, "")
        self.runtime = trt.Runtime(self.logger)
        with open(path, "rb") as file:
            self.engine = engine = self.runtime.deserialize_cuda_engine(file.read())
        if engine is None:
            raise Failure(f"{path} does not load; build it on this board with the command in launch.txt")
        self.context = context = engine.create_execution_context()
        if context is None:
            raise Failure("the engine gets no execution context; the memory may be full")
        self.input, self.has_names = config["input"], hasattr(engine, "num_io_tensors")  # From TensorRT 8.5.
        if self.has_names:
            names = [engine.get_tensor_name(index) for index in range(engine.num_io_tensors)]
            fits = context.set_input_shape(self.input, shape)
            ports = [(context.get_tensor_shape(name), engine.get_tensor_dtype(name)) for name in names]
        else:
            names = [engine.get_binding_name(index) for index in range(engine.num_bindings)]
            fits = self.input in names and context.set_binding_shape(names.index(self.input), shape)
            ports = [(context.get_binding_shape(i), engine.get_binding_dtype(i)) for i in range(len(names))]
        if not fits:
            raise Failure(f"{path} takes no input '{self.input}' of shape {shape}, so it was built from another model")
        types = {"FLOAT": np.float32, "HALF": np.float16, "INT32": np.int32, "INT64": np.int64, "UINT8": np.uint8}
        self.arrays, self.addresses, self.allocator = {}, {}, None
        for name, (dims, dtype) in zip(names, ports):
            if -1 in tuple(dims):  # As many rows as the engine finds.
                self.allocator = self._allocator(trt)
                context.set_output_allocator(name, self.allocator)
            self.arrays[name] = np.zeros([max(length, 0) for length in dims], types[str(dtype).split(".")[-1]])
            self.addresses[name] = 0 if -1 in tuple(dims) else self._allocate(self.arrays[name].nbytes)
            if self.has_names:
                context.set_tensor_address(name, self.addresses[name])

    def run(self, batch: Array) -> Dict[str, Array]:
        self.arrays[self.input][...] = batch
        self._copy(self.addresses[self.input], self.arrays[self.input].ctypes.data, self.input, TO_DEVICE)
        context, stream = self.context, self.stream.value
        if not (
            context.execute_async_v3(stream) if self.has_names else context.execute_v2(list(self.addresses.values()))
        ):
            raise Failure("the engine failed")
        self._call("cudaDeviceSynchronize")
        for name, array in self.arrays.items():
            if name != self.input and array.size:
                self._copy(array.ctypes.data, self.addresses[name], name, TO_HOST)
        return self.arrays

    def _allocator(self, trt: Any) -> Any:
        owner = self
        room: Dict[str, int] = {}

        class Allocator(trt.IOutputAllocator):  # type: ignore[misc]
            def reallocate_output(self, name: str, memory: int, size: int, alignment: int, stream: int = 0) -> int:
                if size > room.get(name, -1):
                    owner._call("cudaFree", ctypes.c_void_p(owner.addresses[name]))
                    owner.addresses[name], room[name] = owner._allocate(size), size
                return owner.addresses[name]

            reallocate_output_async = reallocate_output

            def notify_shape(self, name: str, shape: Any) -> None:
                owner.arrays[name] = np.zeros(tuple(shape), owner.arrays[name].dtype)

        return Allocator()

    def _allocate(self, size: int) -> int:
        address = ctypes.c_void_p()
        self._call("cudaMalloc", ctypes.pointer(address), ctypes.c_size_t(max(size, 1)))
        return address.value or 0

    def _copy(self, to: int, start: int, name: str, way: int) -> None:
        size = ctypes.c_size_t(self.arrays[name].nbytes)
        self._call("cudaMemcpy", ctypes.c_void_p(to), ctypes.c_void_p(start), size, way)

    def _call(self, function: str, *arguments: Any) -> None:
        status = getattr(self.cuda, function)(*arguments)
        if status:
            raise Failure(f"{function} failed with CUDA's error {status}")


def prepare(frame: Array, config: Dict[str, Any]) -> Tuple[Array, Place]:
    """From OpenCV's BGR picture to the model's input."""
    (height, width), (full_height, full_width) = frame.shape[:2], config["size"]
    if config["fit"] in ("letterbox", "corner"):
        scale = min(full_height / height, full_width / width)
        height, width = max(round(height * scale), 1), max(round(width * scale), 1)
    else:
        height, width = full_height, full_width
    top, left = ((full_height - height) // 2, (full_width - width) // 2) if config["fit"] == "letterbox" else (0, 0)
    canvas = np.full((full_height, full_width, 3), config["padding"], np.float32)
    way = cv2.INTER_NEAREST if config["fit"] == "nearest" else cv2.INTER_LINEAR
    canvas[top : top + height, left : left + width] = cv2.resize(frame, (width, height), interpolation=way)
    canvas = canvas if config["bgr"] else canvas[..., ::-1]
    canvas = (canvas - np.array(config["mean"], np.float32)) / np.array(config["std"], np.float32)
    batch = canvas[None] if config["channels_last"] else canvas.transpose(2, 0, 1)[None]
    return np.ascontiguousarray(batch, config["type"]), (left, top, width, height)


def detections(outputs: Dict[str, Array], place: Place, frame: Array, config: Dict[str, Any]) -> List[Detection]:
    """In the picture's pixels. A mask is still an array."""
    if config["plugin"]:
        rows = np.column_stack([outputs[name][0] for name in ("det_boxes", "det_scores", "det_classes")])
        rows = rows[: outputs["num_dets"].ravel()[0]]
    else:
        rows = outputs["detections"].reshape(-1, outputs["detections"].shape[-1])
    rows, extent = rows[rows[:, 4] > config["confidence"]].astype(float), np.array(frame.shape[1::-1])
    scale, found = extent / place[2:], []
    for row in rows[np.argsort(-rows[:, 4], kind="mergesort")]:
        entry: Detection = {"conf": round(row[4], 4), "cls": int(row[5]), "name": config["names"][int(row[5])]}
        corners = (row[:4].reshape(2, 2) - place[:2]) * scale
        if config["task"] == "obb":
            entry["rotated"] = np.round([*corners[0], *row[2:4] * scale, row[6]], 4).tolist()
            corners = np.array([rotated_corners(entry["rotated"]).min(0), rotated_corners(entry["rotated"]).max(0)])
        corners = corners.clip(0, extent)
        if config["task"] == "pose":
            points = row[6:].reshape(-1, 3)
            entry["keypoints"] = np.column_stack([(points[:, :2] - place[:2]) * scale, points[:, 2]]).round(4).tolist()
        if config["task"] == "segment":
            logits = np.tensordot(row[6:], outputs["prototypes"][0], 1).astype(np.float32)
            entry["mask"] = mask_in(corners, logits, place, extent, config["size"])
        found.append(dict(xyxy=corners.ravel().round(2).tolist(), **entry))
    return found


def rotated_corners(rotated: List[float]) -> Array:
    x, y, width, height, angle = rotated
    turn = np.array([[math.cos(angle), math.sin(angle)], [-math.sin(angle), math.cos(angle)]])
    return np.dot(np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) * [width / 2, height / 2], turn) + np.array([x, y])


def mask_in(corners: Array, logits: Array, place: Place, extent: Array, size: List[int]) -> Array:
    """Only the part in the box is enlarged."""
    mask, (left, top, right, bottom) = np.zeros(extent[::-1], bool), np.ceil(corners).astype(int).ravel().tolist()
    if right > left and bottom > top:
        cells = np.array(logits.shape[::-1]) / size[::-1]
        step = place[2:] / extent * cells
        start = (np.array([left, top]) + 0.5) * step + place[:2] * cells - 0.5
        matrix, flags = np.column_stack([np.diag(step), start]), cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        part = cv2.warpAffine(logits, matrix, (right - left, bottom - top), None, flags, cv2.BORDER_REPLICATE)
        mask[top:bottom, left:right] = part > 0
    return mask


def run_lengths(mask: Array) -> Dict[str, List[int]]:
    """As COCO has them: down the columns, zeros first."""
    flat = np.concatenate([[False], mask.T.ravel()])
    changes = np.flatnonzero(flat[1:] != flat[:-1]).tolist()
    return {"size": list(mask.shape), "counts": np.diff([0, *changes, mask.size]).tolist()}


def draw(frame: Array, found: List[Detection], skeleton: List[List[int]]) -> None:
    for entry in reversed(found):
        colour = [255 * part for part in colorsys.hsv_to_rgb(entry["cls"] * 0.618034 % 1, 0.8, 0.9)][::-1]
        left, top, right, bottom = map(int, entry["xyxy"])
        outline = [[left, top], [right, top], [right, bottom], [left, bottom]]
        outline = rotated_corners(entry["rotated"]) if "rotated" in entry else outline
        if "mask" in entry:
            frame[entry["mask"]] = 0.6 * frame[entry["mask"]] + 0.4 * np.array(colour)
        points = {n: (int(x), int(y)) for n, (x, y, score) in enumerate(entry.get("keypoints", ())) if score >= 0.5}
        for start, end in skeleton:
            if start in points and end in points:
                cv2.line(frame, points[start], points[end], colour, 2)
        for point in points.values():
            cv2.circle(frame, point, 3, (255, 255, 255), -1)
        cv2.polylines(frame, [np.array(outline, np.int32)], True, colour, 2)
        cv2.putText(frame, f"{entry['name']} {entry['conf']:.2f}", (left, max(top - 4, 12)), 0, 0.5, colour, 2)


def frames(source: str, capture: Any) -> Iterator[Tuple[Dict[str, Any], Optional[Array]]]:
    """What names each in the JSON, and its pixels or None."""
    if capture is None:
        is_folder = os.path.isdir(source)
        paths = [os.path.join(source, name) for name in sorted(os.listdir(source))] if is_folder else [source]
        for path in filter(is_picture, paths):
            yield {"path": path}, cv2.imread(path)
        return
    number, (is_read, frame) = 1, capture.read()
    while is_read:
        yield {"path": source, "frame": number}, frame
        number, (is_read, frame) = number + 1, capture.read()


def is_picture(path: str) -> bool:
    return path.lower().endswith(PICTURES) and not os.path.basename(path).startswith(".")


def open_stream(source: str) -> Any:
    """None for pictures."""
    if is_picture(source) or os.path.isdir(source):
        return None
    pipeline = CSI.format(source[6:] or 0) if source.startswith("csi://") else source
    capture = cv2.VideoCapture(int(source) if source.isdigit() else pipeline)
    if not capture.isOpened():
        raise Failure(f"OpenCV cannot open {source}")
    return capture


class Saver:
    """A video goes to a video, a picture to a picture, and a folder's pictures into a folder."""

    def __init__(self, source: str, output: str, capture: Any) -> None:
        if os.path.exists(output) and os.path.exists(source) and os.path.samefile(output, source):
            raise Failure(f"{output} is the source, and would be overwritten")
        self.source, self.output, self.capture = source, output, capture
        self.video: Any = None

    def add(self, path: str, frame: Array) -> None:
        if self.capture is None:
            is_folder = os.path.isdir(self.source)
            path = os.path.join(self.output, os.path.basename(path)) if is_folder else self.output
            os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
            if not is_picture(path) or not cv2.imwrite(path, frame):
                raise Failure(f"cannot write {path} as a picture")
            return
        if self.video is None:
            rate, codec = self.capture.get(cv2.CAP_PROP_FPS), cv2.VideoWriter_fourcc(*"mp4v")
            self.video = cv2.VideoWriter(self.output, codec, rate if rate > 0 else 30, frame.shape[1::-1])
        if not self.video.isOpened():
            raise Failure(f"cannot write {self.output} as a video")
        self.video.write(frame)


def infer(options: argparse.Namespace, config: Dict[str, Any]) -> int:
    shape = prepare(np.zeros((8, 8, 3), np.uint8), config)[0].shape
    on_cpu = options.onnxruntime or not config["library"]
    model = (
        OnnxRuntime(config)
        if on_cpu
        else TensorRT(config, options.engine or os.path.join(HERE, config["engine"]), shape)
    )
    capture, done, skipped = open_stream(options.source), 0, 0
    saver = Saver(options.source, options.output, capture) if options.output else None
    try:
        for names, frame in frames(options.source, capture):
            if frame is None:
                print(f"skipped: {names['path']} cannot be read as a picture", file=sys.stderr)
                skipped += 1
                continue
            batch, place = prepare(frame, config)
            found = detections(model.run(batch), place, frame, config)
            listed = [dict(entry, mask=run_lengths(entry["mask"])) if "mask" in entry else entry for entry in found]
            print(json.dumps(dict(names, width=frame.shape[1], height=frame.shape[0], detections=listed)), flush=True)
            done += 1
            if saver or options.show:
                draw(frame, found, config["skeleton"])
            if saver:
                saver.add(names["path"], frame)
            if options.show:
                cv2.imshow("detections", frame)
                if cv2.waitKey(1 if capture else 0) in (27, ord("q")):
                    break
    except KeyboardInterrupt:  # The way to end a camera's stream.
        pass
    finally:
        if saver and saver.video:
            saver.video.release()
    if not done:
        raise Failure(f"{options.source} gave no picture")
    return 1 if skipped else 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("source")
    parser.add_argument("-o", "--output", help="where the drawings go")
    parser.add_argument("--show", action="store_true", help="draw in a window; q ends")
    parser.add_argument("--conf-thres", type=float, help="by default, that which the model was adapted with")
    parser.add_argument("--engine", help="by default, the one that launch.txt builds")
    parser.add_argument("--onnxruntime", action="store_true", help="run the ONNX file on the CPU")
    options = parser.parse_args()
    try:
        with open(os.path.join(HERE, "infer.json"), encoding="ascii") as file:
            config = json.load(file)
        config["confidence"] = config["confidence"] if options.conf_thres is None else options.conf_thres
        return infer(options, config)
    except Exception as error:  # Python's own status for it would be that of a skipped picture.
        print(f"error: {error if isinstance(error, Failure) else repr(error)}", file=sys.stderr)
        return 2


if __name__ == "__main__":
    sys.exit(main())
