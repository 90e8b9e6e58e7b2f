"""The parsers that other programs use on what `adapt` writes."""

import ctypes
import ctypes.util
import os
import shlex
import shutil
import subprocess

import pytest
from google.protobuf import text_format
from tritonclient.grpc import model_config_pb2


def key_file(path):
    """The groups of a DeepStream config, as GLib reads them."""
    if not (library := ctypes.util.find_library("glib-2.0")):
        pytest.skip("needs GLib")
    glib, texts = ctypes.CDLL(library), ctypes.POINTER(ctypes.c_char_p)
    glib.g_key_file_new.restype, glib.g_key_file_get_string.restype = ctypes.c_void_p, ctypes.c_char_p
    glib.g_key_file_get_groups.restype = glib.g_key_file_get_keys.restype = texts
    file = ctypes.c_void_p(glib.g_key_file_new())
    assert glib.g_key_file_load_from_file(file, os.fsencode(path), 0, None)

    def listed(function, *arguments):
        length = ctypes.c_size_t()
        return function(file, *arguments, ctypes.byref(length), None)[: length.value]

    return {
        group.decode(): {
            key.decode(): glib.g_key_file_get_string(file, group, key, None).decode()
            for key in listed(glib.g_key_file_get_keys, group)
        }
        for group in listed(glib.g_key_file_get_groups)
    }


def triton_config(path):
    return text_format.Parse(path.read_text(encoding="utf-8"), model_config_pb2.ModelConfig())


def launch_lines(folder):
    """The words of each command in launch.txt, which has to be a shell script."""
    if shutil.which("bash"):
        subprocess.run(["bash", "-n", folder / "launch.txt"], check=True)
    lines = (folder / "launch.txt").read_text(encoding="utf-8").splitlines()
    return [shlex.split(line) for line in lines if not line.startswith("#")]


def flags_of(words):
    return dict(word.removeprefix("--").partition("=")[::2] for word in words[1:])
