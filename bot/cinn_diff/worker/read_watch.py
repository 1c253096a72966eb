"""Records the files and variables that this process reads, to decide later if its result can be reused.

Python reports each file that it opens. Native code and child processes report nothing, so their use is
recorded as an unknown read. The watch starts before Paddle is imported, and imports only the standard
library.
"""

from __future__ import annotations

import functools
import importlib.util
import os
import re
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from types import CodeType, FrameType
from typing import Any, Literal

from ..wire.content_digests import cache_folder
from ..wire.read_journal import FOLDER, VARIABLE, Read, append_reads, own_file, stamp_of

OWN_PACKAGE = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
STANDARD_LIBRARY = os.path.join(os.path.dirname(os.__file__), "")
INSTALLED = re.compile(r".*?/(site|dist)-packages/([^/]+)")
SYSTEM_FOLDERS = ("/proc/", "/sys/", "/dev/")
# The native code of these packages opens no file that Python has not opened for it.
PLAIN_PACKAGES = ("numpy", "PIL", "google", "paddle")
# Paddle imports these modules or offers these functions, and their native code opens files by itself.
NATIVE_READERS = frozenset({"cv2", "safetensors", "read_file", "create_predictor", "cpp_extension"})
SHARED_LIBRARY = re.compile(r"\.so[.\d]*$")
UNTRACEABLE_EVENTS = ("subprocess.Popen", "os.system", "os.exec", "os.posix_spawn", "sqlite3.connect")
# Paddle raises these events too, for its own libraries and between its ranks.
UNTRACEABLE_IN_MODELS = ("ctypes.dlopen", "socket.connect")

# Whose code made a call. `library` is an installed package that a model called.
Caller = Literal["paddle", "cinn-diff", "library", "model"]


