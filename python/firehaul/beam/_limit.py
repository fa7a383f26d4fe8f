"""A rate and a bound on parallelism around any DoFn or function."""

import copy
import functools
import inspect
import time
import types
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Self

import apache_beam as beam
from apache_beam.metrics import Metrics
from apache_beam.runners.common import DoFnSignature
from apache_beam.runners.worker import statesampler
from apache_beam.transforms.window import TimestampedValue, WindowFn
from apache_beam.utils.windowed_value import WindowedValue

from firehaul._limit import Permit, RateLimiter
from firehaul._outcomes import UsageError
from firehaul.beam._metrics import NAMESPACE

# The parameters that are plain values, by name, and so can go to another thread.
_PARAMETERS: dict[str, Callable[[Any], Any]] = {
    "ElementParam": lambda element: element.value,
    "KeyParam": lambda element: element.value[0],
    "TimestampParam": lambda element: element.timestamp,
    "WindowParam": lambda element: element.windows[0],
    "PaneInfoParam": lambda element: element.pane_info,
    "WindowedValueParam": lambda element: element,
}

# For each slot, how many results may wait behind a slow call.
_BACKLOG = 4


class RateLimited(beam.PTransform[Any, Any]):
    """As `ParDo` for a DoFn and `Map` for a function, within limits for each worker process.

    A bundle's calls run on threads, so `fn` must be safe for that unless `max_parallelism` is 1.
    Outputs keep their inputs' order, windows and timestamps. Other arguments go to `fn`, and may
    be side inputs.

    Args:
        rate: How many calls start each second. 0 or less is no limit.
        max_parallelism: How many run at once.
        limit_name: Steps with the same name and limits share them.
    """

    def __init__(
        self,
        fn: beam.DoFn | Callable[..., Any],
        *args: Any,
        rate: float = 0,
        max_parallelism: int = 16,
        limit_name: str | None = None,
        **kwargs: Any,
    ) -> None:
        if inspect.iscoroutinefunction(fn):
            raise UsageError("the function is async, and Beam would not await it")
        self._plain = (beam.ParDo if isinstance(fn, beam.DoFn) else beam.Map)(fn, *args, **kwargs)
        super().__init__(f"RateLimited({self._plain.label})")
        self._args, self._kwargs = args, kwargs
        self._limiter = RateLimiter(rate, max_parallelism, name=limit_name)
        self._finish: Callable[[Any], Any] = lambda pardo: pardo
        self._is_inline = _needs_its_thread(self._plain)

    def with_outputs(self, *tags: str, **options: Any) -> Self:
        """As `ParDo.with_outputs`."""
        self._finish = lambda pardo: pardo.with_outputs(*tags, **options)
        return self

    def with_exception_handling(self, **options: Any) -> Self:
        """As `ParDo.with_exception_handling`. A bundle's calls then run one at a time."""
        self._finish = lambda pardo: pardo.with_exception_handling(**options)
        # Beam blames the element that it is passing when an exception comes.
        self._is_inline = True
        return self

    def expand(self, elements: Any) -> Any:
        if self._is_inline:
            fn = _inline(self._plain.fn, self._limiter)
        else:
            fn = _Threaded(self._plain.fn, self._limiter, elements.windowing.windowfn)
        return elements | "Call" >> self._finish(beam.ParDo(fn, *self._args, **self._kwargs))


def _parameter(default: Any) -> str | None:
    """The name of one of Beam's markers, such as `DoFn.WindowParam`."""
    if default is beam.DoFn.BundleFinalizerParam:
        return "BundleFinalizerParam"
    return default.param_id if isinstance(default, type(beam.DoFn.ElementParam)) else None


def _needs_its_thread(plain: Any) -> bool:
    """State, restrictions, contexts and lazy side inputs work only on the bundle's thread."""
    fn = plain.fn
    methods = "setup", "start_bundle", "process", "finish_bundle", "teardown"
    asked = {_parameter(one) for name in methods for one in fn.get_function_arguments(name)[1]}
    lazy = beam.pvalue.AsIter | beam.pvalue.AsMultiMap
    return bool(
        asked - {None, "SideInputParam", *_PARAMETERS}
        or DoFnSignature(fn).is_stateful_dofn()
        or fn._process_batch_defined
        or fn._process_yields_batches
        or any(isinstance(side, lazy) for side in plain.side_inputs)
    )


def _acquire(limiter: RateLimiter) -> Permit:
    start = time.monotonic()
    permit = limiter.acquire()
    Metrics.counter(NAMESPACE, "calls").inc()
    Metrics.counter(NAMESPACE, "throttled_ms").inc(round((time.monotonic() - start) * 1000))
    return permit


