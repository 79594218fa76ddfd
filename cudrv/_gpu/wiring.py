"""All the Python functions, classes and tables that the core uses from the layers above it.

The keywords are the names in `SHARED` in core.h. The core learns the public classes from
`accelerated`, and the driver's and other libraries' functions when those have started.
"""

from __future__ import annotations

import sys

import numpy as np

from cudrv._gpu.core import share
from cudrv._gpu.interop import arrays, dlpack, dynamo, readers, streams, using
from cudrv._gpu.memory import blocks, elements, host_regions, pool
from cudrv._gpu.runtime import (
    calls,
    context_state,
    events,
    foreign_graphs,
    handles,
    host_functions,
    libraries,
    open_blocks,
    ordering,
    scopes,
    stream_state,
    threads,
    uncaptured,
    work,
)
from cudrv.driver import _errors


def connect_runtime() -> None:
    """Give the core what streams, events, memory and copies need."""
    share(
        fatal=_errors.fatal,
        driver_error=_errors.driver_error,
        recent_launches=_errors.recent_launches,
        host_function_threads=threads.host_function_threads,
        open_blocks=open_blocks.open_blocks,
        current_task=open_blocks.current_task,
        modules=sys.modules,
        stream_getters=libraries.stream_getters,
        library_stream=libraries.library_stream,
        increment_versions=libraries.increment_versions,
        keep_for_graph=foreign_graphs.keep_for_graph,
        watchers=work.watchers,
        watched=work.watched,
        check_usable=threads.check_usable,
        main_thread=threads.MAIN_THREAD,
        is_sanitized=context_state.is_sanitized(),
        prototypes=calls.prototypes,
        no_change=scopes.NO_CHANGE,
        backlog=handles.backlog,
        collect=handles.collect,
        StreamState=stream_state.StreamState,
        existing_stream=stream_state.existing_stream,
        EventState=events.EventState,
        host_failures=host_functions.failures,
        after_wait=host_functions.after_wait,
        open_captures=ordering.open_captures,
        check_captures=work.check_captures,
        watch_library_captures=uncaptured.watch_library_captures,
        order=ordering.order,
        stamp=ordering.stamp,
        ndarray=np.ndarray,
        elements=elements.known_elements,
        element_rules=elements.native_rules,
        host_regions=host_regions.regions,
        spare_block=blocks.spare_block,
        allocate=pool.allocate,
        release_allocation=pool.release_allocation,
        stream_attributes=streams.attribute_by_type,
        resolve_stream=streams.resolve_stream,
        written=using.written,
        array_readers=readers.native_readers,
        Strided=arrays.Strided,
        dlpack_bits=dlpack.element_bits(),
        dlpack_codes=dlpack.TYPE_CODES,
    )
    dynamo.hide_from_dynamo()


def connect_launches() -> None:
    """Give the core what launches and graphs need, which memory and copies do not import."""
    from cudrv._gpu.launch import (
        checking,
        diagnosis,
        executable,
        extents,
        launching,
        nodes,
        signature,
    )

    share(
        Signature=signature.Signature,
        parent_extent=extents.parent_extent,
        prepare=diagnosis.prepare,
        check_green=diagnosis.check_green,
        refusal=diagnosis.refusal,
        wait_after_launch=launching.wait_after_launch,
        bounds_checkers=checking.checkers,
        is_checking_bounds=checking.is_checking,
        Node=nodes.Node,
        Executable=executable.Executable,
    )