class ReadWatch:
    def __init__(self, journal: str) -> None:
        self._journal = journal
        # The journal lies in the runner's scratch folder, which is also this process's TMPDIR.
        self._ignored = (*SYSTEM_FOLDERS, f"{os.path.dirname(journal)}/", f"{cache_folder()}/")
        self._busy = threading.local()
        self._wrapped: list[tuple[object, str, object]] = []
        # Paddle's core module and its switch for SOT, once Paddle is imported.
        self._core: Any = None
        self._set_eval_frame: Callable[[object], object] = lambda callback: None
        # Both dicts are keyed by kind and name. What a module read on import counts for every later task too.
        self._noted: dict[tuple[str, str], Read] = {}
        self._lasting: dict[tuple[str, str], Read] = {}
        self._written: set[str] = set()
        self._imported_for_model: set[str] = set()
        self._handlers: dict[str, Callable[..., None]] = {
            "open": self._on_open,
            "import": self._on_import,
            "exec": self._on_exec,
            "os.listdir": self._on_listing,
            "os.scandir": self._on_listing,
            **{event: functools.partial(self._on_untraceable, event) for event in UNTRACEABLE_EVENTS},
            **{event: functools.partial(self._on_untraceable, event) for event in UNTRACEABLE_IN_MODELS},
        }

    def install(self) -> None:
        """Start watching, for the rest of the process's life."""
        self._note(Read("package", OWN_PACKAGE))
        for file in _module_files():
            self._note_file(file)
        handlers = self._handlers

        def on_event(event: str, arguments: tuple[Any, ...]) -> None:
            if event in handlers:
                self._handle(handlers[event], *arguments)

        sys.addaudithook(on_event)
        self._wrap_functions()

    def hide_from_sot(self) -> None:
        """Keep SOT from tracing the hooks, which would change its graphs. Paddle must be imported by now."""
        from paddle.base import core

        core.eval_frame_skip_file_prefix((__file__,))
        self._core = core
        self._set_eval_frame = core.set_eval_frame
        self._wrap_sot_start()

    def keep_all(self) -> None:
        """Count all that was read so far for every later task too."""
        self._lasting |= self._noted

    @contextmanager
    def serving(self) -> Iterator[None]:
        """Watch one request of a worker, which serves many tasks."""
        # The runner takes the journal's files after each task.
        if not os.path.exists(own_file(self._journal)):
            append_reads(self._journal, self._lasting.values())
            self._noted = dict(self._lasting)
            self._written.clear()
        if not self._wrapped:
            self._wrap_functions()
            self._wrap_sot_start()
        try:
            yield
        finally:
            # The next model will not load again a module that stays, and so will not repeat its reads.
            if self._imported_for_model and not self._imported_for_model.isdisjoint(_module_files()):
                self.keep_all()
            self._imported_for_model.clear()

    def _wrap_functions(self) -> None:
        """Watch the reads for which Python has no audit event."""
        self._wrap(type(os.environ), "__getitem__", self._on_variable)
        self._wrap(type(os.environ), "__iter__", self._on_all_variables)
        # Asking whether a file exists is a read too.
        stat = os.stat
        self._wrap(os, "stat", self._on_stat)
        for supported in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks):
            if stat in supported:
                supported.add(os.stat)

    def _wrap_sot_start(self) -> None:
        """Take every wrapper off when SOT starts, this one included, since SOT would trace into them."""

        def set_eval_frame(callback: object) -> object:
            """Set SOT's frame callback, and first remove the wrappers if SOT is starting."""
            if callback:
                while self._wrapped:
                    setattr(*self._wrapped.pop())
                # Any variable may now be read unseen.
                self._note(Read("environment"))
            return self._set_eval_frame(callback)

        self._core.set_eval_frame = set_eval_frame
        self._wrapped.append((self._core, "set_eval_frame", self._set_eval_frame))

    def _wrap(self, owner: Any, name: str, handler: Callable[..., None]) -> None:
        """Replace a function of `owner` with a wrapper that first calls `handler`."""
        original = getattr(owner, name)

        @functools.wraps(original)
        def watched(*arguments: Any, **keywords: Any) -> Any:
            self._handle(handler, *arguments)
            return original(*arguments, **keywords)

        setattr(owner, name, watched)
        self._wrapped.append((owner, name, original))

    def _handle(self, handler: Callable[..., None], *arguments: Any) -> None:
        """Call a handler, unless another handler caused the event. An exception never reaches the model."""
        if getattr(self._busy, "now", False):
            return
        self._busy.now = True
        sot_callback = self._set_eval_frame(None)
        try:
            handler(*arguments)
        except Exception as problem:
            with suppress(OSError):
                self._note(Read("unknown", type(problem).__name__))
        finally:
            if sot_callback:
                self._set_eval_frame(sot_callback)
            self._busy.now = False

    def _note(self, read: Read) -> None:
        """Append a read to the journal, unless already noted."""
        key = (read.kind, read.name)
        if key not in self._noted:
            self._noted[key] = read
            if read.kind in ("paddle", "package"):
                self._lasting[key] = read
            append_reads(self._journal, [read])

    def _note_file(self, path: str) -> None:
        """Note a read of the file or of its package, except for ignored and self-written files."""
        if os.path.basename(os.path.dirname(path)) == "__pycache__":
            if not path.endswith(".pyc"):
                return
            path = importlib.util.source_from_cache(path)
        if package := self._package_of(path):
            self._note(package)
        elif not self._is_ignored(path) and path not in self._written and (stamp := stamp_of(path)) != FOLDER:
            self._note(Read("file", path, stamp))

    def _package_of(self, path: str) -> Read | None:
        """Return a read of the whole package that holds this path, or None outside packages."""
        if (paddle := _paddle_folder()) and f"{path}/".startswith(paddle):
            return Read("paddle", os.path.dirname(paddle))
        if path.startswith(f"{OWN_PACKAGE}/"):
            return Read("package", OWN_PACKAGE)
        if found := INSTALLED.match(path):
            return Read("paddle" if found[2] == "paddle" else "package", found[0])
        return None

    def _is_ignored(self, path: str) -> bool:
        """Return whether the path is in a system, scratch, cache or standard-library folder."""
        return f"{path}/".startswith((*self._ignored, STANDARD_LIBRARY))

    def _on_open(self, path: Any, _mode: str | None, flags: int) -> None:
        """Note a file that is opened for reading, and remember a file that is written anew."""
        if isinstance(path, int):
            return
        if flags & (os.O_TRUNC | os.O_EXCL):
            self._written.add(_absolute(path))
        elif not flags & os.O_WRONLY and not _is_own_look_at_a_library(path):
            self._note_file(_absolute(path))

    def _on_stat(self, path: Any = None) -> None:
        """Note a look at a file's status as a read of that file."""
        # Paddle's import looks for compilers and makes its cache folders, none of which a result depends on.
        if isinstance(path, int | None) or _is_importing_paddle():
            return
        if not _is_own_look_at_a_library(path):
            self._note_file(_absolute(path))

    def _on_listing(self, path: Any) -> None:
        """Note a folder listing, unless it is part of an import or the folder is not watched."""
        if isinstance(path, int):
            return
        folder = _absolute(path or ".")
        # The import system lists each folder of the path, and `_on_import` notes the names that mattered.
        is_import = next(_frames()).f_code.co_filename.startswith(
            ("<frozen importlib", f"{STANDARD_LIBRARY}importlib")
        )
        if not (is_import or self._is_ignored(folder) or self._package_of(folder) or _is_importing_paddle()):
            self._note(Read("listing", folder))

    def _on_import(self, module: str, native_file: str | None, *_: Any) -> None:
        """Note a native module's file, or the paths at which a model's import could be found."""
        caller = _caller()
        if native_file:
            self._note_file(_absolute(native_file))
            is_plain = module.partition(".")[0] in PLAIN_PACKAGES or _is_standard(native_file)
            if caller in ("model", "library") and not is_plain:
                self._note(Read("unknown", module))
        elif caller == "model" and module.partition(".")[0] not in sys.stdlib_module_names:
            # A new file of this name could take the module's place, or make a failed import work.
            for folder in (entry for entry in sys.path if not entry.endswith(("-packages", ".zip"))):
                stem = _absolute(os.path.join(folder, *module.split(".")))
                self._note_file(f"{stem}.py")
                self._note_file(f"{stem}/__init__.py")

    def _on_exec(self, code: object) -> None:
        """Note the code that a model loads, and any use of functions that read files natively."""
        if not isinstance(code, CodeType) or _is_importing_paddle():
            return
        if _is_standard(code.co_filename) or code.co_filename.startswith(self._ignored):
            return
        package = self._package_of(code.co_filename)
        if package and (package.name == OWN_PACKAGE or os.path.basename(package.name) in PLAIN_PACKAGES):
            return
        if _caller() in ("model", "library"):
            self._imported_for_model.add(code.co_filename)
        for name in NATIVE_READERS.intersection(_names_in(code)):
            self._note(Read("unknown", name))

    def _on_untraceable(self, event: str, target: object, *_: Any) -> None:
        """Note an unknown read for an event that hides its reads, such as starting a process."""
        # Importing ctypes opens the process itself, as None.
        is_paddles_own = _is_importing_paddle() or (
            event in UNTRACEABLE_IN_MODELS and _caller() in ("paddle", "cinn-diff")
        )
        if target is not None and not is_paddles_own:
            self._note(Read("unknown", event))

    def _on_variable(self, _environ: object, name: object) -> None:
        """Note a read of an environment variable, unless cinn-diff itself made the read."""
        if isinstance(name, str | bytes) and (caller := _caller()) != "cinn-diff":
            self._note(Read("variable" if caller == "model" else "setting", os.fsdecode(name)))

    def _on_all_variables(self, _environ: object) -> None:
        """Note a read of the whole environment, unless by cinn-diff or by Paddle's import."""
        if _caller() != "cinn-diff" and not _is_importing_paddle():
            self._note(Read("environment"))


