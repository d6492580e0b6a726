import os
from importlib import import_module


def __getattr__(name):
    if name != "package":
        raise AttributeError(name)
    return import_module(os.environ["TASKS_PACKAGE"])
