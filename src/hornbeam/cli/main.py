"""The entry point: runs a command, and turns whatever stops it into a message and an exit code."""

import atexit
import gc
import re
import sys
import warnings
from collections.abc import Callable, Sequence

import cyclopts

from hornbeam.cli import fitting, scoring
from hornbeam.cli.messages import note
from hornbeam.errors import DeviceError, ParameterError
from hornbeam.params import PARAMETERS, check_names

FAILED, MISUSED, INTERRUPTED = 1, 2, 130
_OBJECTS_A_COLLECTION = 500_000
_KEYWORD_ARGUMENT = re.compile(r"(?<= )(groups|time)=(?=[ ,.;]|$)")
_EXTRAS = ("duckdb", "jinja2", "matplotlib", "onnx", "optuna", "pyarrow", "python_calamine")


def _run(arguments: Sequence[str]) -> None:
    app = cyclopts.App(
        name="hornbeam",
        help="Gradient-boosted trees on CSV, Excel, Parquet and LibSVM files.",
        default_parameter=cyclopts.Parameter(negative=(), show_default=False),
        result_action="return_value",
        suppress_keyboard_interrupt=False,
    )
    commands: tuple[Callable[..., None], ...] = (
        fitting.train, scoring.predict, scoring.explain, scoring.evaluate,
        scoring.report, scoring.export, fitting.tune, fitting.warmup,
    )  # fmt: skip
    for position, command in enumerate(commands):
        app.command(command, sort_key=position)
    try:
        app(arguments, exit_on_error=False, print_error=False)
    except cyclopts.CycloptsError as error:
        if isinstance(error, cyclopts.UnknownOptionError) and arguments[0] in ("train", "tune"):
            _point_to_our_name(error.token.keyword or error.token.value)
        raise ParameterError(str(error)) from None


def _point_to_our_name(flag: str) -> None:
    name = flag.partition("=")[0].lstrip("-").replace("-", "_")
    if any(name in field.metadata["aliases"] for field in PARAMETERS.values()):
        check_names([name])


def _fail(message: object, code: int = FAILED) -> int:
    note(f"hornbeam: error: {message}")
    return code


def _create_warning_printer() -> Callable[..., None]:
    """Return a ``showwarning`` that prints each distinct warning once, naming flags."""
    printed: set[str] = set()

    def print_warning(message: object, *args: object, **kwargs: object) -> None:
        text = _KEYWORD_ARGUMENT.sub(r"--\1", str(message))
        if text not in printed:
            printed.add(text)
            note(f"hornbeam: warning: {text}")

    return print_warning


def main(arguments: Sequence[str] | None = None) -> int:
    # Imports make few cycles, and the last collections would walk all of Numba's objects, for a
    # quarter of a second.
    gc.set_threshold(_OBJECTS_A_COLLECTION)
    atexit.register(gc.freeze)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("always", UserWarning)
            warnings.showwarning = _create_warning_printer()
            _run(sys.argv[1:] if arguments is None else arguments)
    except KeyboardInterrupt:
        note("hornbeam: interrupted")
        return INTERRUPTED
    except ModuleNotFoundError as error:
        if error.name not in _EXTRAS:
            raise
        return _fail(f"this needs {error.name}: in Hornbeam's folder, run pip install '.[all]'")
    except ParameterError as error:
        return _fail(error, MISUSED)
    except OSError as error:
        return _fail(f"{error.filename}: {error.strerror}" if error.filename else error)
    except MemoryError:
        return _fail("out of memory")
    except (ValueError, DeviceError) as error:
        return _fail(error)
    return 0