def watch_reads() -> ReadWatch | None:
    """Start watching, if the runner has asked for a journal."""
    if not (journal := os.environ.get(VARIABLE)):
        return None
    watch = ReadWatch(journal)
    watch.install()
    return watch


def _absolute(path: Any) -> str:
    return os.path.abspath(os.fsdecode(path))


def _is_own_look_at_a_library(path: Any) -> bool:
    """Return whether the read is cinn-diff's own search of a loaded library for custom ops."""
    return bool(SHARED_LIBRARY.search(os.fsdecode(path))) and _caller() == "cinn-diff"


def _module_files() -> list[str]:
    """Return the files of all the modules that have been imported."""
    # Use `__dict__`, since asking a lazy module for an attribute would load it.
    files = (getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values()))
    return [file for file in files if isinstance(file, str)]


def _paddle_folder() -> str | None:
    """Return Paddle's folder with a final slash, or None before Paddle is imported."""
    file = getattr(sys.modules.get("paddle"), "__file__", None)
    return os.path.join(os.path.dirname(file), "") if file else None


def _is_standard(file: str) -> bool:
    """Return whether the file belongs to Python's standard library."""
    return file.startswith(("<frozen", STANDARD_LIBRARY)) and not INSTALLED.match(file)


def _frames() -> Iterator[FrameType]:
    """Yield the frames that led to the event, from the innermost."""
    frame: FrameType | None = sys._getframe()
    while frame:
        if frame.f_globals is not globals():
            yield frame
        frame = frame.f_back


def _is_importing_paddle() -> bool:
    return getattr(getattr(sys.modules.get("paddle"), "__spec__", None), "_initializing", False) is True


def _caller() -> Caller:
    """Return whose code caused the current event."""
    paddle = _paddle_folder()
    through_library = False
    for file in (frame.f_code.co_filename for frame in _frames()):
        if paddle and file.startswith(paddle):
            return "paddle"
        if file.startswith(OWN_PACKAGE):
            return "library" if through_library else "cinn-diff"
        if INSTALLED.match(file):
            through_library = True
        elif not _is_standard(file):
            return "library" if through_library else "model"
    return "library"


def _names_in(code: CodeType) -> Iterator[str]:
    """Yield the global, attribute and module names that the code and its nested code use."""
    yield from (name.partition(".")[0] for name in code.co_names)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)