def _inline(fn: Any, limiter: RateLimiter) -> Any:
    """A copy of the DoFn, with all that Beam can see of it, whose calls wait for a permit."""

    def limit(call: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(call)
        def limited(*args: Any, **kwargs: Any) -> Any:
            with _acquire(limiter):
                outputs = _outputs(call(*args, **kwargs))
                if is_splittable:
                    yield from outputs
                # Later steps run inside a yield, and may need the same slot.
                rest = list(outputs)
            yield from rest

        return limited

    is_splittable = DoFnSignature(fn).is_splittable_dofn()
    fn = copy.copy(fn)
    for name in "process", "process_batch":
        if name in vars(fn):
            setattr(fn, name, limit(getattr(fn, name)))
        elif getattr(fn, f"_{name}_defined"):
            setattr(fn, name, types.MethodType(limit(getattr(type(fn), name)), fn))
    return fn


def _outputs(returned: Any) -> Iterator[Any]:
    if isinstance(returned, str | bytes | dict):
        raise TypeError(f"a DoFn must give an iterable of outputs, not a {type(returned).__name__}")
    return iter(() if returned is None else returned)


class _Recorder:
    """Keeps a call's metrics for the bundle's thread. Beam drops those of any other."""

    def __init__(self) -> None:
        self._tracker = statesampler.get_current_tracker()
        self._updates: list[tuple[Any, Any]] = []

    def __getattr__(self, name: str) -> Any:
        return getattr(self._tracker, name)

    def update_metric(self, name: Any, value: Any) -> None:
        self._updates.append((name, value))

    def __enter__(self) -> None:
        statesampler.set_current_tracker(self if self._tracker else None)

    def __exit__(self, *_: object) -> None:
        statesampler.set_current_tracker(None)

    def replay(self) -> None:
        for update in self._updates:
            self._tracker.update_metric(*update)


class _Threaded(beam.DoFn):
    def __init__(self, fn: Any, limiter: RateLimiter, window_fn: WindowFn) -> None:
        self._fn, self._limiter, self._window_fn = fn, limiter, window_fn

    def default_type_hints(self) -> Any:
        return self._fn.get_type_hints()

    def infer_output_type(self, input_type: Any) -> Any:
        return self._fn.infer_output_type(input_type)

    def _process_argspec_fn(self) -> Any:
        return self._fn._process_argspec_fn()

    def display_data(self) -> dict[str, Any]:
        return {"rate": self._limiter.rate, "max_parallelism": self._limiter.max_parallelism}

    def setup(self) -> None:
        names, defaults = self._fn.get_function_arguments("process")
        asked = dict(zip(reversed(names), map(_parameter, reversed(defaults)), strict=False))
        self._signature = [(name, _PARAMETERS.get(asked.get(name) or "")) for name in names]
        if "ElementParam" not in asked.values():
            self._signature[:1] = [("", _PARAMETERS["ElementParam"])]
        self._threads = ThreadPoolExecutor(self._limiter.max_parallelism, "firehaul-limited")
        self._fn.setup()

    def start_bundle(self) -> None:
        self._calls: deque[tuple[Future[list[Any]], _Recorder]] = deque()
        self._fn.start_bundle()

    def process(
        self,
        _value: Any,
        _timestamp: Any = beam.DoFn.TimestampParam,
        _window: Any = beam.DoFn.WindowParam,
        _pane: Any = beam.DoFn.PaneInfoParam,
        *args: Any,
        **kwargs: Any,
    ) -> Iterator[Any]:
        element, recorder = WindowedValue(_value, _timestamp, (_window,), _pane), _Recorder()
        permit = _acquire(self._limiter)

        def call() -> list[Any]:
            with permit, recorder:
                return [self._place(one, element) for one in self._call(element, args, kwargs)]

        self._calls.append((self._threads.submit(call), recorder))
        yield from self._collect(leaving=_BACKLOG * self._limiter.max_parallelism)

    def finish_bundle(self) -> Iterator[Any]:
        yield from self._collect(leaving=0)
        yield from self._fn.finish_bundle() or ()

    def teardown(self) -> None:
        self._threads.shutdown()
        self._fn.teardown()

    def _collect(self, leaving: int) -> Iterator[Any]:
        while self._calls and (len(self._calls) > leaving or self._calls[0][0].done()):
            call, recorder = self._calls.popleft()
            outputs = call.result()
            recorder.replay()
            yield from outputs

    def _call(self, element: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Iterator[Any]:
        """Fills in the parameters as Beam does: its own, and the given ones in the gaps."""
        given, positional, named, has_gap = deque(args), [], dict(kwargs), False
        for name, get in self._signature:
            if get and has_gap:
                named[name] = get(element)
            elif get or given:
                positional.append(get(element) if get else given.popleft())
            else:
                has_gap = True
        return _outputs(self._fn.process(*positional, *given, **named))

    def _place(self, output: Any, element: Any) -> Any:
        """Gives an output its window, since it leaves while Beam is passing a later element."""
        if isinstance(output, beam.TaggedOutput):
            return beam.TaggedOutput(output.tag, self._place(output.value, element))
        if isinstance(output, TimestampedValue):
            context = WindowFn.AssignContext(output.timestamp, output.value)
            return WindowedValue(output.value, output.timestamp, self._window_fn.assign(context))
        return output if isinstance(output, WindowedValue) else element.with_value(output)
